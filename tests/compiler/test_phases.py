"""Transposed convolutions whose phases store straight into the result."""

import numpy as np
import pytest

import gpurt
from gpurt.ops import conv_transpose
from tests.support import (
    assert_close,
    normal,
    onnx_model,
    onnxruntime_outputs,
    plans_of,
    random_feeds,
)
from tests.validation.test_rewrites import blamed, plant

SKIP = """(float[2, 6, 5, 4] x, float[2, 3, 10, 8] other) => (float[2, 2, 10, 8] y) {
    up = ConvTranspose <strides = [2, 2], pads = [1, 1, 1, 1]> (x, w, b)
    scaled = Mul(up, gain)
    gate = Sigmoid(scaled)
    active = Mul(scaled, gate)
    skip = Conv(other, mix)
    both = Concat <axis = 1> (skip, active)
    y = Conv(both, last) }"""


@pytest.fixture(autouse=True)
def _at_any_size(monkeypatch):
    monkeypatch.setattr(conv_transpose, "_NARROWEST_IN_PLACE", 1)
    monkeypatch.setattr(conv_transpose, "_SMALLEST_PHASE_IN_PLACE", 1)


def decoder(text=SKIP, gain=(8, 1, 1)):
    return onnx_model(text, w=(6, 8, 4, 4), b=(8,), gain=gain, mix=(8, 3, 1, 1), last=(2, 16, 1, 1))


def checked_ops(model, backend="cpu", feeds=None):
    session = gpurt.Session(model, [backend])
    feeds = feeds or random_feeds(session)
    assert_close(session.run(feeds), onnxruntime_outputs(model, feeds))
    return [step.op for plan in plans_of(session, feeds) for step in plan.steps]


def test_a_decoder_copies_nothing_and_its_activation_is_the_epilogue(backend):
    ops = checked_ops(decoder(), backend)
    assert [op for op in ops if op != "permute"] == ["conv"] * 6
    assert "permute" not in ops[ops.index("conv") + 1 : -1]


@pytest.mark.parametrize("gain", [(8,), (10, 1), (2, 1, 1, 1), (8, 10, 8), ()])
def test_only_constants_of_the_channels_move_into_the_phases(gain):
    assert ("elementwise" in checked_ops(decoder(gain=gain))) == (gain != ())


def test_a_result_that_is_needed_before_its_activation_stays():
    checked_ops(decoder(SKIP.replace("10, 8] y)", "10, 8] y, float[2, 8, 10, 8] scaled)")))


@pytest.mark.parametrize(
    ("x", "taps", "attributes", "convs"),
    [
        ((5, 4), (2, 2), "strides = [2, 2]", 4),
        ((5, 4), (3, 3), "strides = [2, 2], pads = [1, 1, 1, 1], output_padding = [1, 1]", 4),
        ((5, 4), (3, 4), "strides = [1, 2], pads = [1, 1, 1, 1], dilations = [1, 1]", 2),
        ((5, 4), (3, 2), "strides = [1, 2], pads = [2, 0, 2, 0], dilations = [2, 1]", 2),
        ((5, 4), (2, 3), "strides = [2, 2], dilations = [3, 1], pads = [0, 0, 0, 1]", None),
        ((7,), (16,), "strides = [8], pads = [4, 4]", 8),
        ((7,), (5,), "strides = [3], pads = [2, 0]", 3),
        ((7,), (2,), "strides = [3], output_padding = [1]", None),
        ((7,), (4,), "strides = [2], pads = [5, 3]", None),
        ((2, 3, 2), (2, 2, 2), "strides = [2, 2, 2]", 8),
        ((5, 4), (3, 3), "strides = [2, 2]", None),
    ],
)
def test_every_geometry_gives_onnxruntimes_values(x, taps, attributes, convs):
    open_sizes = ", ".join("?" * (2 + len(x)))
    model = onnx_model(
        f"""(float{[2, 3, *x]} x) => (float[{open_sizes}] y) {{
            up = ConvTranspose <{attributes}> (x, w, b)
            y = Relu(up) }}""",
        w=(3, 5, *taps),
        b=(5,),
    )
    assert convs in (None, checked_ops(model).count("conv"))


def test_one_plan_serves_images_of_other_sizes():
    model = onnx_model(
        """(float[n, 3, h, w] x) => (float[n, 5, ?, ?] y) {
            up = ConvTranspose <strides = [2, 2], pads = [1, 1, 1, 1]> (x, filters)
            y = Relu(up) }""",
        filters=(3, 5, 4, 4),
    )
    session = gpurt.Session(model, ["cpu"], max_shapes={"x": (2, 3, 16, 16)})
    for shape in ((2, 3, 16, 16), (2, 3, 13, 11), (1, 3, 1, 2)):
        feeds = {"x": normal(*shape)}
        assert_close(session.run(feeds), onnxruntime_outputs(model, feeds))


def test_an_infinity_reaches_only_the_outputs_that_depend_on_it():
    model = onnx_model(
        """(float[1, 1, 4] x) => (float[1, 1, 8] y) {
            y = ConvTranspose <strides = [2], pads = [1, 0]> (x, w) }""",
        w=np.ones((1, 1, 3), np.float32),
    )
    x = np.array([[[1, np.inf, 2, 3]]], np.float32)
    y = gpurt.Session(model, ["cpu"]).run({"x": x})["y"]
    np.testing.assert_array_equal(y[0, 0], [1, np.inf, np.inf, np.inf, 2, 5, 3, 3])


@pytest.mark.parametrize(
    "attributes",
    ["pads = [1, 0, 2, 1]", "dilations = [2, 1], group = 2", "output_padding = [1, 2]"],
)
@pytest.mark.parametrize("is_constant", [True, False])
def test_an_infinite_weight_reaches_only_the_outputs_that_depend_on_it(attributes, is_constant):
    w = normal(4, 3, 4, 3)
    w[1, 2, 3, 0] = np.inf
    model = onnx_model(
        f"""(float[1, 4, h, 2] x{"" if is_constant else ", float[4, 3, 4, 3] w"})
            => (float[?, ?, ?, ?] y) {{
            y = ConvTranspose <strides = [2, 3], {attributes}> (x, w) }}""",
        **({"w": w} if is_constant else {}),
    )
    feeds = {"x": normal(1, 4, 3, 2)} | ({} if is_constant else {"w": w})
    y, wanted = (
        gpurt.Session(model, ["cpu"]).run(feeds)["y"],
        onnxruntime_outputs(model, feeds)["y"],
    )
    assert np.isinf(wanted).any()
    np.testing.assert_allclose(y, wanted, rtol=1e-4, atol=1e-5)


def test_a_wrong_rewrite_is_named(monkeypatch):
    plant(monkeypatch, "finish_phases", "made[functions[-1].output]", "made[functions[0].output]")
    found = blamed(gpurt.validate(decoder(), backends=["cpu"], quick=True))
    assert found[0][0] == "finish_phases"
