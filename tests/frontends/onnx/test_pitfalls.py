"""Small models of the kinds that runtimes tend to get wrong, on every backend.

Many sizes are equal, so that a confused axis gives wrong numbers and not a shape error.
"""

import itertools

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from gpurt import Session
from tests.support import assert_close, normal, onnx_model, onnxruntime_outputs


def check(
    backend, graph, opset=17, feeds=(), oracle=onnxruntime_outputs, tolerance=1e-5, **weights
):
    model = onnx_model(graph, opset, **weights)
    session = Session(model, [backend])
    given = {x.name: normal(*x.shape, seed=i) for i, x in enumerate(session.inputs)} | dict(feeds)
    assert_close(session.run(given), oracle(model, given), tolerance)


def onnx_reference(model, feeds):
    evaluator = ReferenceEvaluator(model)
    return dict(zip(evaluator.output_names, evaluator.run(None, feeds), strict=True))


def statistics(depth):
    return {"g": (depth,), "b": (depth,), "m": (depth,), "v": normal(depth) ** 2 + 0.25}


def test_an_average_counts_declared_pads_but_not_what_ceil_mode_adds(backend):
    window = "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1"
    graph = f"""(float[1,3,6,8] x) => (float[] counted, float[] uncounted) {{
        counted = AveragePool<{window}, count_include_pad=1>(x)
        uncounted = AveragePool<{window}>(x) }}"""
    check(backend, graph, opset=22)


def test_uneven_padding_falls_on_the_right_side(backend):
    graph = """(float[1,3,7,8] x) => (float[] early, float[] late, float[] listed) {
        early = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, w)
        late = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(x, w)
        listed = Conv<pads=[0,2,3,0], strides=[2,2]>(x, w) }"""
    check(backend, graph, w=(5, 3, 4, 3))


def test_same_padding_allows_for_dilation(backend):
    graph = """(float[1,3,9,10] x) => (float[] y) {
        y = Conv<auto_pad="SAME_UPPER", dilations=[2,3]>(x, w) }"""
    check(backend, graph, oracle=onnx_reference, w=(5, 3, 3, 2))


def test_output_padding_holds_cropped_sums_or_else_the_bias(backend):
    graph = """(float[1,3,4,5] x) => (float[] sums, float[] bias) {
        sums = ConvTranspose<strides=[2,3], pads=[1,0,1,2], output_padding=[1,2]>(x, w, b)
        bias = ConvTranspose<strides=[2,3], output_padding=[1,1]>(x, w, b) }"""
    check(backend, graph, w=(3, 2, 3, 3), b=(2,))


@pytest.mark.parametrize("rule", ["half_pixel", "align_corners", "asymmetric"])
def test_each_coordinate_rule_samples_its_own_positions(backend, rule):
    graph = f"""(float[1,2,4,7] x) => (float[] y) {{
        y = Resize<mode="linear", coordinate_transformation_mode="{rule}">(x, "", "", s) }}"""
    check(backend, graph, s=[1, 2, 9, 3])


def test_an_old_softmax_joins_the_trailing_axes(backend):
    graph = (
        "(float[2,3,4,5] x) => (float[] p, float[] q) { p = Softmax(x) q = LogSoftmax<axis=2>(x) }"
    )
    check(backend, graph, opset=11)


def test_backward_slices_clamp_and_reach_the_first_element(backend):
    graph = """(float[2,5,11] x) => (float[] whole, float[] sparse) {
        whole = Slice(x, back, far, one, back)
        sparse = Slice(x, s, e, a, t) }"""
    limits = {"s": [99, -2], "e": [0, 1], "a": [1, -1], "t": [-2, -3]}
    check(backend, graph, back=[-1], far=[-(2**63)], one=[1], **limits)


def test_integer_division_is_exact_and_minds_signs(backend):
    graph = """(int32[6] n, int32[6] d) => (int32[6] q, int32[6] m, int32[6] r) {
        q = Div(n, d) m = Mod(n, d) r = Mod<fmod=1>(n, d) }"""
    n, d = np.int32([13, -13, 13, -13, 41, 2**24 + 3]), np.int32([5, 5, -5, -5, 41, 2])
    check(backend, graph, feeds={"n": n, "d": d})


