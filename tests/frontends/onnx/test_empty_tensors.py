"""Operators on tensors without elements."""

import numpy as np
import pytest

import gpurt
from tests.support import onnx_model

MODES = ["reflect", "edge", "wrap", "constant"]


def run(backend, text, shape, kind="float", **constants):
    sizes = ",".join(map(str, shape))
    model = onnx_model(f"(float[{sizes}] x) => ({kind}[] y) {{ y = {text} }}", 19, **constants)
    return gpurt.Session(model, [backend]).run({"x": np.ones(shape, np.float32)})["y"]


@pytest.mark.parametrize("mode", MODES)
def test_a_pad_with_an_empty_result(backend, mode):
    for shape, pads, expected in [
        ((0, 3), [0, 1, 0, 2], (0, 6)),
        ((0, 3), [0, -3, 0, 1], (0, 1)),
        ((0, 0), [0, 1, 0, 1], (0, 2)),
        ((2, 3), [-2, 1, 0, 1], (0, 5)),
    ]:
        assert run(backend, f'Pad <mode="{mode}"> (x, p)', shape, p=pads).shape == expected


def test_an_empty_axis_takes_a_constant_pad(backend):
    y = run(backend, "Pad (x, p, fill)", (0, 2), p=[1, 0, 0, 1], fill=np.float32(7))
    assert y.tolist() == [[7, 7, 7]]


@pytest.mark.parametrize("mode", MODES[:-1])
def test_an_empty_axis_has_nothing_to_repeat(mode):
    with pytest.raises(gpurt.ModelError, match="cannot repeat an empty axis"):
        run("cpu", f'Pad <mode="{mode}"> (x, p)', (0, 3), p=[1, 0, 1, 0])


def test_a_pad_cannot_remove_more_than_there_is():
    with pytest.raises(gpurt.ModelError, match="remove more than"):
        run("cpu", "Pad (x, p)", (2, 3), p=[0, -2, 0, -2])


@pytest.mark.parametrize(
    ("text", "shape", "kind", "expected"),
    [
        ("ArgMax (x)", (0, 0), "int64", (1, 0)),
        ("ArgMin <select_last_index=1, keepdims=0> (x)", (0, 0), "int64", (0,)),
        ("LRN <size=3, alpha=0.5> (x)", (1, 5, 0, 5), "float", (1, 5, 0, 5)),
        ("LRN <size=3> (x)", (1, 0, 5, 5), "float", (1, 0, 5, 5)),
        ("DFT (x)", (1, 0, 1), "float", (1, 0, 2)),
    ],
)
def test_other_empty_results(backend, text, shape, kind, expected):
    assert run(backend, text, shape, kind).shape == expected
