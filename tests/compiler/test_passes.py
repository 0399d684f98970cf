"""What each pass makes of a small model. Every plan must also agree with onnxruntime."""

import numpy as np
import pytest

from gpurt import Session
from gpurt.compiler.rewrites.fuse import MAX_INPUTS
from tests.support import assert_close, onnx_model, onnxruntime_outputs, plans_of, random_feeds

WEIGHTS = {"w": (4, 4, 1, 1), "u": (4, 4, 1, 1), "s": (4,), "b": (4,), "v": np.ones(4, "f4")}


def plan_of(body, outputs="float[] y", shape="1,4,4,4", options=None, **initializers):
    model = onnx_model(f"(float[{shape}] x) => ({outputs}) {{ {body} }}", **WEIGHTS | initializers)
    session = Session(model, ["cpu"], **options or {})
    feeds = random_feeds(session)
    assert_close(session.run(feeds), onnxruntime_outputs(model, feeds))
    (plan,) = plans_of(session, feeds)
    return plan


def ops(plan):
    return [step.op for step in plan.steps if step.op != "permute"]


def test_arithmetic_on_constants_and_shapes_is_folded():
    plan = plan_of("e = Exp(s) n = Shape(x) f = ConstantOfShape(n) g = Add(f, e) y = Mul(x, g)")
    assert [step.source_names for step in plan.steps] == [["y"]]


def test_views_launch_nothing():
    plan = plan_of("t = Transpose<perm=[0,1,3,2]>(x) q = Unsqueeze(t, a) y = Relu(q)", a=[0])
    assert [step.op for step in plan.steps] == ["elementwise"]


def test_a_reshape_that_strides_cannot_express_copies():
    plan = plan_of("t = Transpose<perm=[0,3,2,1]>(x) f = Flatten(t) y = Softmax(f)")
    assert [step.op for step in plan.steps] == ["permute", "softmax"]


def test_a_batch_norm_folds_into_the_filter_and_keeps_its_name():
    plan = plan_of("c = Conv(x, w) n = BatchNormalization(c, s, b, b, v) y = Relu(n)")
    (conv,) = plan.steps
    assert conv.source_names == ["c", "n", "y"]
    assert [x.size for x in conv.node.inputs] == [64, 16, 4]  # the input, the filter and one bias


def test_a_scale_that_varies_within_a_channel_is_not_folded():
    assert ops(plan_of("c = Conv(x, w) y = Mul(c, s)")) == ["conv"]  # `s` lies along the width


def test_a_shared_filter_is_not_changed_by_folding():
    plan_of("c = Conv(x, w) n = BatchNormalization(c, s, b, b, v) y = Conv(n, w)")


def test_a_graph_output_counts_as_a_user():
    body = "c = Conv(x, w) y = BatchNormalization(c, s, b, b, v)"
    assert ops(plan_of(body, "float[] y, float[] c")) == ["conv", "elementwise"]


def test_bias_residual_and_activation_join_the_epilogue():
    assert ops(plan_of("c = Conv(x, w, b) r = Add(c, x) y = Relu(r)")) == ["conv"]


def test_an_epilogue_reaches_past_a_transpose():
    body = """m = MatMul(x, q) a = Sub(m, b) t = Transpose<perm=[0,3,1,2]>(a)
        g = Mul(t, s) y = Sub(x, g)"""
    assert ops(plan_of(body, q=(4, 4))) == ["matmul"]


def test_an_elementwise_diamond_is_one_step():
    assert ops(plan_of("e = Tanh(x) g = Sigmoid(e) y = Mul(e, g)")) == ["elementwise"]


def test_cheap_arithmetic_on_a_scalar_joins_its_only_user():
    body = "m = ReduceMax(x) n = ReduceMin(x) d = Sub(m, n) e = Neg(d) y = Mul(x, e)"
    assert ops(plan_of(body)) == ["reduce", "reduce", "elementwise"]


def test_a_result_with_another_user_is_not_fused_away():
    plan = plan_of("c = Conv(x, w) m = Softmax(c) y = Add(c, m)")
    assert plan.steps[0].source_names == ["c"]


def test_a_fused_kernel_has_a_bounded_number_of_inputs():
    terms = {f"k{i}": (4,) for i in range(2 * MAX_INPUTS)}
    plan = plan_of(f"y = Sum(x, {', '.join(terms)})", **terms)
    assert max(len(step.inputs) for step in plan.steps) == MAX_INPUTS


@pytest.mark.parametrize("axis", [0, 1, 2, 3])
def test_a_concat_on_any_axis_launches_nothing(axis):
    plan = plan_of(
        f"p = Conv(x, w) q = Conv(x, u) c = Concat<axis={axis}>(p, q) y = Conv(c, w2)",
        w2=(2, 8 if axis == 1 else 4, 1, 1),
    )
    assert ops(plan) == ["conv"] * 3
    assert plan.steps[0].outputs[0].root is plan.steps[1].outputs[0].root


def test_nested_concats_share_the_outer_root():
    plan = plan_of(
        """p = Relu(x) q = Exp(x) r = Neg(x)
        i = Concat<axis=1>(p, q) y = Concat<axis=1>(r, i)"""
    )
    assert ops(plan) == ["elementwise"] * 3
    assert len({step.outputs[0].root for step in plan.steps}) == 1


def test_concats_that_share_a_prefix_share_a_parent():
    plan = plan_of(
        """p = Conv(x, w) q = Conv(p, u) c = Concat<axis=1>(p, q) r = Conv(c, w8)
        d = Concat<axis=1>(p, q, r) y = Conv(d, w12)""",
        w8=(4, 8, 1, 1),
        w12=(4, 12, 1, 1),
    )
    assert ops(plan) == ["conv"] * 4


@pytest.mark.parametrize("parts", ["p, x", "p, p", "p, k"])
def test_a_concat_copies_inputs_repeats_and_constants(parts):
    plan = plan_of(f"p = Relu(x) y = Concat<axis=1>({parts})", k=(1, 2, 4, 4))
    assert ops(plan) == ["elementwise", "concat"]


def test_a_part_of_two_unrelated_concats_is_copied_once():
    body = "p = Relu(x) q = Exp(x) r = Neg(x) y = Concat<axis=1>(p, q) z = Concat<axis=1>(r, p)"
    assert ops(plan_of(body, "float[] y, float[] z")).count("concat") == 1


def test_a_split_launches_nothing():
    assert ops(plan_of("p, q = Split<axis=1>(x) y = Mul(p, q)")) == ["elementwise"]


def test_a_chain_needs_two_buffers_however_long_it_is():
    chain = " ".join(f"t{i + 1} = Softmax(t{i})" for i in range(9))
    memory = plan_of(f"t0 = Softmax(x) {chain} y = Softmax(t9)", shape="16,64").memory
    assert memory.arena_bytes == memory.peak_live_bytes == 2 * 16 * 64 * 4
