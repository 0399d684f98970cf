"""Quantised ONNX against onnxruntime: exactly where ONNX defines the rounding, else to a step."""

import numpy as np
import onnxruntime
import pytest

import gpurt
from tests.support import (
    assert_close,
    compiles_slowly,
    normal,
    onnx_model,
    photo,
    plans_of,
    relative_error,
)

U8, I8, F32 = np.uint8, np.int8, np.float32


def expected_outputs(model, feeds, rewrites=True):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    options.add_session_config_entry("session.x64quantprecision", "1")  # or AVX2 would saturate
    if not rewrites:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model if isinstance(model, str) else model.SerializeToString()
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    return dict(zip([y.name for y in session.get_outputs()], session.run(None, feeds), strict=True))


def codes(*shape, dtype=U8, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape).astype(dtype)


PARAMETERS = {"xs": F32(0.05), "xz": U8(120), "ys": F32(0.11), "yz": U8(99)}
CHANNEL_SCALES = np.linspace(0.0005, 0.002, 6, dtype=F32)


def test_qlinear_conv_is_exact(backend):
    model = onnx_model(
        """(uint8[2, 4, 9, 8] x) => (uint8[?, ?, ?, ?] y) {
            y = QLinearConv <group = 2, pads = [1, 0, 2, 1]> (x, xs, xz, w, ws, wz, ys, yz, bias)
        }""",
        w=codes(6, 2, 3, 3, seed=1),
        ws=CHANNEL_SCALES,
        wz=np.full(6, 131, U8),
        bias=np.arange(-3000, 3000, 1000, dtype=np.int32),
        **PARAMETERS,
    )
    feeds = {"x": codes(2, 4, 9, 8)}
    assert_close(gpurt.Session(model, [backend]).run(feeds), expected_outputs(model, feeds))


@pytest.mark.parametrize(
    ("attributes", "depth"), [("pads = [1, 0, 2, 1], strides = [2, 1]", 4), ("group = 2", 2)]
)
def test_a_conv_with_a_run_time_zero_point_stays_in_8_bits(backend, attributes, depth):
    model = onnx_model(
        f"""(uint8[2, 4, 9, 8] x, uint8 xz) => (int32[?, ?, ?, ?] y) {{
            y = ConvInteger <{attributes}> (x, w, xz, wz)
        }}""",
        w=codes(6, depth, 3, 3, seed=1),
        wz=U8(131),
    )
    session, feeds = (
        gpurt.Session(model, [backend]),
        {"x": codes(2, 4, 9, 8), "xz": np.array(U8(77))},
    )
    assert_close(session.run(feeds), expected_outputs(model, feeds))
    (plan,) = plans_of(session, feeds)
    assert [x.node.inputs[0].dtype for x in plan.steps if x.node.op.name == "conv"] == [U8]


@pytest.mark.parametrize("shape", [(2, 5, 33), (33,)])
@pytest.mark.parametrize("column_zeros", [U8(7), codes(6, seed=2)], ids=["one", "per column"])
def test_zero_points_that_come_at_run_time(shape, column_zeros):
    model = onnx_model(
        "(uint8[] x, uint8 xz) => (int32[] y) { y = MatMulInteger (x, w, xz, wz) }",
        w=codes(33, 6, seed=1),
        wz=column_zeros,
    )
    feeds = {"x": codes(*shape), "xz": np.array(201, U8)}
    w = codes(33, 6, seed=1).astype(np.int32) - column_zeros
    outputs = gpurt.Session(model, ["cpu"]).run(feeds)
    assert_close(outputs, {"y": (feeds["x"].astype(np.int32) - 201) @ w})


def test_dynamic_quantisation(backend):
    model = onnx_model(
        """(float[3, 33] x) => (uint8[3, 33] q, int32[3, 6] y, float[3, 6] z) {
            q, scale, zero = DynamicQuantizeLinear (x)
            y = MatMulInteger (q, w, zero, wz)
            z = com.microsoft.DynamicQuantizeMatMul (x, w, ws, wz, bias)
        }""",
        w=codes(33, 6),
        ws=F32(0.01),
        wz=U8(128),
        bias=(6,),
    )
    feeds = {"x": normal(3, 33)}
    assert_close(gpurt.Session(model, [backend]).run(feeds), expected_outputs(model, feeds), 1e-6)


