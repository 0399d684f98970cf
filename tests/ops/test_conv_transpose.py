import numpy as np
import pytest

from gpurt import Session
from tests.support import normal, onnx_model, onnxruntime_outputs


@pytest.mark.parametrize(
    ("size", "attributes"),
    [
        ((3, 3), "strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]"),
        ((4, 4), "strides=[2,2], pads=[1,1,1,1]"),
        ((1, 5), "strides=[3,3], group=2"),
        ((3, 2), "strides=[2,4], dilations=[3,2]"),
        ((3, 3), "strides=[1,2], dilations=[2,1], pads=[3,2,0,4]"),
        ((7, 2), "strides=[4,2], dilations=[1,2], pads=[9,0,9,0], group=4"),
    ],
)
def test_a_nan_reaches_only_the_outputs_that_depend_on_it(backend, size, attributes):
    model = onnx_model(
        f"(float[1,4,4,5] x) => (float[?,?,?,?] y) {{ y = ConvTranspose <{attributes}> (x, w) }}",
        w=(4, 3, *size),
    )
    x = normal(1, 4, 4, 5)
    x[0, 1, 1, 2], x[0, 3, 3, 0] = np.nan, np.inf
    expected = onnxruntime_outputs(model, {"x": x}, rewrites=False)["y"]
    actual = Session(model, [backend]).run({"x": x})["y"]
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)
