import numpy as np
import pytest

from gpurt import Session
from tests.support import assert_close, normal, onnx_model, onnxruntime_outputs, plans_of


def test_fp16_narrows_storage_and_keeps_the_models_types(kernel_backend):
    model = onnx_model(
        "(float[8,16] x) => (float[] y) { h = MatMul(x, w) y = MatMul(h, w) }", w=(16, 16)
    )
    session, feeds = Session(model, [kernel_backend], "fp16"), {"x": normal(8, 16)}
    first = next(step for step in plans_of(session)[0].steps if step.op == "matmul")
    assert first.outputs[0].dtype == np.float16
    assert_close(session.run(feeds), onnxruntime_outputs(model, feeds), 2e-3)


def test_fp16_spares_values_off_the_matrix_products_paths(kernel_backend):
    model = onnx_model("(float[4,8] x) => (float[] y) { e = Abs(x) y = ReduceSum(e) }")
    outputs = Session(model, [kernel_backend], "fp16").run({"x": np.full((4, 8), 2**20, "f4")})
    assert outputs["y"].item() == 2**25


@pytest.mark.parametrize(
    "masking",
    [
        "m = Where(hidden, lowest, s)",
        "f = Cast<to=1>(hidden) p = Mul(f, lowest) t = Transpose(p) m = Add(s, t)",
    ],
)
def test_fp16_keeps_the_range_of_masked_scores(kernel_backend, masking):
    model = onnx_model(
        f"""(float[8,16] x, bool[8,8] hidden) => (float[] y) {{
            s = MatMul(x, w) {masking} y = Softmax(m)
        }}""",
        w=(16, 8),
        lowest=np.finfo(np.float32).min,
    )
    hidden = np.add.outer(np.arange(8) > 5, np.arange(8) > 5)  # the last rows are wholly hidden
    feeds = {"x": normal(8, 16) / 4, "hidden": hidden}
    outputs = Session(model, [kernel_backend], "fp16").run(feeds)
    assert_close(outputs, onnxruntime_outputs(model, feeds), 2e-3)
