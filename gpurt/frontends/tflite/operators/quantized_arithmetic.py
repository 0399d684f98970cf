"""Elementwise operators on two quantised tensors."""

from gpurt.frontends.tflite.fixed_point import rescale, split_factor, store
from gpurt.frontends.tflite.operator import TfliteNode, quantized_operator
from gpurt.frontends.tflite.operators.arithmetic import COMPARISONS, compare
from gpurt.ir.graph import Operand
from gpurt.ops.builder import Builder
from gpurt.ops.quantized import centered


def steps_of(b: Builder, node: TfliteNode, position: int = 0) -> Operand:
    """An input as int32 steps of its scale."""
    return centered(b, node[position], node.scheme(position).zero_point)


def output_factor(node: TfliteNode, other: float = 1) -> float:
    """The first input's scale, times `other`, over the output's."""
    return node.scheme().scale * other / node.output_scheme.scale


def _aligned(b: Builder, node: TfliteNode, unit: float, extra_bits: int) -> list[Operand]:
    """Both inputs, in steps of unit / 2^extra_bits."""
    return [
        rescale(
            b, b.call("mul", steps_of(b, node, i), 1 << extra_bits), node.scheme(i).scale / unit
        )
        for i in range(2)
    ]


def _common_unit(node: TfliteNode) -> float:
    return 2 * max(node.scheme(0).scale, node.scheme(1).scale)


@quantized_operator("ADD", "SUB")
def add(b: Builder, node: TfliteNode) -> Operand:
    unit, target = _common_unit(node), node.output_scheme
    total = b.call(node.type.lower(), *_aligned(b, node, unit, 20))
    return store(b, rescale(b, total, unit / (2**20 * target.scale)), target, node.clamp)


@quantized_operator("SQUARED_DIFFERENCE")
def squared_difference(b: Builder, node: TfliteNode) -> Operand:
    unit, target = _common_unit(node), node.output_scheme
    difference = b.call("sub", *_aligned(b, node, unit, 7))
    square = b.call("mul", difference, difference)
    return store(b, rescale(b, square, unit * unit / (2**14 * target.scale)), target)


@quantized_operator("MUL")
def mul(b: Builder, node: TfliteNode) -> Operand:
    product = b.call("mul", steps_of(b, node, 0), steps_of(b, node, 1))
    steps = rescale(b, product, output_factor(node, node.scheme(1).scale))
    return store(b, steps, node.output_scheme, node.clamp)


@quantized_operator("DIV")
def div(b: Builder, node: TfliteNode) -> Operand:
    """Both sides are shifted to fill 31 bits. A divisor of zero gives zero."""
    divisor = steps_of(b, node, 1)
    x = b.call("mul", steps_of(b, node), b.call("sign", divisor))
    divisor = b.call("max", b.call("abs", divisor), 1)
    x_room, divisor_room = (
        b.call("sub", b.call("leading_zeros", size), 1)
        for size in (b.call("max", x, b.call("sub", -1, x)), divisor)
    )
    inverse = b.call("fixed_reciprocal", b.call("shift_left", divisor, divisor_room))
    quotient = b.call("fixed_mul", b.call("shift_left", x, x_room), inverse)
    factor = node.scheme(0).scale / (node.scheme(1).scale * node.output_scheme.scale)
    mantissa, exponent = map(int, split_factor(factor))
    shift = b.call("add", b.call("sub", x_room, divisor_room), 30 - exponent)
    steps = b.call("rounding_shift", b.call("fixed_mul", quotient, mantissa), b.clip(shift, 0, 31))
    steps = b.call("where", b.call("less", shift, 32), steps, 0)
    return store(b, steps, node.output_scheme, node.clamp)


@quantized_operator(*COMPARISONS)
def comparison(b: Builder, node: TfliteNode) -> Operand:
    return compare(b, node.type, *_aligned(b, node, 1, 8))
