"""The bounds are wide enough for sound arithmetic, and no wider than they need be."""

import numpy as np
import pytest

import gpurt
from gpurt.ir.types import FLOAT16, FLOAT32, INT64, TensorType
from gpurt.ops.elementwise import Call, Elementwise, Input
from gpurt.ops.functions import EXPONENT_BITS
from gpurt.ops.matmul import MatMul
from gpurt.ops.norm import Norm
from gpurt.ops.reduce import Reduce, Softmax
from gpurt.validation.definitions import Evaluation
from gpurt.validation.rounding.estimate import HALF_ROUNDING, Arithmetic, Estimate
from gpurt.validation.rounding.rules import estimate
from gpurt.validation.tolerance import compare
from tests.support import normal

IN_FP32, IN_FP16 = Arithmetic(), Arithmetic(HALF_ROUNDING, approximates=True)


def expected(op, *values, arithmetic=IN_FP32):
    types = [TensorType(x.dtype, x.shape) for x in values]
    return estimate(op, list(map(Estimate.exact, values)), types, arithmetic)[0]


def expected_of(build, x, arithmetic=IN_FP32):
    b = gpurt.GraphBuilder()
    source = b.input("x", x.shape, x.dtype)
    y = build(b, source)

    def apply(node, inputs):
        return estimate(node.op, inputs, node.input_types, arithmetic)

    return Evaluation({source: Estimate.exact(x)}, [y], Estimate.exact, apply).take(y)


def passes(actual, wanted):
    return compare(np.asarray(actual), wanted).fault is None


def halved(x):
    return x.astype(FLOAT16).astype(FLOAT32)


def truncated_to_tf32(x):
    return (x.view(np.uint32) & 0xFFFFE000).view(FLOAT32)


@pytest.mark.parametrize("terms", [1, 9, 4608])
@pytest.mark.parametrize("kind", ["normal", "positive", "constant"])
def test_products_pass_in_any_order_and_rounding(terms, kind):
    a, b = normal(16, terms), normal(terms, 32, seed=1)
    if kind != "normal":
        a, b = (abs(x) if kind == "positive" else np.full_like(x, 0.1001) for x in (a, b))
    one_by_one = (a[:, :, None] * b).cumsum(1, FLOAT32)[:, -1]
    assert passes(one_by_one, expected(MatMul(), a, b))
    narrow = expected(MatMul(), a, b, arithmetic=IN_FP16)
    assert passes((halved(a) @ halved(b)).astype(FLOAT16), narrow)
    assert passes(truncated_to_tf32(a) @ truncated_to_tf32(b), narrow)


def test_fp32_must_be_true_fp32():
    a, b = normal(16, 4608), normal(4608, 32, seed=1)
    assert not passes(halved(a) @ halved(b), expected(MatMul(), a, b))


def test_fp16_notices_one_term_in_thousands_and_a_small_bias():
    a, b = normal(16, 4608), normal(4608, 32, seed=1)
    wanted = expected(MatMul(), a, b, arithmetic=IN_FP16)
    assert not passes((a[:, 1:] @ b[1:]).astype(FLOAT16), wanted)
    assert not passes((a @ b + 0.01 * (a @ b).std()).astype(FLOAT16), wanted)


def test_a_small_channel_is_not_hidden_by_a_large_one():
    a, b = normal(16, 64), normal(64, 2, seed=1) * np.float32([1000, 0.001])
    wanted = expected(MatMul(), a, b, arithmetic=IN_FP16)
    assert not passes((a @ b * np.float32([1, 1.1])).astype(FLOAT16), wanted)


def test_a_sum_that_cancels():
    x = np.r_[normal(1, 500), -normal(1, 500)].reshape(1, -1) * np.float32(1e4)
    wanted = expected(Reduce("sum", (1,)), x)
    assert passes(x.cumsum(1, FLOAT32)[:, -1:], wanted)
    assert not passes(x[:, 1:].sum(1, keepdims=True), wanted)


def test_softmax_is_exact_about_masked_and_small_elements():
    x = np.float32([[0, -10, np.finfo(FLOAT32).min, -np.inf]])
    wanted = expected(Softmax(1), x)
    y = wanted.value.astype(FLOAT32)
    assert passes(y, wanted)
    assert not passes(y * np.float32([1, 1.01, 1, 1]), wanted)
    assert not passes(y + np.float32([0, 0, 1e-9, 0]), wanted)


def test_an_op_without_a_rule_is_judged_by_its_sensitivity():
    x = normal(8, 256) + np.float32(1000)
    wanted, mean = expected(Norm((1,), 1e-5), x), x.mean(1, keepdims=True)
    assert passes((x - mean) / np.sqrt(x.var(1, keepdims=True) + np.float32(1e-5)), wanted)
    unstable_variance = (x * x).mean(1, keepdims=True) - mean * mean
    assert not passes((x - mean) / np.sqrt(unstable_variance), wanted)


def test_a_quantiser_must_round_as_fp32_or_float64_does():
    scale = np.float32(0.1)
    x = (np.arange(-1000, 1000) + 0.5).astype(FLOAT32) * scale

    def quantised(b, x):
        return b.cast(b.elementwise("round", b.elementwise("div", x, float(scale))), "int32")

    wanted = expected_of(quantised, x, Arithmetic(decides=True))
    in_fp32 = np.rint(x / scale).astype(np.int32)
    assert (in_fp32 != wanted.value).any()
    assert passes(in_fp32, wanted)
    assert not passes(np.floor(x / scale + 0.5).astype(np.int32), wanted)
    assert not passes(np.rint(x * (1 / scale) * np.float32(1 + 3e-7)).astype(np.int32), wanted)


def test_a_decision_may_go_either_way_only_at_its_threshold():
    x = np.float32([0, 1, -1])
    wanted = expected_of(lambda b, x: b.elementwise("less", b.elementwise("exp", x), 1), x)
    assert passes([True, False, True], wanted)
    assert passes([False, False, True], wanted)
    assert not passes([False, True, True], wanted)


def test_integers_and_moves_are_exact():
    huge = np.array([2**62])
    assert not passes(huge + 1, Estimate(huge))
    x = normal(4)
    assert not passes(np.nextafter(x, np.float32(9)), Estimate.exact(x))


@pytest.mark.parametrize("wrong", [np.nan, np.inf, -np.inf])
def test_no_radius_excuses_a_nan_or_an_infinity(wrong):
    assert not passes(np.float32([wrong]), Estimate(np.ones(1), np.full(1, 1e30)))
    assert not passes(np.float32([1]), Estimate(np.full(1, wrong)).widened(1e30))


def test_overflow_is_told_from_a_wrong_infinity():
    infinite = np.float16([np.inf])
    assert compare(infinite, Estimate(np.array([7e4]))).fault.kind == "fp16 overflow"
    assert compare(infinite, Estimate(np.array([6e4]))).fault.kind == "wrong value"
    assert compare(-infinite, Estimate(np.array([-1e38])), spare_masks=True).fault is None


@pytest.mark.parametrize(("exponent", "power"), [(50, 2**50), (70, 2**63 - 1)])
def test_a_large_power_of_integers_is_checked_too(exponent, power):
    op = Elementwise((Input(INT64, 0), Input(INT64, 1), Call(INT64, "fixed_pow", (0, 1))))
    wanted = expected(op, np.array([2]), np.array([exponent << EXPONENT_BITS]))
    assert passes([power], wanted)
    assert not passes([power - 2**20], wanted)