def test_int64_keeps_all_its_bits(backend):
    graph = """(int64[4] x) => (int64[4] s, int64[4] c, bool[4] g) {
        s = Add(x, big) c = Clip(x, small, big) g = Greater(x, big) }"""
    feeds = {"x": np.int64([2**31, 2**32 + 7, -(2**40), 2**53 + 1])}
    check(backend, graph, 17, feeds, onnx_reference, big=np.int64(2**32 + 2), small=np.int64(-9))


def test_explicit_zeros_take_part_in_a_pool(backend):
    graph = """(float[1,2,5,5] x) => (float[] top, float[] mean) {
        p = Pad(x, ring) top = MaxPool<kernel_shape=[3,3], strides=[2,2]>(p)
        n = Neg(x) q = Pad(n, ring) mean = AveragePool<kernel_shape=[3,3], strides=[2,2]>(q) }"""
    feeds = {"x": normal(1, 2, 5, 5) - 5}
    check(backend, graph, 17, feeds, onnx_reference, ring=[0, 0, 1, 1] * 2)


def test_fusion_keeps_intermediates_that_are_outputs(backend):
    graph = """(float[1,3,6,6] x) => (float[] y, float[] c, float[] n) {
        c = Conv(x, w) n = BatchNormalization(c, g, b, m, v) y = Relu(n) }"""
    check(backend, graph, w=(5, 3, 3, 3), **statistics(5))


def test_a_batch_norm_scales_the_outputs_of_a_grouped_transposed_conv(backend):
    graph = """(float[1,6,4,4] x) => (float[] y) {
        c = ConvTranspose<group=2, strides=[2,2]>(x, w)
        y = BatchNormalization<epsilon=0.01>(c, g, b, m, v) }"""
    check(backend, graph, w=(6, 3, 2, 2), **statistics(6))


def test_a_spelled_out_norm_keeps_its_axis(backend):
    graph = """(float[2,4,4,4] x) => (float[] y) {
        m = ReduceMean<axes=[1]>(x) d = Sub(x, m) s = Pow(d, two) v = ReduceMean<axes=[1]>(s)
        e = Add(v, tiny) r = Sqrt(e) u = Div(d, r) t = Mul(u, g) y = Add(t, b) }"""
    check(backend, graph, two=np.float32(2), tiny=np.float32(1e-5), g=(4, 1, 1), b=(4, 1, 1))


def test_an_initializer_that_is_an_input_is_only_a_default(backend):
    graph = """(float[2,3] x, float[3] gain = {1, 2, 3}, float[3] shift = {4, 5, 6})
        => (float[] y) { s = Mul(gain, gain) t = Mul(x, s) y = Add(t, shift) }"""
    check(backend, graph, feeds={"gain": normal(3, seed=9)})


def test_broadcasting_between_convs_ignores_their_layout(backend):
    graph = """(float[2,3,5,5] x, float[5,5] hw, float[5,5,5] chw, float[2,1,5,1] nh)
        => (float[] y) {
        c = Conv(x, u) d = Mul(c, hw) e = Sub(chw, d) f = Add(e, nh) y = Conv(f, w) }"""
    check(backend, graph, u=(5, 3, 1, 1), w=(2, 5, 1, 1))


def test_a_concat_fills_both_slots_of_a_repeated_input(backend):
    graph = """(float[1,3,4,4] x) => (float[] y) {
        c = Conv(x, u) r = Relu(x) j = Concat<axis=1>(c, r, c) y = Conv(j, w) }"""
    check(backend, graph, u=(5, 3, 1, 1), w=(2, 13, 1, 1))


def test_one_tensor_feeds_nested_concats_and_a_padded_conv(backend):
    graph = """(float[2,3,4,5] x) => (float[] y, float[] z) {
        p = Sigmoid(x) q = Neg(x) pq = Concat<axis=1>(p, q) qp = Concat<axis=1>(q, p)
        y = Concat<axis=-1>(pq, qp) z = Conv<pads=[1,1,1,1]>(p, w) }"""
    check(backend, graph, w=(3, 3, 3, 3))


