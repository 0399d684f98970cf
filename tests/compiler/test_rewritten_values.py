"""A rewrite keeps its nodes' values, or does not fire. The oracle is onnxruntime unoptimised."""

import numpy as np
import pytest

import gpurt
from tests.small_models import planted
from tests.support import normal, onnx_model, onnxruntime_outputs, plans_of

F32, I8, U8 = np.float32, np.int8, np.uint8
LOWEST = np.finfo(F32).min


def checked_steps(model, feeds, backend="cpu", tolerance=1e-5):
    """NaN and infinities must be in the same places."""
    session = gpurt.Session(model, [backend])
    actual = session.run(feeds)
    for name, expected in onnxruntime_outputs(model, feeds, rewrites=False).items():
        size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(actual[name], expected, 0, tolerance * size, strict=True)
    (plan,) = plans_of(session, feeds)
    return plan.steps


@pytest.mark.parametrize(
    "masking",
    [
        "past = Where (causal, s, lowest) masked = Where (real, past, lowest)",
        "past = Where (causal, s, lowest) masked = Where (real, past, small)",
        "masked = Where (real, s, minus_inf)",
        "hidden = Not (real) masked = Where (hidden, small, s)",
        "biased = Add (s, bias) masked = Where (real, biased, lowest)",
        "filled = Where (real, s, small) masked = Add (filled, clean_bias)",
    ],
    ids=["two fills", "unequal fills", "infinite", "inverted", "after a bias", "before a bias"],
)
def test_where_replaces_a_score_even_if_it_is_nan(backend, masking):
    k, bias = normal(8, 4, seed=1), normal(4, 4, seed=2)
    k[:, 0] = bias[:, 1] = np.nan
    model = onnx_model(
        f"""(float[4,8] q, float[8,4] k, float[4,8] v, bool[4] real) => (float[4,8] y) {{
            s = MatMul (q, k) {masking} p = Softmax (masked) y = MatMul (p, v)
        }}""",
        causal=np.tri(4, dtype=bool),
        lowest=LOWEST,
        small=F32(-2),
        minus_inf=F32(-np.inf),
        bias=bias,
        clean_bias=(4, 4),
    )
    feeds = {"q": normal(4, 8), "k": k, "v": normal(4, 8, seed=3), "real": np.arange(4) > 1}
    assert checked_steps(model, feeds, backend)[-1].op == "attention"


def test_scores_in_float64_keep_a_fill_beyond_float32():
    model = onnx_model(
        """(float[4,4] q, bool[4,1] real) => (float[4,4] y) {
            s = MatMul (q, q) wide = Cast <to=11> (s) masked = Where (real, wide, fill)
            p = Softmax (masked) narrow = Cast <to=1> (p) y = MatMul (narrow, q)
        }""",
        fill=np.float64(-1e300),
    )
    checked_steps(model, {"q": normal(4, 4), "real": np.arange(4).reshape(4, 1) > 1})


def test_a_fill_that_is_cast_to_fp16_is_infinite():
    model = onnx_model(
        """(float[4,4] q, bool[4,1] real) => (float[4,4] y) {
            s = MatMul (q, q) masked = Where (real, s, fill) half = Cast <to=10> (masked)
            p = Softmax (half) wide = Cast <to=1> (p) y = MatMul (wide, q)
        }""",
        fill=LOWEST,
    )
    y = gpurt.Session(model, ["cpu"]).run({"q": normal(4, 4), "real": np.tri(4, 1, -2, bool)})["y"]
    assert np.isnan(y).all(1).tolist() == [True, True, False, False]


def test_a_shadowing_kernel_that_would_ignore_the_flags_is_refused(kernel_backend, tmp_path):
    model = onnx_model(
        """(float[4,4] q, bool[4] real) => (float[4,4] y) {
            s = MatMul (q, q) masked = Where (real, s, fill) p = Softmax (masked) y = MatMul (p, q)
        }""",
        fill=LOWEST,
    )
    feeds = {"q": normal(4, 4), "real": np.arange(4) > 1}
    folder = planted(tmp_path, "attention.c", "OPTIONAL kept, ", "")
    with pytest.raises(gpurt.DeviceError, match="does not declare `OPTIONAL kept`"):
        gpurt.Session(model, [kernel_backend], kernels=folder).run(feeds)


