"""Norms, attention and onnxruntime's fused operators, against onnxruntime.

ONNX's own Attention and RotaryEmbedding are covered by its node tests.
"""

import numpy as np
import onnx
import pytest

import gpurt
from tests.support import assert_close, normal, onnx_model, onnxruntime_outputs, plans_of

LENGTHS = np.int32([5, 2])
SPANS = np.int32([5, 4, 1, 0])  # the ends, then the starts
FLAGS = np.int32([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0]])
IDS = np.int32([[1, 5, 2], [0, 3, 3]])
X, HEADS = (2, 5, 8), (2, 2, 3, 4)

# One node, and its inputs. A tuple stands for random data of that shape.
NODES = {
    "layer": (
        "y, mean, inverse = LayerNormalization <axis=1> (x, s, b)",
        {"x": X, "s": (5, 8), "b": (5, 8)},
    ),
    "rms": ("y = SimplifiedLayerNormalization (x, s)", {"x": X, "s": (8,)}),
    "instance": ("y = InstanceNormalization (x, s, b)", {"x": X, "s": (5,), "b": (5,)}),
    "group": (
        "y = GroupNormalization <num_groups=2> (x, s, b)",
        {"x": (2, 6, 3, 3), "s": (6,), "b": (6,)},
    ),
    "mean variance": ("y = MeanVarianceNormalization (x)", {"x": HEADS}),
    "skip": (
        "y, , , sum = com.microsoft.SkipLayerNormalization (x, skip, s, b, c)",
        {"x": X, "skip": (5, 8), "s": (8,), "b": (8,), "c": (8,)},
    ),
    "skip rms": (
        "y = com.microsoft.SkipSimplifiedLayerNormalization (x, skip, s)",
        {"x": X, "skip": X, "s": (8,)},
    ),
    "embed": (
        "y, lengths = com.microsoft.EmbedLayerNormalization (ids, kinds, w, p, t, s, b, mask)",
        {"ids": IDS, "kinds": IDS % 2, "w": (6, 8), "p": (4, 8), "t": (2, 8)}
        | {"s": (8,), "b": (8,), "mask": FLAGS[:, :3]},
    ),
    **{
        f"attention with {name}": (
            "y = com.microsoft.Attention <num_heads=2, qkv_hidden_sizes=[8,8,4]> (x, w, b, mask)",
            {"x": X, "w": (8, 20), "b": (20,), "mask": mask},
        )
        for name, mask in [
            ("lengths", LENGTHS),
            ("starts", SPANS),
            ("flags", FLAGS),
        ]
    },
    "attention with a past": (
        "y, present = com.microsoft.Attention <num_heads=2, unidirectional=1> (x, w, b, , past)",
        {"x": X, "w": (8, 24), "b": (24,), "past": (2, *HEADS)},
    ),
    "multi-head": (
        "y = com.microsoft.MultiHeadAttention <num_heads=2> (q, k, v, b, mask, bias)",
        {"q": (2, 3, 8), "k": X, "v": X, "b": (24,), "mask": FLAGS, "bias": (1, 2, 3, 5)},
    ),
    "multi-head with a past": (
        "y, ks, vs = com.microsoft.MultiHeadAttention <num_heads=2, unidirectional=1>"
        "(q, k, v, , , , pk, pv)",
        {"q": X, "k": X, "v": X, "pk": HEADS, "pv": HEADS},
    ),
    "grouped prompt": (
        "y, ks, vs = com.microsoft.GroupQueryAttention <num_heads=2, kv_num_heads=1, do_rotary=1,"
        "local_window_size=3> (qkv, , , , , last, total, cos, sin)",
        {"qkv": (2, 5, 64), "last": np.int32([4, 4]), "total": np.int32(5)}
        | {"cos": (9, 8), "sin": (9, 8)},
    ),
    "grouped step": (
        "y, ks, vs = com.microsoft.GroupQueryAttention <num_heads=4, kv_num_heads=2>"
        "(q, k, v, pk, pv, last, total)",
        {"q": (2, 1, 32), "k": (2, 1, 16), "v": (2, 1, 16), "pk": (2, 2, 4, 8), "pv": (2, 2, 4, 8)}
        | {"last": np.int32([4, 2]), "total": np.int32(5)},
    ),
    "rotary": (
        "y = com.microsoft.RotaryEmbedding <interleaved=1> (x, first, cos, sin)",
        {"x": X, "first": np.int64([2]), "cos": (9, 2), "sin": (9, 2)},
    ),
    "gelu": ("y = com.microsoft.BiasGelu (x, b)", {"x": X, "b": (8,)}),
    "fast gelu": ("y = com.microsoft.FastGelu (x)", {"x": X}),
    "quick gelu": ("y = com.microsoft.QuickGelu (x)", {"x": X}),
    "matmul": (
        "y = com.microsoft.FusedMatMul <alpha=0.5, transB=1, transBatchA=1> (a, b)",
        {"a": (3, 2, 8), "b": X},
    ),
    "gemm": (
        'y = com.microsoft.FusedGemm <activation="LeakyRelu", activation_alpha=0.2> (a, b)',
        {"a": (3, 4), "b": (4, 5)},
    ),
    "conv": (
        'y = com.microsoft.FusedConv <activation="Clip", activation_params=[-0.5,1.0]> (x,w,b,z)',
        {"x": HEADS, "w": (2, 2, 1, 1), "b": (2,), "z": HEADS},
    ),
}


def one_node(text, inputs):
    feeds = {
        name: normal(*value, seed=seed) if isinstance(value, tuple) else np.asarray(value)
        for seed, (name, value) in enumerate(inputs.items())
    }
    model = onnx_model(f"() => () {{ {text} }}", opset=21)
    for name, value in feeds.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, value.shape))
    for name in filter(None, model.graph.node[0].output):
        kind = onnx.TensorProto.INT32 if name == "lengths" else onnx.TensorProto.FLOAT
        model.graph.output.append(onnx.helper.make_tensor_value_info(name, kind, None))
    return model, feeds


@pytest.mark.parametrize("name", NODES)
def test_operator(name):
    model, feeds = one_node(*NODES[name])
    assert_close(gpurt.Session(model, ["cpu"]).run(feeds), onnxruntime_outputs(model, feeds))


@pytest.mark.parametrize(
    ("name", "ops"),
    [("group", ["norm"]), ("attention with flags", ["matmul", "elementwise", "attention"])],
)
def test_few_launches(kernel_backend, name, ops):
    model, feeds = one_node(*NODES[name])
    session = gpurt.Session(model, [kernel_backend])
    assert_close(session.run(feeds), onnxruntime_outputs(model, feeds))
    (plan,) = plans_of(session, feeds)
    assert sorted(step.op for step in plan.steps) == sorted(ops)


def test_heads_must_divide_the_hidden_size():
    text, inputs = NODES["multi-head"]
    with pytest.raises(gpurt.ModelError, match="among 3 heads"):
        gpurt.Session(one_node(text.replace("heads=2", "heads=3"), inputs)[0], ["cpu"])