def test_a_layer_norm_in_fp16_survives_squares_beyond_their_range(backend):
    graph = "(float16[3,96] x) => (float16[] y) { y = LayerNormalization(x, g, b) }"
    g, b = (normal(96, seed=seed, dtype=np.float16) for seed in (1, 2))
    check(backend, graph, feeds={"x": np.float16(900 * normal(3, 96))}, tolerance=1e-3, g=g, b=b)


def test_a_mask_of_the_lowest_float_gives_no_nan(backend):
    graph = """(float[3,5] x, float[3,5] hidden) => (float[] y) {
        p = Mul(hidden, lowest) s = Add(x, p) y = Softmax(s) }"""
    feeds = {"x": normal(3, 5) + 120, "hidden": np.float32(np.arange(5) < np.c_[[0, 2, 5]])}
    check(backend, graph, feeds=feeds, lowest=np.finfo(np.float32).min)


def test_a_variance_survives_a_mean_far_above_the_spread(backend):
    graph = """(float[2,3,16] x) => (float[] layer, float[] instance) {
        layer = LayerNormalization(x, w) instance = InstanceNormalization(x, g, b) }"""
    feeds = {"x": normal(2, 3, 16) + 400}  # whose own rounding is 3e-5 of the spread
    check(backend, graph, 17, feeds, onnx_reference, 2e-4, w=(16,), g=(3,), b=(3,))


@pytest.mark.parametrize("threshold", [50, 0])
def test_a_selection_may_be_empty(backend, threshold):
    graph = """(float[6] scores, float[6,4] boxes, float[2,3] old)
        => (float[] new, float[] all, float[] total) {
        high = Greater(scores, t) at = NonZero(high) rows = Squeeze(at, zero)
        kept = Gather(boxes, rows) new = MatMul(kept, w)
        all = Concat<axis=0>(new, old) total = ReduceSum(new, zero) }"""
    check(backend, graph, t=np.float32(threshold), zero=[0], w=(4, 3))


@pytest.mark.parametrize("corners", [0, 1])
def test_an_affine_grid_may_have_a_batch_of_one(backend, corners):
    graph = f"(float[1,2,3] t) => (float[] y) {{ y = AffineGrid<align_corners={corners}>(t, s) }}"
    check(backend, graph, 20, s=[1, 3, 2, 8])


def test_a_batch_may_exceed_65535(backend):
    graph = """(float[66000,2,2] x) => (float[] y) {
        n = BatchNormalization(x, g, b, m, v) p = MatMul(n, x) y = Softmax(p) }"""
    check(backend, graph, **statistics(2))


def test_feeds_are_read_by_their_strides(backend):
    graph = (
        "(float[3,4] f, float[3,4] r, float[3,4] b) => (float[] y) { y = Concat<axis=0>(f, r, b) }"
    )
    feeds = {
        "f": normal(4, 3).T,
        "r": normal(3, 8)[::-1, ::-2],
        "b": np.broadcast_to(normal(4), (3, 4)),
    }
    check(backend, graph, feeds=feeds, oracle=onnx_reference)


def test_outputs_share_no_memory_and_outlast_the_next_run(backend):
    graph = """(float[2,3] x) => (float[] y, float[] line, float[] same, float[] weight) {
        y = Add(x, w) line = Reshape(y, six) same = Identity(x) weight = Identity(w) }"""
    model, feeds = onnx_model(graph, w=(2, 3), six=[6]), {"x": normal(2, 3)}
    session, expected = Session(model, [backend]), onnxruntime_outputs(model, feeds)
    first, second = session.run(feeds), session.run({"x": normal(2, 3, seed=1)})
    for a, b in itertools.combinations([feeds["x"], *first.values(), *second.values()], 2):
        assert not np.shares_memory(a, b)
    for array in second.values():
        array[...] = 0
    assert_close(first, expected)
    assert_close(session.run(feeds), expected)
