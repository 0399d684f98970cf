import numpy as np
import pytest

from gpurt import GraphBuilder, ModelError, Session
from tests.support import assert_close, normal, onnx_model, onnxruntime_outputs


def run(b, outputs, **feeds):
    return Session(b.build(outputs), ["cpu"]).run(feeds)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("filter_layout", ["OIHW", "OHWI", "HWOI", "HWIO"])
def test_conv_and_pool_in_every_layout(layout, filter_layout):
    x, w, bias = normal(1, 4, 7, 6), normal(6, 2, 3, 2, seed=1), normal(6, seed=2)
    oracle = onnx_model(
        """(float[1,4,7,6] x) => (float[] y) {
            c = Conv<group=2, strides=[2,1], auto_pad="SAME_UPPER">(x, w, bias)
            y = MaxPool<kernel_shape=[2,2]>(c)
        }""",
        w=w,
        bias=bias,
    )
    expected = np.einsum(f"NCHW->{layout}", onnxruntime_outputs(oracle, {"x": x})["y"])
    x, w = np.einsum(f"NCHW->{layout}", x), np.einsum(f"OIHW->{filter_layout}", w)
    b = GraphBuilder()
    operands = b.input("x", x.shape), b.constant(w), b.constant(bias)
    y = b.conv(
        *operands,
        strides=(2, 1),
        padding="same",
        groups=2,
        layout=layout,
        filter_layout=filter_layout,
    )
    assert_close(run(b, {"y": b.pool("max", y, (2, 2), layout=layout)}, x=x), {"y": expected})


def test_the_other_methods_agree_with_numpy():
    b, value = GraphBuilder(), normal(4, 6)
    x = b.input("x", value.shape)
    pairs = {
        "matmul": (b.matmul(x, b.transpose(x, (1, 0))), value @ value.T),
        "slice": (b.slice(x, -1, slice(None, 1, -2)), value[:, :1:-2]),
        "concat": (b.concat([x, b.elementwise("relu", x)], 0), np.r_[value, value.clip(0)]),
        "reduce": (b.reduce("max", b.reshape(x, (-1, 8)), [0]), value.reshape(3, 8).max(0)[None]),
        "cast": (b.cast(b.elementwise("mul", x, 10), "int8"), (value * 10).astype("int8")),
        "softmax": (b.softmax(x, 0), np.exp(value) / np.exp(value).sum(0)),
    }
    actual = run(b, {name: y for name, (y, _) in pairs.items()}, x=value)
    assert_close(actual, {name: expected for name, (_, expected) in pairs.items()})


def test_a_constant_is_copied():
    b, value = GraphBuilder(), np.ones(2, np.float32)
    y = b.elementwise("add", b.input("x", (2,)), b.constant(value))
    value[:] = 9
    assert run(b, {"y": y}, x=np.zeros(2, np.float32))["y"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b, x: b.input("x", (1,)), "name of its own"),
        (lambda b, x: b.input("z", (-1,)), "cannot have the shape"),
        (lambda b, x: b.input("z", (1,), "complex64"), "not supported"),
        (lambda b, x: b.matmul(x, x), "2x3"),
        (lambda b, x: b.elementwise("frobnicate", x), "frobnicate"),
        (lambda b, x: b.build({}), "needs outputs"),
        (lambda b, x: b.build({"x": b.softmax(x)}), "both an input and"),
    ],
)
def test_a_mistake_is_refused_where_it_is_made(mistake, message):
    b = GraphBuilder()
    x = b.input("x", (2, 3))
    with pytest.raises(ModelError, match=message):
        mistake(b, x)