def test_scales_and_zero_points_that_come_at_run_time_join_the_epilogue(backend):
    model = onnx_model(
        """(uint8[3, 32] x, float scale, uint8 zero) => (float[3, 6] y) {
            y = com.microsoft.MatMulIntegerToFloat (x, w, scale, ws, zero, wz, bias)
        }""",
        w=codes(32, 6),
        ws=np.linspace(0.01, 0.02, 6, dtype=F32),
        wz=np.full(6, 128, U8),
        bias=(6,),
    )
    feeds = {"x": codes(3, 32, seed=1), "scale": np.array(0.3, F32), "zero": np.array(101, U8)}
    session = gpurt.Session(model, [backend])
    assert_close(session.run(feeds), expected_outputs(model, feeds), 1e-6)
    assert [step.op for step in plans_of(session, feeds)[0].steps] == ["matmul"]


@pytest.mark.parametrize(
    "call",
    [
        "QLinearAdd (x, xs, xz, z, ys, xz, ys, yz)",
        "QLinearMul (x, xs, xz, z, xs, yz, ys, yz)",
        "QLinearConcat <axis = 1> (ys, yz, x, xs, xz, z, ys, yz)",
        "QLinearWhere (mask, x, xs, xz, z, ys, yz, ys, yz)",
        "QLinearSigmoid (x, xs, xz, fine, zero)",
        "QLinearLeakyRelu <alpha = 0.2> (x, xs, xz, ys, yz)",
        "QLinearSoftmax <axis = 1, opset = 13> (x, xs, xz, fine, zero)",
        "QLinearSoftmax <axis = 2, opset = 11> (x, xs, xz, fine, zero)",
        "QLinearGlobalAveragePool <channels_last = 0> (x, xs, xz, fine, yz)",
        "QLinearGlobalAveragePool <channels_last = 1> (x, xs, xz, fine, yz)",
        "QLinearAveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x, xs, xz, ys, yz)",
        "QLinearAveragePool <kernel_shape = [2, 3], channels_last = 1> (x, xs, xz, ys, yz)",
    ],
)
def test_microsoft_operator_is_within_a_step(call):
    model = onnx_model(
        f"(uint8[2, 6, 5, 4] x, uint8[2, 6, 5, 4] z) => (uint8[] y) {{ y = com.microsoft.{call} }}",
        mask=normal(2, 6, 5, 4) > 0,
        fine=F32(1 / 256),
        zero=U8(0),
        **PARAMETERS,
    )
    feeds = {"x": codes(2, 6, 5, 4), "z": codes(2, 6, 5, 4, seed=1)}
    actual, expected = gpurt.Session(model, ["cpu"]).run(feeds), expected_outputs(model, feeds)
    np.testing.assert_allclose(actual["y"].astype(int), expected["y"], rtol=0, atol=1)
    assert np.mean(actual["y"] != expected["y"]) < 0.1


def between_quantisers(layer, w, axis, output="z"):
    return onnx_model(
        f"""(uint8[2, 4, 4, 4] x) => (uint8[] q, float[] {output}) {{
            a = DequantizeLinear (x, xs, xz)
            w_real = DequantizeLinear <axis = {axis}> (w, ws, wz)
            b_real = DequantizeLinear <axis = 0> (b, bs)
            {layer}
            q = QuantizeLinear (y, ys, yz)
            z = DequantizeLinear (q, ys, yz)
        }}""",
        w=codes(*w, dtype=I8),
        ws=CHANNEL_SCALES[: w[axis]],
        wz=np.zeros(w[axis], I8),
        b=np.arange(6, dtype=np.int32) * 999,
        bs=CHANNEL_SCALES * PARAMETERS["xs"],
        float_bias=(6,),
        trained=normal(*w) / 10,
        **PARAMETERS,
    )


