"""Activations, spelled in the scalar functions. Fusion makes each of them one kernel, or none."""

import math
from collections.abc import Callable

from gpurt.ir.graph import Operand
from gpurt.ops.builder import Builder, Value


def relu(b: Builder, x: Operand) -> Operand:
    return b.call("max", x, 0)


def relu6(b: Builder, x: Operand) -> Operand:
    return b.clip(x, 0, 6)


def leaky_relu(b: Builder, x: Operand, slope: Value) -> Operand:
    return b.call("where", b.call("less", x, 0), b.call("mul", x, slope), x)


def elu(b: Builder, x: Operand, alpha: float = 1.0) -> Operand:
    return b.call("where", b.call("less", x, 0), b.call("mul", b.call("expm1", x), alpha), x)


def selu(b: Builder, x: Operand, alpha: float, gamma: float) -> Operand:
    return b.call("mul", elu(b, x, alpha), gamma)


def celu(b: Builder, x: Operand, alpha: float) -> Operand:
    negative = b.call("mul", b.call("expm1", b.call("div", x, alpha)), alpha)
    return b.call("add", b.call("max", x, 0), b.call("min", negative, 0))


def thresholded_relu(b: Builder, x: Operand, threshold: float) -> Operand:
    return b.call("where", b.call("less", threshold, x), x, 0)


def hard_sigmoid(b: Builder, x: Operand, slope: float = 1 / 6, offset: float = 0.5) -> Operand:
    return b.clip(b.call("add", b.call("mul", x, slope), offset), 0, 1)


def hard_swish(b: Builder, x: Operand) -> Operand:
    return b.call("mul", x, hard_sigmoid(b, x))


def swish(b: Builder, x: Operand, alpha: float = 1.0) -> Operand:
    return b.call("mul", x, b.call("sigmoid", x if alpha == 1 else b.call("mul", x, alpha)))


def mish(b: Builder, x: Operand) -> Operand:
    return b.call("mul", x, b.call("tanh", b.call("softplus", x)))


def softsign(b: Builder, x: Operand) -> Operand:
    return b.call("div", x, b.call("add", b.call("abs", x), 1))


def gelu(b: Builder, x: Operand) -> Operand:
    gate = b.call("erf", b.call("mul", x, math.sqrt(0.5)))
    return b.call("mul", b.call("mul", x, 0.5), b.call("add", gate, 1))


def gelu_tanh(b: Builder, x: Operand) -> Operand:
    # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative x.
    scale = 2 * math.sqrt(2 / math.pi)
    slope = b.call("add", b.call("mul", b.call("mul", x, x), 0.044715 * scale), scale)
    return b.call("mul", x, b.call("sigmoid", b.call("mul", x, slope)))


ACTIVATIONS: dict[str, Callable[[Builder, Operand], Operand]] = {
    function.__name__: function
    for function in (relu, relu6, elu, hard_sigmoid, hard_swish, swish, mish, softsign, gelu)
}
