import numpy as np
import onnx
import pytest

from gpurt import DeviceError, InputError
from gpurt.compat import onnx_backend
from tests.support import normal, onnx_model

MODEL = onnx_model(
    "(float[2] a, float[2] b) => (float[2] sum, float[2] gap) { sum = Add(a, b) gap = Sub(a, b) }"
)
A, B = normal(2), normal(2, seed=1)


@pytest.mark.parametrize("inputs", [[A, B], {"b": B, "a": A}])
def test_outputs_come_by_position_and_by_name(inputs):
    outputs = onnx_backend.run_model(MODEL, inputs, backends=["cpu"])
    np.testing.assert_array_equal(outputs[0], A + B)
    np.testing.assert_array_equal(outputs["gap"], A - B)


def test_a_node_runs_alone():
    node = onnx.helper.make_node("Less", ["a", "b"], ["y"])
    (y,) = onnx_backend.run_node(node, [A, B], backends=["cpu"])
    np.testing.assert_array_equal(y, A < B, strict=True)


def test_a_missing_input_or_device_is_an_error():
    with pytest.raises(InputError, match="takes 2 input"):
        onnx_backend.prepare(MODEL, backends=["cpu"]).run(A)
    assert not onnx_backend.supports_device("TPU")
    with pytest.raises(DeviceError, match="TPU"):
        onnx_backend.prepare(MODEL, "TPU")
