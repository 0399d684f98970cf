"""Activations and products that onnxruntime's optimiser has fused. Fusion joins them again."""

import functools
from collections.abc import Callable

from gpurt.errors import UnsupportedError
from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.frontends.onnx.operators.conv import conv
from gpurt.frontends.onnx.operators.matmul import gemm
from gpurt.frontends.onnx.operators.norm import MICROSOFT
from gpurt.ir.graph import Operand
from gpurt.ops import activations
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require


def _scaled(function: str, b: Builder, x: Operand, alpha: float, beta: float) -> Operand:
    return b.call("mul", b.call(function, b.call("mul", x, beta)), alpha)


# Each with the number of its parameters.
_ACTIVATIONS: dict[str, tuple[Callable[..., Operand], int]] = {
    "": (lambda b, x: x, 0),
    "Relu": (activations.relu, 0),
    "Sigmoid": (lambda b, x: b.call("sigmoid", x), 0),
    "Tanh": (lambda b, x: b.call("tanh", x), 0),
    "HardSwish": (activations.hard_swish, 0),
    "Softplus": (lambda b, x: b.call("softplus", x), 0),
    "Softsign": (activations.softsign, 0),
    "LeakyRelu": (activations.leaky_relu, 1),
    "Elu": (activations.elu, 1),
    "Celu": (activations.celu, 1),
    "ThresholdedRelu": (activations.thresholded_relu, 1),
    "Selu": (activations.selu, 2),
    "ScaledTanh": (functools.partial(_scaled, "tanh"), 2),
    "ParametricSoftplus": (functools.partial(_scaled, "softplus"), 2),
    "HardSigmoid": (activations.hard_sigmoid, 2),
    "Clip": (Builder.clip, 2),
}


def _activated(b: Builder, node: OnnxNode, x: Operand, parameters: list[float | None]) -> Operand:
    name = node.attribute("activation", "")
    if name not in _ACTIVATIONS:
        raise UnsupportedError(f"the activation {name!r} is not supported")
    function, count = _ACTIVATIONS[name]
    given = [value for value in parameters[:count] if value is not None]
    require(len(given) == count, f"{name} needs {count} parameter(s)")
    return function(b, x, *given)


@operator("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def gelu(b: Builder, node: OnnxNode) -> Operand:
    x = node[0] if node.optional(1) is None else b.call("add", node[0], node[1])
    return (activations.gelu_tanh if node.op_type == "FastGelu" else activations.gelu)(b, x)


@operator("QuickGelu", domain=MICROSOFT)
def quick_gelu(b: Builder, node: OnnxNode) -> Operand:
    return activations.swish(b, node[0], node.attribute("alpha", 1.702))


@operator("FusedConv", domain=MICROSOFT)
def fused_conv(b: Builder, node: OnnxNode) -> Operand:
    y = conv(b, node)
    assert isinstance(y, Operand)
    y = y if node.optional(3) is None else b.call("add", y, node[3])
    return _activated(b, node, y, node.attribute("activation_params", []))


@operator("FusedGemm", domain=MICROSOFT)
def fused_gemm(b: Builder, node: OnnxNode) -> Operand:
    y = gemm(b, node)
    assert isinstance(y, Operand)
    alpha, beta, gamma = (
        node.attribute(f"activation_{x}", None) for x in ("alpha", "beta", "gamma")
    )
    return _activated(
        b, node, y, [alpha, gamma if node.attribute("activation", "") == "Selu" else beta]
    )


@operator("FusedMatMul", domain=MICROSOFT)
def fused_matmul(b: Builder, node: OnnxNode) -> Operand:
    def arranged(x: Operand, side: str) -> Operand:
        axes = list(range(x.rank))
        if node.attribute(f"transBatch{side}", 0) and x.rank > 2:
            axes.insert(-1, axes.pop(0))
        if node.attribute(f"trans{side}", 0):
            axes[-2:] = axes[-2:][::-1]
        return b.transpose(x, axes)

    y, alpha = b.matmul(arranged(node[0], "A"), arranged(node[1], "B")), node.attribute("alpha", 1)
    return y if alpha == 1 else b.call("mul", y, alpha)
