"""Weights of a few bits, and the other operators that onnxruntime's quantisers write."""

import ml_dtypes
import numpy as np
import pytest

import gpurt
from gpurt.ops.block_scaled import BlockScaled
from tests.support import (
    assert_close,
    compiles_slowly,
    normal,
    onnx_model,
    onnxruntime_outputs,
    plans_of,
)

U8, I8, F32 = np.uint8, np.int8, np.float32
X = {"x": normal(2, 3, 40)}  # the last block of 16 is not full
IDS = {"ids": np.array([[4, 0, -1]])}


def codes(*shape, dtype=U8, seed=0, high=256):
    return np.random.default_rng(seed).integers(0, high, shape).astype(dtype)


def check(model, feeds, backend="cpu", tolerance=1e-5):
    session = gpurt.Session(model, [backend])
    expected = onnxruntime_outputs(model, feeds, rewrites=False)
    assert_close(session.run(feeds), expected, tolerance)
    return session


def n_bits_model(bits=4, zeros=None, others="", **attributes):
    listed = "".join(f", {name} = {value}" for name, value in attributes.items())
    return onnx_model(
        f"""(float[a, b, 40] x) => (float[a, b, 5] y) {{
            y = com.microsoft.MatMulNBits <K = 40, N = 5, bits = {bits}, block_size = 16{listed}>
                (x, w, scales{others})
        }}""",
        w=codes(5, 3, 2 * bits),
        scales=(5, 3),
        bias=(5,),
        **({} if zeros is None else {"zeros": zeros}),
    )


