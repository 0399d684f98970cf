"""Reductions and normalisations."""

import math

from gpurt.frontends.tflite.fixed_point import (
    inverse_sqrt,
    rescale_by,
    split_factor,
    store,
    summable,
)
from gpurt.frontends.tflite.operator import TfliteNode, operator, quantized_operator
from gpurt.frontends.tflite.operators.quantized_arithmetic import steps_of
from gpurt.ir.codecs import NHWC
from gpurt.ir.dims import bound, dims_in
from gpurt.ir.graph import Operand
from gpurt.ir.types import INT32, UINT8
from gpurt.ops import rearrange
from gpurt.ops.builder import Builder
from gpurt.ops.checks import normalize_axis, require
from gpurt.ops.norm import Norm
from gpurt.ops.ordering import arg_reduce
from gpurt.ops.pool import Pool
from gpurt.ops.quantized import plus
from gpurt.ops.reduce import ReduceKind
from gpurt.ops.window import Window

_KINDS: dict[str, ReduceKind] = {
    "MEAN": "mean",
    "SUM": "sum",
    "REDUCE_PROD": "prod",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "REDUCE_ANY": "max",
    "REDUCE_ALL": "min",
}


def _axes(b: Builder, node: TfliteNode) -> list[int]:
    return sorted({normalize_axis(axis, node[0].rank) for axis in node.integers(b, 1)})


def _squeezed(b: Builder, node: TfliteNode, y: Operand, axes: list[int]) -> Operand:
    kept = node.option("keep_dims", False)
    return b.reshape(y, [size for axis, size in enumerate(y.shape) if kept or axis not in axes])


@operator(*_KINDS)
@quantized_operator("REDUCE_MAX", "REDUCE_MIN")
def reduce(b: Builder, node: TfliteNode) -> Operand:
    axes, sizes = _axes(b, node), node[0].sizes
    if node.type == "REDUCE_PROD" and sizes and len(axes) == node[0].rank:
        # How converters flatten a shape. The product stays a size, which no kernel computes.
        product = b.sizes(math.prod(sizes), node[0].dtype)
        return _squeezed(b, node, b.reshape(product, (1,) * len(axes)), axes)
    y = b.cast(b.reduce(_KINDS[node.type], node[0], axes), node[0].dtype)
    return _squeezed(b, node, y, axes)


@quantized_operator("MEAN", "SUM")
def quantized_mean(b: Builder, node: TfliteNode) -> Operand:
    x, axes, source, target = node[0], _axes(b, node), node.scheme(), node.output_scheme
    count = math.prod(x.shape[axis] for axis in axes)
    require(0 < count < 2**23, f"cannot sum {count} quantised values")
    sums = b.reduce("sum", summable(b, x), axes)
    offset = -source.zero_point * count
    sums = b.call("add", sums, offset) if dims_in(offset) else plus(b, sums, offset)
    mantissa, exponent = map(int, split_factor(source.scale / target.scale))
    given = mantissa, exponent, count if node.type == "MEAN" else 1
    if dims_in(given):
        table = b.tabulated(INT32, (3,), _divided, *given)
        factor, left, right = rearrange.split(b, table, 0, (1, 1, 1))
        product = b.call("fixed_mul", b.call("shift_left", sums, left), factor)
        steps = b.call("rounding_shift", product, right)
    else:
        mantissa, up, down = _divided(*given)
        steps = rescale_by(b, sums, mantissa, up - down)
    return _squeezed(b, node, store(b, steps, target), axes)


def _divided(mantissa: int, exponent: int, count: int) -> tuple[int, int, int]:
    """The factor over `count`: its mantissa, a left shift and a right shift."""
    bits = min(count.bit_length() - 1, 31 + exponent)
    return (mantissa << bits) // count, max(exponent - bits, 0), max(bits - exponent, 0)


@operator("ARG_MAX", "ARG_MIN", data_input=None)
def arg_extreme(b: Builder, node: TfliteNode) -> Operand:
    (axis,) = node.integers(b, 1, 1)
    y = arg_reduce(b, "max" if node.type == "ARG_MAX" else "min", node[0], axis)
    return b.cast(y, node.index_dtype("output_type"))


@operator("L2_NORMALIZATION")
def l2_normalization(b: Builder, node: TfliteNode) -> Operand:
    x = node[0]
    length = b.call("sqrt", b.reduce("sum", b.call("mul", x, x), (-1,)))
    return node.activated(b, b.call("div", x, b.call("max", length, 1e-6)))


@quantized_operator("L2_NORMALIZATION", bits=[8])
def quantized_l2_normalization(b: Builder, node: TfliteNode) -> Operand:
    x, target = steps_of(b, node), node.output_scheme
    require(x.rank and x.shape[-1] <= 2**13, f"cannot normalise {x!r} in 32 bits")
    mantissa, shift = inverse_sqrt(b, b.reduce("sum", b.call("mul", x, x), (-1,)))
    if target.dtype == UINT8:
        x = b.call("mul", x, 128)
    else:  # the same factor of 128, which its int8 kernel puts into the shift
        x = b.call("shift_left", x, b.call("max", b.call("sub", 7, shift), 0))
        shift = b.call("max", b.call("sub", shift, 7), 0)
    steps = b.call("rounding_shift", b.call("fixed_mul", x, mantissa), shift)
    return store(b, steps, target, node.clamp)


@operator("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(b: Builder, node: TfliteNode) -> Operand:
    x = node.ranked(0, 4)
    radius = min(node.option("radius"), bound(x.shape[-1]))
    lines = b.reshape(b.call("mul", x, x), (-1, x.shape[-1], 1))
    window = Window.over(x.shape[-1:], (2 * radius + 1,), padding="same")
    sums = b.reshape(b.pool(Pool("sum", window), lines, NHWC), x.shape)
    base = b.call("add", b.call("mul", sums, node.option("alpha")), node.option("bias"))
    return b.call("mul", x, b.call("pow", base, -node.option("beta")))


@operator("INSTANCE_NORM")
def instance_norm(b: Builder, node: TfliteNode) -> Operand:
    """Circle's. With three axes, the channels come second."""
    x, gain, bias = node.ranked(0, 3, 4), node[1], node[2]
    axes, shape = ((1, 2), (-1,)) if x.rank == 4 else ((2,), (-1, 1))
    y = b.call("mul", b.apply(Norm(axes, node.option("epsilon")), x), b.reshape(gain, shape))
    return node.activated(b, b.call("add", y, b.reshape(bias, shape)))


@operator("RMS_NORM")
def rms_norm(b: Builder, node: TfliteNode) -> Operand:
    """Circle's."""
    op = Norm((node[0].rank - 1,), node.option("epsilon"), centred=False)
    return b.call("mul", b.apply(op, node[0]), node[1])
