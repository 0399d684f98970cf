"""Operators that onnxruntime runs on GPUs alone, against the same in its standard operators."""

import numpy as np
import pytest

import gpurt
from tests.support import assert_close, normal, onnx_model, onnxruntime_outputs

FIRST, LAST = "Transpose <perm = [0, 3, 1, 2]>", "Transpose <perm = [0, 2, 3, 1]>"
NORM = "GroupNormalization <num_groups = 2, epsilon = 0.1>"
PAIRS = {
    "conv": (
        "y = com.microsoft.NhwcConv <pads = [1, 0, 0, 1], strides = [2, 1]> (x, w, scale)",
        f"""a = {FIRST} (x)  f = {FIRST} (w)
        c = Conv <pads = [1, 0, 0, 1], strides = [2, 1]> (a, f, scale)  y = {LAST} (c)""",
    ),
    "group norm": (
        """y = com.microsoft.GroupNorm <groups = 2, activation = 1, epsilon = 0.1>
            (x, scale, shift)""",
        f"""a = {FIRST} (x)  n = {NORM} (a, scale, shift)
        s = Sigmoid (n)  m = Mul (n, s)  y = {LAST} (m)""",
    ),
    "group norm, channels first": (
        f"""a = {FIRST} (x)  y = com.microsoft.GroupNorm
            <groups = 2, activation = 0, epsilon = 0.1, channels_last = 0> (a, scale, shift)""",
        f"a = {FIRST} (x)  y = {NORM} (a, scale, shift)",
    ),
    "skip group norm": (
        """n, sum = com.microsoft.SkipGroupNorm <groups = 2, activation = 0, epsilon = 0.1>
            (x, scale, shift, skip, scale)
        y = Add (n, sum)""",
        f"""s = Unsqueeze (skip, middle)  sum = Sum (x, s, scale)  a = {FIRST} (sum)
        n = {NORM} (a, scale, shift)  l = {LAST} (n)  y = Add (l, sum)""",
    ),
    "split gelu": (
        "y = com.microsoft.BiasSplitGelu (x, shift)",
        """a = Add (x, shift)  l, r = Split <axis = -1, num_outputs = 2> (a)
        g = Gelu (r)  y = Mul (l, g)""",
    ),
    "bias add": (
        "e = Exp (x) y = com.microsoft.BiasAdd (x, shift, e)",
        "e = Exp (x) y = Sum (x, shift, e)",
    ),
}


def model_of(body):
    tensors = {"w": (6, 3, 2, 6), "scale": (6,), "shift": (6,), "skip": (2, 6), "middle": [1, 2]}
    return onnx_model(f"(float[2, 5, 4, 6] x) => (float[] y) {{ {body} }}", 21, **tensors)


@pytest.mark.parametrize("name", PAIRS)
def test_diffusion_operators(backend, name):
    (fused, plain), feeds = map(model_of, PAIRS[name]), {"x": normal(2, 5, 4, 6)}
    assert_close(gpurt.Session(fused, [backend]).run(feeds), onnxruntime_outputs(plain, feeds))


@pytest.mark.parametrize(
    ("both_ways", "starts_behind", "starts_ahead"),
    [
        # The distances at which T5's buckets start, for 32 buckets and a distance of 128.
        (1, [*range(8), 8, 12, 16, 23, 32, 46, 64, 91], 16),
        (0, [*range(16), 16, 19, 21, 24, 27, 31, 35, 40, 46, 52, 59, 67, 77, 87, 99, 113], None),
    ],
)
def test_relative_position_bias(both_ways, starts_behind, starts_ahead):
    graph = f"""() => (float[1, 2, 150, 150] y) {{
        y = com.microsoft.RelativePositionBias <max_distance = 128, is_bidirectional = {both_ways}>
            (table, length, length)
    }}"""
    by_head = normal(2, 32)
    model = onnx_model(graph, table=by_head.reshape(32, 2), length=np.int64(150))
    (y,) = gpurt.Session(model, ["cpu"]).run({})["y"]
    buckets = np.searchsorted(starts_behind, np.arange(150), "right") - 1
    np.testing.assert_array_equal(y[:, :, 0], by_head[:, buckets])
    ahead = buckets[1:] + starts_ahead if both_ways else [0] * 149
    np.testing.assert_array_equal(y[:, 0, 1:], by_head[:, ahead])


def grouped_attention(before="", attributes="", inputs="q, k, v, , , last, total, cos, sin"):
    graph = f"""(float[1, 3, 32] q, float[1, 3, 16] k, float[1, 3, 16] v) => (float[] y) {{
        {before}
        y, ks, vs = com.microsoft.GroupQueryAttention
            <num_heads = 2, kv_num_heads = 1, do_rotary = 1{attributes}> ({inputs})
    }}"""
    sizes = {"last": np.int32([2]), "total": np.int32(3), "heads": [1, -1, 16], "rows": [1, 3, -1]}
    return onnx_model(graph, cos=(3, 8), sin=(3, 8), qw=(16,), kw=(16,), **sizes)


def test_grouped_attention_norms_its_heads_before_it_rotates_them():
    norms = " ".join(
        f"""{x}1 = Reshape ({x}, heads)
        {x}2 = SimplifiedLayerNormalization <epsilon = 0.5> ({x}1, {x}w)
        {x}3 = Reshape ({x}2, rows)"""
        for x in "qk"
    )
    plain = grouped_attention(norms, inputs="q3, k3, v, , , last, total, cos, sin")
    fused = grouped_attention(
        attributes=', qk_norm_epsilon = 0.5, causal = 1, k_quant_type = "NONE"',
        inputs="q, k, v, , , last, total, cos, sin, , , , , , qw, kw",
    )
    feeds = {"q": normal(1, 3, 32), "k": normal(1, 3, 16, seed=1), "v": normal(1, 3, 16, seed=2)}
    assert_close(gpurt.Session(fused, ["cpu"]).run(feeds), onnxruntime_outputs(plain, feeds))
