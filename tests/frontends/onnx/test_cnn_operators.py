"""The importer and the numpy reference, against onnxruntime, on what CNNs use."""

import numpy as np
import pytest

from gpurt import Session
from tests.support import assert_close, onnx_model, onnxruntime_outputs, random_feeds

NORM = {"s": (4,), "b": (4,), "m": (4,), "v": np.array([0.5, 1, 2, 1e-3], np.float32)}
ACTIVATIONS = ["Relu", "Sigmoid", "Tanh", "HardSwish", "Softplus", "Softsign", "Elu", "Selu"]
ACTIVATIONS += ["LeakyRelu<alpha=0.3>", "HardSigmoid", "HardSigmoid<alpha=0.1, beta=0.4>"]
FUNCTIONS = ["Erf", "Exp", "Abs", "Neg", "Floor", "Ceil", "Round", "Sign"]
REDUCTIONS = ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp"]


def case(call, shape="2,4,7,6", opset=17, **initializers):
    body = call if " = " in call else f"y = {call}"
    model = onnx_model(f"(float[{shape}] x) => (float[] y) {{ {body} }}", opset, **initializers)
    return pytest.param(model, id=f"{call}-{opset}")


CASES = [
    case("Conv(x, w, b)", w=(5, 4, 3, 3), b=(5,)),
    case("Conv<strides=[2,1], pads=[0,1,2,3], dilations=[1,2]>(x, w)", w=(5, 4, 2, 3)),
    case("Conv<group=2>(x, w)", opset=7, w=(6, 2, 3, 1)),
    case("Conv<group=4, pads=[1,1,1,1]>(x, w)", w=(8, 1, 3, 3)),
    case('Conv<auto_pad="SAME_UPPER", strides=[2,2]>(x, w)', w=(3, 4, 2, 3)),
    case('Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, w)', w=(3, 4, 2, 3)),
    case("Conv<pads=[2,1]>(x, w)", "2,3,9", w=(4, 3, 4)),
    case("Conv<strides=[1,2,1]>(x, w)", "1,2,4,5,3", w=(3, 2, 2, 2, 3)),
    case("MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)"),
    case("MaxPool<kernel_shape=[2,3], strides=[2,2], ceil_mode=1>(x)"),
    case("MaxPool<kernel_shape=[2,2], dilations=[2,3]>(x)"),
    case("AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)"),
    case("AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)"),
    case('AveragePool<kernel_shape=[2,2], auto_pad="SAME_LOWER">(x)'),
    case(
        "AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1, "
        "count_include_pad=1>(x)",
        opset=19,
    ),
    case("GlobalAveragePool(x)"),
    case("GlobalMaxPool(x)", "2,3,5"),
    case("BatchNormalization<epsilon=0.01>(x, s, b, m, v)", **NORM),
    case("BatchNormalization<spatial=1>(x, s, b, m, v)", opset=7, **NORM),
    case("BatchNormalization(x, s, b, m, v)", "3,4", **NORM),
    case("Gemm<alpha=0.5, beta=2.0, transA=1, transB=1>(x, w, c)", "3,4", w=(5, 3), c=(4, 1)),
    case("Gemm(x, w)", "3,4", w=(4, 5)),
    case("MatMul(x, w)", w=(4, 6, 3)),
    case("MatMul(x, w)", w=(6,)),
    case("MatMul(w, x)", w=(7,)),
    case("Concat<axis=-2>(x, c, x)", c=(2, 4, 1, 6)),
    case("a, y = Split<axis=1>(x)"),
    case("a, y = Split<axis=2, split=[2,5]>(x)", opset=11),
    case("a, y = Split<axis=2>(x, s)", s=[3, 4]),
    case("a, y = Split<axis=2, num_outputs=2>(x)", opset=18),
    case("Slice<starts=[1,-3], ends=[99,-1], axes=[1,3]>(x)", opset=9),
    case("Slice(x, s, e, a, t)", s=[-1, 1], e=[-99, 2**63 - 1], a=[2, -1], t=[-2, 3]),
    case("Slice(x, s, e)", s=[1], e=[1]),
    case("Reshape(x, s)", s=[0, -1, 3]),
    case("Flatten<axis=2>(x)"),
    case("Squeeze(x)", "1,3,1,2"),
    case("Squeeze<axes=[-2]>(x)", "1,3,1,2", opset=11),
    case("Unsqueeze(x, a)", a=[-1, 0]),
    case("Transpose(x)"),
    case("t = Transpose<perm=[0,2,3,1]>(x) y = Reshape(t, s)", s=[2, -1]),
    case("Expand(x, s)", "3,1", s=[2, 1, 4]),
    case("Pad<pads=[0,0,1,2,0,0,3,0], value=1.5>(x)", opset=7),
    case('Pad<mode="reflect">(x, p)', p=[0, 0, 2, 1, 0, 0, 1, 3]),
    case('Pad<mode="edge">(x, p)', p=[0, 0, 2, 1, 0, 0, 1, 3]),
    case("Pad(x, p)", p=[0, 0, -2, 1, 0, 0, 1, -3]),
    case("Softmax(x)", opset=11),
    case("Softmax(x)"),
    case("LogSoftmax<axis=1>(x)"),
    case("Clip<min=-0.5, max=0.25>(x)", opset=10),
    case('Clip(x, "", h)', h=np.float32(0.5)),
    case("PRelu(x, s)", s=(4, 1, 1)),
    case("Dropout(x)"),
    case("Sum(x, c, x)", c=(6,)),
    case("ReduceMean(x, a)", opset=18, a=[-1, 1]),
    *(case(f"{op}(x, c)", c=(4, 1, 6)) for op in ("Add", "Sub", "Mul", "Div", "Max", "Min")),
    *(case(f"{op}(x)") for op in ACTIVATIONS + FUNCTIONS),
    *(case(f"Reduce{kind}<axes=[1,-1], keepdims=0>(x)", opset=11) for kind in REDUCTIONS),
]


@pytest.mark.parametrize("model", CASES)
def test_the_reference_matches_onnxruntime(model):
    session = Session(model, ["cpu"])
    feeds = random_feeds(session)
    assert_close(session.run(feeds), onnxruntime_outputs(model, feeds), 1e-5)
