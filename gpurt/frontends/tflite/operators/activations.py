"""Activations and softmax."""

import math

import numpy as np

from gpurt.frontends.tflite import tables
from gpurt.frontends.tflite.fixed_point import (
    Clamp,
    inverse_sqrt,
    rescale,
    rescale_by,
    split_factor,
    store,
)
from gpurt.frontends.tflite.operator import TfliteNode, operator, quantized_operator
from gpurt.frontends.tflite.operators.quantized_arithmetic import output_factor, steps_of
from gpurt.frontends.tflite.tables import in_float32
from gpurt.ir.graph import Operand
from gpurt.ops import activations
from gpurt.ops.builder import Builder
from gpurt.ops.fixed_softmax import FixedSoftmax
from gpurt.ops.quantized import all_codes, centered, look_up
from gpurt.ops.reduce import Softmax

_RELUS: dict[str, Clamp] = {
    "RELU": (0, None),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
    "RELU_0_TO_1": (0, 1),
}
_TABULATED: dict[str, tables.Function] = {
    "LOGISTIC": lambda x: 1 / (1 + in_float32(np.exp)(-x)),
    "TANH": in_float32(np.tanh),
    "ELU": lambda x: np.where(x < 0, in_float32(np.expm1)(x), x),
    "EXP": in_float32(np.exp),
    "LOG": in_float32(np.log),
}
_erfc = in_float32(np.vectorize(math.erfc))


@operator(*_RELUS)
def relu(b: Builder, node: TfliteNode) -> Operand:
    return b.clip(node[0], *_RELUS[node.type])


@operator("LOGISTIC", "TANH")
def squashing(b: Builder, node: TfliteNode) -> Operand:
    return b.call("tanh" if node.type == "TANH" else "sigmoid", node[0])


@operator("ELU", "HARD_SWISH")
def named(b: Builder, node: TfliteNode) -> Operand:
    return activations.ACTIVATIONS[node.type.lower()](b, node[0])


@operator("GELU")
def gelu(b: Builder, node: TfliteNode) -> Operand:
    approximate = node.option("approximate", False)
    return (activations.gelu_tanh if approximate else activations.gelu)(b, node[0])


@operator("LEAKY_RELU", "PRELU")
def leaky_relu(b: Builder, node: TfliteNode) -> Operand:
    slope = node[1] if node.type == "PRELU" else node.option("alpha", 0.0)
    return activations.leaky_relu(b, node[0], slope)


@operator("SOFTMAX", "LOG_SOFTMAX")
def softmax(b: Builder, node: TfliteNode) -> Operand:
    x, log = node[0], node.type == "LOG_SOFTMAX"
    beta = 1 if log else node.option("beta")
    return b.apply(Softmax(x.rank - 1, log), x if beta == 1 else b.call("mul", x, beta))


@quantized_operator(*_RELUS)
def quantized_relu(b: Builder, node: TfliteNode) -> Operand:
    steps = rescale(b, steps_of(b, node), output_factor(node))
    return store(b, steps, node.output_scheme, _RELUS[node.type])


@quantized_operator("ABS")
def quantized_abs(b: Builder, node: TfliteNode) -> Operand:
    steps = rescale(b, b.call("abs", steps_of(b, node)), output_factor(node))
    return store(b, steps, node.output_scheme)


@quantized_operator("LEAKY_RELU", "PRELU")
def quantized_leaky_relu(b: Builder, node: TfliteNode) -> Operand:
    x = steps_of(b, node)
    if node.type == "PRELU":
        sloped, slope = b.call("mul", x, steps_of(b, node, 1)), node.scheme(1).scale
    else:
        sloped, slope = x, node.option("alpha", 0.0)
    below, above = (
        rescale(b, sloped, output_factor(node, slope)),
        rescale(b, x, output_factor(node)),
    )
    return store(b, b.call("where", b.call("less", x, 0), below, above), node.output_scheme)


def _gelu(x: np.ndarray) -> np.ndarray:
    return np.asarray(0.5 * x * _erfc(x * -math.sqrt(0.5)))


def _gelu_tanh(x: np.ndarray) -> np.ndarray:
    inner = math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)
    return np.asarray(0.5 * x * (1 + _TABULATED["TANH"](inner)))


@quantized_operator(*_TABULATED, "GELU", "HARD_SWISH", "SQRT")
def tabulated(b: Builder, node: TfliteNode) -> Operand:
    if node.type == "HARD_SWISH":
        table = tables.hard_swish_table(node.scheme(), node.output_scheme)
    elif node.type == "SQRT":
        table = tables.sqrt_table(node.scheme(), node.output_scheme)
    else:
        gelu = _gelu_tanh if node.option("approximate", False) else _gelu
        table = tables.float_table(
            _TABULATED.get(node.type, gelu), node.scheme(), node.output_scheme
        )
    return look_up(b, b.constant(table), node[0])


@quantized_operator("RSQRT")
def quantized_rsqrt(b: Builder, node: TfliteNode) -> Operand:
    source, target = node.scheme(), node.output_scheme
    x = b.call("max", centered(b, b.constant(all_codes(source.dtype)), source.zero_point), 0)
    mantissa, shift = inverse_sqrt(b, x)
    roots = b.call("fixed_mul", b.call("shift_right", 1 << 20, shift), mantissa)
    with np.errstate(all="ignore"):
        unit = np.sqrt(np.float32(source.scale)) * target.scale
        factor, exponent = split_factor(1 / np.float64(unit))
    steps = rescale_by(b, roots, factor, max(exponent - 20, -31))
    return look_up(b, store(b, b.call("where", b.call("equal", x, 0), 512, steps), target), node[0])


@quantized_operator("SOFTMAX")
def quantized_softmax(b: Builder, node: TfliteNode) -> Operand:
    target = node.output_scheme
    powers = b.constant(tables.softmax_table(node.option("beta") * node.scheme().scale))
    steps = b.apply(FixedSoftmax(8 * target.dtype.itemsize), node[0], powers)
    return store(b, steps, target._replace(zero_point=target.bounds[0]))