@pytest.mark.parametrize("output", ["z", "y"])
@pytest.mark.parametrize(
    ("layer", "w", "axis", "in_integers"),
    [
        ("y = Conv <pads = [1, 1, 1, 1]> (a, w_real, b_real)", (6, 4, 3, 3), 0, True),
        ("y = Conv (a, w_real, float_bias)", (6, 4, 3, 3), 0, True),
        ("c = Conv (a, w_real) y = Relu (c)", (6, 4, 3, 3), 0, True),
        (
            """again = QuantizeLinear <axis = 0> (trained, ws, wz)
            faked = DequantizeLinear <axis = 0> (again, ws, wz)
            y = Conv (a, faked, float_bias)""",
            (6, 4, 3, 3),
            0,
            True,
        ),
        ("y = Conv (a, w_real)", (6, 4, 3, 3), 1, False),
        ("y = MatMul (a, w_real)", (4, 6), -1, True),
        ("y = MatMul (a, w_real)", (4, 6), 0, False),
        (
            """flat = Flatten (a)
            flat_q = QuantizeLinear (flat, xs, xz)
            rows = DequantizeLinear (flat_q, xs, xz)
            y = Gemm <transB = 1, beta = 1.0> (rows, w_real, b_real)""",
            (6, 64),
            0,
            True,
        ),
    ],
)
def test_qdq_products_run_in_integers_where_their_scales_allow(layer, w, axis, in_integers, output):
    model, feeds = between_quantisers(layer, w, axis, output), {"x": codes(2, 4, 4, 4)}
    session = gpurt.Session(model, ["cpu"])
    actual, expected = session.run(feeds), expected_outputs(model, feeds, rewrites=False)
    np.testing.assert_allclose(actual["q"].astype(int), expected["q"], rtol=0, atol=1)
    assert relative_error(actual[output], expected[output]) < (1e-5 if output == "y" else 0.01)
    (plan,) = plans_of(session, feeds)
    (product,) = (step.node for step in plan.steps if step.node.op.head.matrix_inputs)
    assert (product.inputs[0].dtype == U8) == in_integers
    assert {source.op_type for source in product.sources} & {"Conv", "MatMul", "Gemm"}


def test_a_residual_block_stores_only_bytes():
    model = onnx_model(
        """(uint8[1, 4, 5, 5] x) => (uint8[] y) {
            left = QLinearConv (x, xs, xz, w, xs, xz, ys, yz)
            right = QLinearConv (x, xs, xz, v, xs, xz, ys, yz)
            y = com.microsoft.QLinearAdd (left, ys, yz, right, ys, yz, ys, yz)
        }""",
        w=codes(4, 4, 1, 1),
        v=codes(4, 4, 1, 1, seed=1),
        **PARAMETERS,
    )
    (plan,) = plans_of(gpurt.Session(model, ["cpu"]), {"x": codes(1, 4, 5, 5)})
    assert [step.node.output.dtype for step in plan.steps if step.node.op.name == "conv"] == [
        U8
    ] * 2
    assert "elementwise" not in [step.node.op.name for step in plan.steps]


@pytest.mark.parametrize("name", ["ultraface_qdq", "ultraface_qoperator"])
def test_ultraface(name, models, backend):
    if compiles_slowly(backend):
        pytest.skip("its kernels take a minute to compile on a CPU")
    path = str(models / f"{name}.onnx")
    feeds = {"input": photo((1, 240, 320, 3), F32).transpose(0, 3, 1, 2) * 2 - 1}
    assert_close(gpurt.Session(path, [backend]).run(feeds), expected_outputs(path, feeds), 0.02)
    assert backend == "cpu" or gpurt.validate(path, feeds, backends=[backend], quick=True).ok


def test_dynamically_quantised_minilm(backend):
    """One value that rounds the other way moves the result by up to 0.11, in onnxruntime too."""
    if compiles_slowly(backend):
        pytest.skip("its kernels take a minute to compile on a CPU")
    hub = pytest.importorskip("huggingface_hub")
    try:
        path = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    session, errors = gpurt.Session(path, [backend]), []
    for seed in range(5):
        ids = np.random.default_rng(seed).integers(1000, 20000, (1, 12))
        feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        (actual,), (expected,) = session.run(feeds).values(), expected_outputs(path, feeds).values()
        errors.append(relative_error(actual, expected))
    assert max(errors) < 0.15
    assert min(errors) < 1e-5
