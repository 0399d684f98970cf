"""Activations and softmax."""

import math

import numpy as np

from gpurt.frontends.tflite import int16_tables, tables
from gpurt.frontends.tflite.fixed_point import (
    Clamp,
    halved,
    inverse_sqrt,
    rescale,
    rescale_by,
    split_factor,
    store,
)
from gpurt.frontends.tflite.operator import TfliteNode, operator, quantized_operator
from gpurt.frontends.tflite.operators.quantized_arithmetic import output_factor, steps_of
from gpurt.frontends.tflite.tables import c_function
from gpurt.ir.graph import Operand
from gpurt.ir.types import INT16, INT32
from gpurt.ops import activations
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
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
    "LOGISTIC": lambda x: 1 / (1 + c_function("expf")(-x)),
    "TANH": c_function("tanhf"),
    "ELU": lambda x: np.where(x < 0, c_function("expm1f")(x), x),
    "EXP": c_function("expf"),
    "LOG": c_function("logf"),
}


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
    return np.asarray(0.5 * x * c_function("erfcf")(x * -math.sqrt(0.5)))


def _gelu_tanh(x: np.ndarray) -> np.ndarray:
    inner = math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)
    return np.asarray(0.5 * x * (1 + _TABULATED["TANH"](inner)))


def _function(node: TfliteNode) -> tables.Function:
    return _TABULATED.get(node.type, _gelu_tanh if node.option("approximate", False) else _gelu)


@quantized_operator(*_TABULATED, "GELU", "HARD_SWISH", bits=[8])
@quantized_operator("SQRT")
def tabulated(b: Builder, node: TfliteNode) -> Operand:
    if node.type == "HARD_SWISH":
        table = tables.hard_swish_table(node.scheme(), node.output_scheme)
    elif node.type == "SQRT":
        table = tables.sqrt_table(node.scheme(), node.output_scheme)
    else:
        table = tables.float_table(_function(node), node.scheme(), node.output_scheme)
    return look_up(b, b.constant(table), node[0])


@quantized_operator("LOGISTIC", "TANH", bits=[16])
def int16_squashing(b: Builder, node: TfliteNode) -> Operand:
    table = int16_tables.squashing_table(node.type == "TANH", node.scheme(), node.output_scheme)
    return look_up(b, b.constant(table), node[0])


@quantized_operator("EXP", "GELU", "LOG", "RSQRT", bits=[16])
def int16_interpolated(b: Builder, node: TfliteNode) -> Operand:
    target = node.output_scheme
    low, high = ((bound - target.zero_point) * target.scale for bound in target.bounds)
    with_a_pole: dict[str, tables.Function] = {
        "LOG": lambda x: np.where(x > 0, _TABULATED["LOG"](x), low),
        "RSQRT": lambda x: np.where(x > 0, 1 / np.sqrt(x), high),
    }
    function = with_a_pole.get(node.type, _function(node))
    table = int16_tables.interpolated_table(function, node.scheme(), target)
    return look_up(b, b.constant(table), node[0])


@quantized_operator("RSQRT", bits=[8])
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


@quantized_operator("SOFTMAX", bits=[8])
def quantized_softmax(b: Builder, node: TfliteNode) -> Operand:
    target = node.output_scheme
    powers = b.constant(tables.softmax_table(node.option("beta") * node.scheme().scale))
    steps = b.apply(FixedSoftmax(8 * target.dtype.itemsize), node[0], powers)
    return store(b, steps, target._replace(zero_point=target.bounds[0]))


@quantized_operator("SOFTMAX", bits=[16])
def int16_softmax(b: Builder, node: TfliteNode) -> Operand:
    """Tables give each exponential, and the reciprocal of the leading 17 bits of their sum."""

    def looked_up(table: np.ndarray, code: Operand) -> Operand:
        return b.cast(look_up(b, b.constant(table), b.clip(code, -(2**15), 2**15 - 1)), INT32)

    exponentials, reciprocals = int16_tables.softmax_tables()
    x = b.call("sub", b.cast(node[0], INT32), b.cast(b.reduce("max", node[0], (-1,)), INT32))
    factor = float(np.float32(node.scheme().scale) * node.option("beta")) / (10 / 65535)
    require(factor >= 0, "its beta is negative")
    x = b.call("max", x, -math.ceil(2**16 / max(factor, 1)))  # lower ones could overflow
    powers = looked_up(exponentials, b.call("add", rescale(b, x, factor), 2**15 - 1))
    total = b.reduce("sum", powers, (-1,))
    zeros = b.call("leading_zeros", total)
    leading = b.call("shift_right", b.call("shift_left", total, b.call("sub", zeros, 1)), 13)
    inverse = looked_up(reciprocals, b.call("sub", halved(b, leading), 3 << 15))
    halves = b.call("shift_right", b.call("mul", powers, inverse), b.call("sub", 30, zeros))
    return b.cast(b.clip(halved(b, halves), 0, 2**15 - 1), INT16)
