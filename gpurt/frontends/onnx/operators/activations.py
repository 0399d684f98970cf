"""Activations."""

from gpurt.errors import UnsupportedError
from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.ir.graph import Operand
from gpurt.ir.types import BOOL, is_float
from gpurt.ops import activations, integers
from gpurt.ops.builder import Builder

_PLAIN = {
    "Relu": activations.relu,
    "HardSwish": activations.hard_swish,
    "Mish": activations.mish,
    "Softsign": activations.softsign,
}


@operator(*_PLAIN)
def plain(b: Builder, node: OnnxNode) -> Operand:
    return _PLAIN[node.op_type](b, node[0])


@operator("LeakyRelu")
def leaky_relu(b: Builder, node: OnnxNode) -> Operand:
    return activations.leaky_relu(b, node[0], node.attribute("alpha", 0.01))


@operator("PRelu")
def prelu(b: Builder, node: OnnxNode) -> Operand:
    return activations.leaky_relu(b, node[0], node[1])


@operator("Elu")
def elu(b: Builder, node: OnnxNode) -> Operand:
    return activations.elu(b, node[0], node.attribute("alpha", 1.0))


@operator("Selu")
def selu(b: Builder, node: OnnxNode) -> Operand:
    alpha = node.attribute("alpha", 1.67326319217681884765625)
    return activations.selu(b, node[0], alpha, node.attribute("gamma", 1.05070102214813232421875))


@operator("Celu")
def celu(b: Builder, node: OnnxNode) -> Operand:
    return activations.celu(b, node[0], node.attribute("alpha", 1.0))


@operator("ThresholdedRelu")
def thresholded_relu(b: Builder, node: OnnxNode) -> Operand:
    return activations.thresholded_relu(b, node[0], node.attribute("alpha", 1.0))


@operator("Shrink")
def shrink(b: Builder, node: OnnxNode) -> Operand:
    """ONNX's definition casts both numbers to the input's type, which spoils them for integers."""
    x, bias, limit = node[0], node.attribute("bias", 0.0), node.attribute("lambd", 0.5)
    if is_float(x.dtype):
        below, above = b.call("less", x, -limit), b.call("less", limit, x)
        raised, lowered = b.call("add", x, bias), b.call("sub", x, bias)
    else:
        below, above = integers.is_below(b, x, -limit), integers.is_above(b, x, limit)
        raised, lowered = (integers.shifted(b, x, offset) for offset in (bias, -bias))
    return b.call("where", below, raised, b.call("where", above, lowered, 0))


@operator("HardSigmoid")
def hard_sigmoid(b: Builder, node: OnnxNode) -> Operand:
    slope, offset = node.attribute("alpha", 0.2), node.attribute("beta", 0.5)
    return activations.hard_sigmoid(b, node[0], slope, offset)


@operator("Swish")
def swish(b: Builder, node: OnnxNode) -> Operand:
    return activations.swish(b, node[0], node.attribute("alpha", 1.0))


@operator("Gelu")
def gelu(b: Builder, node: OnnxNode) -> Operand:
    exact = node.attribute("approximate", "none") == "none"
    return activations.gelu(b, node[0]) if exact else activations.gelu_tanh(b, node[0])


@operator("Dropout")
def dropout(b: Builder, node: OnnxNode) -> list[Operand]:
    node.ignore("ratio", "seed")
    x, ratio, training = node[0], node.optional(1), node.optional(2)
    if training is not None and b.value_of(training) and (ratio is None or b.value_of(ratio)):
        raise UnsupportedError("training mode is not supported; export the model for inference")
    return [x, b.full(x.shape, 1, BOOL if node.opset >= 10 else x.dtype)]
