"""Elementwise operators on two quantised tensors."""

from gpurt.frontends.tflite.fixed_point import exact_log2, rescale, split_factor, store
from gpurt.frontends.tflite.operator import TfliteNode, quantized_operator
from gpurt.frontends.tflite.operators.arithmetic import COMPARISONS, compare
from gpurt.ir.graph import Operand
from gpurt.ir.types import INT16
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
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


def _shifts_to_output(node: TfliteNode) -> list[int] | None:
    """The inputs' right shifts, where int16 with scales that are powers of two only shifts."""
    if node[0].dtype != INT16 or not node.option("pot_scale_int16", False):
        return None
    left, right, target = (
        exact_log2(scheme.scale) for scheme in (node.scheme(0), node.scheme(1), node.output_scheme)
    )
    if left is None or right is None or target is None:
        return None
    shifts = [min(target - power, 31) for power in (left, right)]
    require(
        min(shifts) == 0, "with pot_scale_int16, its coarser input must have the output's scale"
    )
    return shifts


@quantized_operator("ADD", "SUB")
def add(b: Builder, node: TfliteNode) -> Operand:
    unit, target, function = _common_unit(node), node.output_scheme, node.type.lower()
    if shifts := _shifts_to_output(node):
        terms = (b.call("rounding_shift", steps_of(b, node, i), n) for i, n in enumerate(shifts))
        return store(b, b.call(function, *terms), target, node.clamp)
    bits = 15 if node[0].dtype == INT16 else 20
    total = b.call(function, *_aligned(b, node, unit, bits))
    return store(b, rescale(b, total, unit / (2**bits * target.scale)), target, node.clamp)


@quantized_operator("SQUARED_DIFFERENCE", bits=[8])
def squared_difference(b: Builder, node: TfliteNode) -> Operand:
    unit, target = _common_unit(node), node.output_scheme
    difference = b.call("sub", *_aligned(b, node, unit, 7))
    square = b.call("mul", difference, difference)
    return store(b, rescale(b, square, unit * unit / (2**14 * target.scale)), target)


@quantized_operator("MUL")
def mul(b: Builder, node: TfliteNode) -> Operand:
    product = b.call("mul", steps_of(b, node, 0), steps_of(b, node, 1))
    factor = output_factor(node, node.scheme(1).scale)
    if node[0].dtype.itemsize > node.output_dtype.itemsize:  # the last step of an LSTM cell
        require(exact_log2(factor) == -23, "from int16 to 8 bits, it must only drop 23 bits")
        steps = b.call("rounding_shift", b.call("fixed_mul", product, 1 << 16), 8)
    else:
        steps = rescale(b, product, factor)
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
    if node[0].dtype == INT16 and node.type not in ("EQUAL", "NOT_EQUAL"):
        return compare(b, node.type, node[0], node[1])  # LiteRT orders the stored integers
    return compare(b, node.type, *_aligned(b, node, 1, 8))