@pytest.mark.parametrize(
    ("weight", "scale", "x"), [(1, np.inf, 1), (1e30, 1e30, 1e-30), (1e-30, 1e-30, 1e35)]
)
def test_a_scale_that_the_filter_cannot_hold_stays_after_it(weight, scale, x):
    model = onnx_model(
        "(float[1,2,1,1] x) => (float[1,2,1,1] y) { c = Conv (x, w) y = Mul (c, scale) }",
        w=F32([[2, -1], [1, 0]]).reshape(2, 2, 1, 1) * F32(weight),
        scale=np.full((2, 1, 1), scale, F32),
    )
    checked_steps(model, {"x": np.full((1, 2, 1, 1), x, F32)})


def test_a_huge_scale_waits_for_the_bias_that_cancels_the_sum():
    model = onnx_model(
        "(float[1,2,2,2] x) => (float[1,2,2,2] y) { c = Conv (x, w, b) y = Mul (c, scale) }",
        w=np.full((2, 2, 1, 1), 0.25, F32),
        b=F32([-1, -1]),
        scale=np.full((2, 1, 1), 3e38, F32),
    )
    checked_steps(model, {"x": np.full((1, 2, 2, 2), 3, F32)})


def test_an_infinite_weight_does_not_move_past_an_average():
    model = onnx_model(
        """(float[1,2,3] x) => (float[1,1,3] y) {
            mean = AveragePool <kernel_shape=[3], pads=[1,1]> (x) y = Conv (mean, w)
        }""",
        w=F32([[[np.inf], [1]]]),
    )
    checked_steps(model, {"x": F32([[[3, -1, 3], [1, 1, 1]]])})


def test_an_infinite_weight_meets_explicit_padding(backend):
    model = onnx_model(
        """(float[1,2,3,3] x) => (float[1,2,3,3] y) {
            padded = Pad (x, pads) y = Conv <group=2> (padded, w)
        }""",
        pads=[0, 0, 1, 1] * 2,
        w=np.full((2, 1, 3, 3), np.inf, F32),
    )
    checked_steps(model, {"x": np.ones((1, 2, 3, 3), F32)}, backend)


def test_scales_along_the_summed_axis_come_before_the_sum(backend):
    model = onnx_model(
        """(uint8[4,4] x) => (float[4] y) {
            a = DequantizeLinear (x, one, zero)
            b = DequantizeLinear <axis=0> (w, scales)
            y = MatMul (a, b)
        }""",
        one=F32(1),
        zero=U8(0),
        w=np.ones(4, I8),
        scales=F32([1, 10, 100, 1000]),
    )
    checked_steps(model, {"x": np.ones((4, 4), U8)}, backend)


def test_a_bias_near_the_limit_of_int32_is_added_in_floats(backend):
    model = onnx_model(
        """(uint8[1,1,1,1] x) => (float[1,1,1,1] y) {
            a = DequantizeLinear (x, scale, zero)
            b = DequantizeLinear (w, scale)
            c = DequantizeLinear (bias, both)
            y = Conv (a, b, c)
        }""",
        scale=F32(1e-4),
        both=F32(1e-4) ** 2,
        zero=U8(0),
        w=np.full((1, 1, 1, 1), 127, I8),
        bias=np.int32([2**31 - 1000]),
    )
    steps = checked_steps(model, {"x": np.full((1, 1, 1, 1), 255, U8)}, backend)
    assert [step.node.inputs[0].dtype for step in steps if step.op == "conv"] == [U8]


@pytest.mark.parametrize("other", ["w", "x"], ids=["weights", "Gram matrix"])
def test_a_long_sum_of_dequantised_products_does_not_wrap(other):
    codes = np.full(40_000, 255, U8)
    model = onnx_model(
        f"""(uint8[40000] x) => (float y) {{
            a = DequantizeLinear (x, one, zero) b = DequantizeLinear ({other}, one, zero)
            y = MatMul (a, b)
        }}""",
        one=F32(1),
        zero=U8(0),
        w=codes,
    )
    checked_steps(model, {"x": codes}, tolerance=1e-3)


def test_the_average_of_a_large_dequantised_image_does_not_wrap():
    model = onnx_model(
        """(uint8[1,1,2160,4096] x) => (uint8[1,1,1,1] y) {
            a = DequantizeLinear (x, one, zero) mean = GlobalAveragePool (a)
            y = QuantizeLinear (mean, one, zero)
        }""",
        one=F32(1),
        zero=U8(0),
    )
    x = np.full((1, 1, 2160, 4096), 250, U8)
    assert gpurt.Session(model, ["cpu"]).run({"x": x})["y"].item() == 250
