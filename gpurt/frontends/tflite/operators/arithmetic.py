"""Elementwise operators on floats and plain integers."""

import functools
import math

import numpy as np

from gpurt.errors import UnsupportedError
from gpurt.frontends.tflite.operator import TfliteNode, operator, quantized_operator
from gpurt.ir.graph import Operand
from gpurt.ir.types import BOOL, FLOAT32, INT32
from gpurt.ops.bits import BitCast
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require

_UNARY = "ABS CEIL COS EXP FLOOR LOG NEG ROUND SIGN SIN SQRT"
_BINARY = {
    **{name: name.lower() for name in ("ADD", "SUB", "MUL", "DIV", "POW")},
    "FLOOR_MOD": "mod",
    "LOGICAL_AND": "bit_and",
    "LOGICAL_OR": "bit_or",
    "BITWISE_XOR": "bit_xor",
}
# The function, and whether its arguments are swapped.
COMPARISONS = {
    "EQUAL": ("equal", False),
    "NOT_EQUAL": ("equal", False),
    "LESS": ("less", False),
    "LESS_EQUAL": ("less_equal", False),
    "GREATER": ("less", True),
    "GREATER_EQUAL": ("less_equal", True),
}


@operator(*_UNARY.split())
@quantized_operator("NEG", bits=[16])
def unary(b: Builder, node: TfliteNode) -> Operand:
    return b.call(node.type.lower(), node[0])


@operator(*_BINARY)
def binary(b: Builder, node: TfliteNode) -> Operand:
    function = node.float_function(_BINARY[node.type], node[0])
    return node.activated(b, b.call(function, node[0], node[1]))


@operator("MAXIMUM", "MINIMUM", data_input=None)
def extreme(b: Builder, node: TfliteNode) -> Operand:
    return b.call(node.type[:3].lower(), node[0], node[1])


@operator("ADD_N")
def add_n(b: Builder, node: TfliteNode) -> Operand:
    return functools.reduce(functools.partial(b.call, "add"), node.all)


@operator("RSQRT")
def rsqrt(b: Builder, node: TfliteNode) -> Operand:
    return b.call(node.float_function("div", node[0]), 1, b.call("sqrt", node[0]))


@operator("SQUARE", "SQUARED_DIFFERENCE")
def square(b: Builder, node: TfliteNode) -> Operand:
    x = node[0] if node.type == "SQUARE" else b.call("sub", node[0], node[1])
    return b.call(node.float_function("mul", x), x, x)


@operator("FLOOR_DIV")
def floor_div(b: Builder, node: TfliteNode) -> Operand:
    x, divisor = node[0], node[1]
    if x.dtype.kind == "f":
        return b.call("floor", b.call("div", x, divisor))
    return b.call("div", b.call("sub", x, b.call("mod", x, divisor)), divisor)


@operator("RIGHT_SHIFT")
def right_shift(b: Builder, node: TfliteNode) -> Operand:
    return b.call("shift_right", node[0], b.clip(node[1], 0, 8 * node[0].dtype.itemsize - 1))


def _sign_bit(b: Builder, x: Operand) -> Operand:
    return b.call("less", b.apply(BitCast(np.dtype(f"i{x.dtype.itemsize}")), x), 0)


@operator("ATAN2")
def atan2(b: Builder, node: TfliteNode) -> Operand:
    """As C's. Two zeros have the slope 0, and two infinities the slope 1."""
    rise, run = b.call("abs", node[0]), b.call("abs", node[1])
    alike = b.call("equal", rise, run)
    angle = b.call("atan", b.call("where", alike, b.call("sign", rise), b.call("div", rise, run)))
    angle = b.call("where", _sign_bit(b, node[1]), b.call("sub", math.pi, angle), angle)
    return b.call("where", _sign_bit(b, node[0]), b.call("neg", angle), angle)


def compare(b: Builder, op_type: str, left: Operand, right: Operand) -> Operand:
    function, swapped = COMPARISONS[op_type]
    y = b.call(function, *((right, left) if swapped else (left, right)))
    return b.call("bit_xor", y, True) if op_type == "NOT_EQUAL" else y


@operator(*COMPARISONS)
def comparison(b: Builder, node: TfliteNode) -> Operand:
    return compare(b, node.type, node[0], node[1])


@operator("LOGICAL_NOT")
def logical_not(b: Builder, node: TfliteNode) -> Operand:
    require(node[0].dtype == BOOL, f"expected bool, got {node[0]!r}")
    return b.call("bit_xor", node[0], True)


@operator("SELECT", "SELECT_V2", data_input=None)
def select(b: Builder, node: TfliteNode) -> Operand:
    condition = node[0]
    if node.type == "SELECT" and condition.rank == 1:  # it picks whole rows
        condition = b.reshape(condition, (condition.size, *(1,) * (node[1].rank - 1)))
    return b.call("where", condition, node[1], node[2])


@operator("CAST", data_input=None)
def cast(b: Builder, node: TfliteNode) -> Operand:
    return b.cast(node[0], node.output_dtype)


@operator("BITCAST", data_input=None)
def bit_cast(b: Builder, node: TfliteNode) -> Operand:
    if node[0].dtype.itemsize != node.output_dtype.itemsize:
        raise UnsupportedError("only types of the same size are supported")
    return b.apply(BitCast(node.output_dtype), node[0])


@operator("BUCKETIZE")
def bucketize(b: Builder, node: TfliteNode) -> Operand:
    x = b.cast(node[0], FLOAT32)
    boundaries = b.constant(node.option("boundaries"), FLOAT32)
    passed = b.call("less_equal", boundaries, b.reshape(x, (*x.shape, 1)))
    return b.reduce("sum", b.cast(passed, INT32), (-1,), keep_axes=False)