@pytest.mark.parametrize(
    ("bits", "zeros"),
    [
        *((bits, None) for bits in (2, 4, 8)),
        *((bits, codes(5, -(-3 * bits // 8), seed=1)) for bits in (2, 4, 8)),
        (4, 8 + normal(5, 3)),
    ],
)
def test_matmul_n_bits(bits, zeros):
    check(n_bits_model(bits, zeros, "" if zeros is None else ", zeros"), X)


def test_weights_that_kernels_cannot_read_are_widened_once_for_all_shapes(backend):
    session = check(n_bits_model(others=', "", "", bias'), X, backend)
    products = [
        [step.node for step in plan.steps]
        for feeds in (X, {"x": X["x"][:, :2]})
        for plan in plans_of(session, feeds)
    ]
    (first,), (second,) = products
    assert first.inputs[1] is second.inputs[1]


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (n_bits_model(bits=3), gpurt.UnsupportedError, "3 bits"),
        (n_bits_model(weight_prepacked=1), gpurt.UnsupportedError, "prepacked"),
        (n_bits_model(4, codes(5, 1), ", zeros"), gpurt.ModelError, "does not hold 3 values"),
    ],
)
def test_what_does_not_fit_is_refused(model, error, message):
    with pytest.raises(error, match=message):
        gpurt.Session(model, ["cpu"]).run(X)


@pytest.mark.parametrize("kind", [0, 1], ids=["fp4", "nf4"])
def test_matmul_bnb4(kind):
    graph = f"""(float[2, 3, 40] x) => (float[2, 3, 5] y) {{
        y = com.microsoft.MatMulBnb4 <K = 40, N = 5, block_size = 16, quant_type = {kind}> (x, w, s)
    }}"""
    check(onnx_model(graph, w=codes(100), s=(13,)), X, tolerance=1e-6)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(
    ("dtype", "bits"), [(ml_dtypes.int4, 4), (ml_dtypes.uint4, 4), (U8, 2), (U8, 4), (U8, 8)]
)
def test_gather_block_quantized(dtype, bits, has_zeros):
    each = 8 // bits if dtype is U8 else 1
    graph = f"""(int64[1, 3] ids) => (float[1, 3, 48] y) {{
        y = com.microsoft.GatherBlockQuantized <bits = {bits}, block_size = 16>
            (table, ids, scales{", zeros" * has_zeros})
    }}"""
    zeros = {"zeros": codes(6, -(-3 // each), dtype=dtype, seed=1)} if has_zeros else {}
    check(onnx_model(graph, table=codes(6, 48 // each, dtype=dtype), scales=(6, 3), **zeros), IDS)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(
    ("attributes", "shape"), [("axis = 0, block_size = 16", (3, 5)), ("axis = 1", (5,))]
)
def test_dequantized_weights_of_4_bits(dtype, attributes, shape):
    graph = f"""(float[2, 3, 40] x) => (float[2, 3, 5] y) {{
        wide = DequantizeLinear <{attributes}> (w, scales, zeros)
        y = MatMul (x, wide)
    }}"""
    w, zeros = codes(40, 5, dtype=dtype), codes(*shape, dtype=dtype, seed=1)
    check(onnx_model(graph, 21, w=w, scales=shape, zeros=zeros), X)


READERS = {
    "MatMul": ("y = MatMul (x, wide)", 0),
    "Gemm": ("y = Gemm <transB = 1> (x, wide)", 1),
    "tied": ("e = Gather (wide, ids) t = Transpose (wide) y = MatMul (e, t)", 1),
}


@pytest.mark.parametrize(
    ("reader", "dtype", "zeros", "bits"),
    [
        ("MatMul", ml_dtypes.int4, None, 4),
        ("MatMul", ml_dtypes.uint4, None, 4),
        ("MatMul", U8, "own", 8),
        ("Gemm", ml_dtypes.int4, "own", 4),
        ("Gemm", I8, None, 8),
        ("tied", ml_dtypes.uint4, "own", 4),
    ],
)
def test_blocks_of_dequantize_linear_stay_packed(backend, monkeypatch, reader, dtype, zeros, bits):
    if reader != "tied" and compiles_slowly(backend):
        pytest.skip("the cases cover its kernels")
    (nodes, axis), order = READERS[reader], 1 if READERS[reader][1] else -1
    inputs = "w, scales, zeros" if zeros else "w, scales"
    graph = f"""(float[3, 88] x, int64[1, 3] ids) => (float[] y) {{
        wide = DequantizeLinear <axis = {axis}, block_size = 32> ({inputs})
        {nodes}
    }}"""
    given = {"zeros": codes(*(6, 3)[::order], dtype=dtype, seed=1)} if zeros else {}
    model = onnx_model(
        graph, 21, w=codes(*(6, 88)[::order], dtype=dtype), **given, scales=(6, 3)[::order]
    )
    monkeypatch.setattr(BlockScaled, "value", property(lambda _: pytest.fail("it was widened")))
    session = check(model, feeds := {"x": normal(3, 88)} | IDS, backend)
    (plan,) = plans_of(session, feeds)
    (product,) = (node for node in plan.graph.nodes if node.op.head.name == "linear")
    assert product.inputs[1].nbytes == 6 * 96 * bits // 8


def test_other_readers_of_blocks_get_their_floats():
    graph = """(float[3, 6] x) => (float[] y, float[] z, float[] wide) {
        wide = DequantizeLinear <axis = 1, block_size = 32> (w, scales)
        y = MatMul (x, wide)
        z = Neg (wide)
    }"""
    model = onnx_model(graph, 21, w=codes(6, 88, dtype=ml_dtypes.int4), scales=(6, 3))
    check(model, {"x": normal(3, 6)})
    assert gpurt.validate(model, backends=["cpu"]).ok


def test_a_quantiser_to_4_bits_is_refused_and_not_widened():
    graph = """(float[4] x) => (float[4] y) {
        q = QuantizeLinear (x, scale, zero)
        y = DequantizeLinear (q, scale, zero)
    }"""
    with pytest.raises(gpurt.UnsupportedError, match="int4"):
        gpurt.Session(onnx_model(graph, 21, scale=F32(1), zero=np.zeros((), ml_dtypes.int4)))


@pytest.mark.parametrize("shape", [(2,), (2, 16)], ids=["per tensor", "per channel"])
def test_dynamic_quantize_lstm(shape):
    graph = """(float[5, 2, 6] x) => (float[5, 2, 2, 4] y, float[2, 2, 4] h) {
        y, h = com.microsoft.DynamicQuantizeLSTM <hidden_size = 4, direction = "bidirectional">
            (x, w, r, bias, "", "", "", "", ws, zeros, rs, zeros)
    }"""
    w, r = (codes(2, depth, 16, dtype=I8, seed=depth) // 2 for depth in (6, 4))
    ws, rs = (F32(0.005) + abs(normal(*shape, seed=seed)) / 200 for seed in (1, 2))
    model = onnx_model(graph, w=w, r=r, bias=(2, 32), ws=ws, rs=rs, zeros=np.zeros(shape, I8))
    # onnxruntime rounds the input and the state to 8 bits.
    check(model, {"x": normal(5, 2, 6)}, tolerance=0.02)


@pytest.mark.parametrize("shape", [(), (24,)], ids=["per tensor", "per column"])
def test_quantized_attention(shape):
    graph = """(uint8[2, 5, 8] x, int32[2] ends, float[2, 2, 2, 3, 4] past)
        => (float[2, 5, 8] y, float[2, 2, 2, 8, 4] present) {
        y, present = com.microsoft.QAttention <num_heads = 2, unidirectional = 1>
            (x, w, bias, xs, ws, ends, xz, wz, past)
    }"""
    ws, wz = abs(normal(*shape)) / 200, codes(*shape, seed=2)
    model = onnx_model(graph, w=codes(8, 24), bias=(24,), xs=F32(0.01), ws=ws, xz=U8(99), wz=wz)
    feeds = {"x": codes(2, 5, 8, seed=1), "ends": np.int32([8, 6]), "past": normal(2, 2, 2, 3, 4)}
    check(model, feeds)


def test_quantized_embeddings():
    rows = {"words": (9, 8), "places": (4, 8), "kinds": (2, 8), "gamma": (8,), "beta": (8,)}
    names = [f"{name}{suffix}" for suffix in ("_scale", "_zero") for name in rows]
    graph = f"""(int32[2, 3] ids, int32[2, 3] flags) => (float[2, 3, 8] y, int32[2] ends) {{
        y, ends = com.microsoft.QEmbedLayerNormalization
            (ids, flags, {", ".join([*rows, "flags", *names])})
    }}"""
    tensors = {}
    for i, (name, shape) in enumerate(rows.items(), start=1):
        tensors |= {name: codes(*shape, seed=i), f"{name}_scale": F32(i / 99)}
        tensors[f"{name}_zero"] = U8(40 * i)
    feeds = {"ids": codes(2, 3, dtype=np.int32, high=9), "flags": np.int32([[1, 1, 1], [1, 0, 0]])}
    check(onnx_model(graph, **tensors), feeds)
