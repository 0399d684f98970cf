"""Kernels that were written in the dialect of release dfeff49 keep working, on every API."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import gpurt
from gpurt.backends.cuda import nvrtc
from tests import absent_devices
from tests.support import normal, onnx_model, plans_of

HERE = Path(__file__).parent
FEEDS = {
    "x": normal(2, 3, 8),
    "bytes": np.arange(0, 240, 5, dtype=np.uint8).reshape(2, 3, 8),
    "gain": normal(8, seed=1),
}


def facts(x, raw, gain, bytes_zero, shift):
    rows, raw, lid = x.reshape(6, 8), raw.reshape(6, 8).astype(int), np.arange(8)
    wrapped = raw.astype(np.int8) + (raw + 200) % 256 + (raw * 256).astype(np.int16) + -raw % 65536
    listed = [
        rows[:, ::-1],
        rows[:, :4].sum(1, keepdims=True),
        rows**2,
        rows,
        np.maximum(rows, 0),
        raw - bytes_zero + 255,
        rows,
        15 * 48 + 3 + np.isin(lid, [1, 2]),
        wrapped,
        -rows,
        4 * raw,
        3 * raw,
        rows.astype(np.float16),
        rows.clip(-0.5, 0.5) + abs(rows) + np.exp(rows) + 1 / (1 + np.exp(-rows)),
        gain,
    ]
    return np.stack([np.broadcast_to(fact, (6, 8)) for fact in listed]).astype(x.dtype), x + shift


@pytest.fixture(scope="module")
def model():
    gpurt.register_op(
        "released.Dialect",
        shape=lambda x, *others, **attributes: [(15, 6, 8), x],
        reference=facts,
        kernel=HERE / "dialect.c",
        launch=lambda *shapes, **attributes: {"groups": 6, "group_size": 8},
        attributes={"bytes_zero": 7, "shift": 0.5},
    )
    gpurt.register_op(
        "released.Doubled",
        shape=lambda x: x,
        reference=lambda x: 2 * x,
        kernel=HERE / "dialect_result.c",
        launch=lambda x: {"cols": x[-1]},
    )
    made = onnx_model(
        """(float[2, 3, 8] x, uint8[2, 3, 8] bytes, float[8] gain)
            => (float[15, 6, 8] facts, float[2, 3, 8] copy, float[2, 3, 8] y) {
            facts, copy = released.Dialect(x, bytes, gain)
            doubled = released.Doubled(x)
            y = Add(doubled, gain)
        }"""
    )
    made.opset_import.append(onnx.helper.make_opsetid("released", 1))
    return made


def test_they_compute_the_same(model, kernel_backend):
    with gpurt.Session(model, [kernel_backend]) as session:
        outputs = session.run(FEEDS)
        assert len(plans_of(session, FEEDS)[0].steps) == 2  # the sum is the RESULT's epilogue
    expected = (*facts(*FEEDS.values(), 7, 0.5), 2 * FEEDS["x"] + FEEDS["gain"])
    for actual, wanted in zip(outputs.values(), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-6)


def test_they_compile_for_cuda(model, monkeypatch):
    binaries = []
    monkeypatch.setattr(
        absent_devices.AbsentDevice,
        "build",
        lambda self, source: binaries.append(nvrtc.cubin(source.entry, source.text, 90)),
    )
    gpurt.Session(model, [absent_devices.install(monkeypatch, "H100")])
    assert [binary[:4] for binary in binaries] == [b"\x7fELF"] * 2
