"""Integer results that a float or a wrapping sum would get wrong.

Each is exact wherever it fits its type, and a fraction is cut off towards zero unless a function
says otherwise. Kernels have no float64, so wide values are carried as pairs of 64-bit integers.
"""

import decimal
import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from gpurt.errors import UnsupportedError
from gpurt.ir.graph import Operand
from gpurt.ir.types import BOOL, FLOAT32, INT64, UINT64, is_float
from gpurt.ops.checks import require
from gpurt.ops.functions import EXPONENT_BITS

if TYPE_CHECKING:
    from gpurt.ops.builder import Builder, Value


def widened(b: "Builder", x: Operand) -> Operand:
    return x if x.dtype == UINT64 else b.cast(x, INT64)


def split(b: "Builder", x: Operand, bits: int) -> tuple[Operand, Operand]:
    """The quotient and the remainder of a division by 2^bits that rounds downwards."""
    x = widened(b, x)
    return b.call("shift_right", x, bits), b.call("bit_and", x, (1 << bits) - 1)


def towards_zero(b: "Builder", floor: Operand, rest: Operand) -> Operand:
    """A value that lies above `floor` where `rest` is positive, without its fraction."""
    up = b.call("bit_and", b.call("less", floor, 0), b.call("less", 0, rest))
    return b.call("add", floor, b.cast(up, floor.dtype))


def floor_mean(
    b: "Builder", total: Callable[..., Operand], count: "Value", *terms: Operand
) -> tuple[Operand, Operand]:
    """total(*terms) / count in 64 bits, rounded downwards, and the remainder."""
    if terms[0].dtype.itemsize < 8:
        whole = total(*(b.cast(x, INT64) for x in terms))
        count = b.cast(count, INT64) if isinstance(count, Operand) else count
        return _divmod(b, whole, count)
    highs, lows = zip(*(split(b, x, 32) for x in terms), strict=True)
    carry, low = split(b, total(*lows), 32)
    count = b.cast(count, low.dtype) if isinstance(count, Operand) else count
    upper, rest = _divmod(b, b.call("add", total(*highs), carry), count)
    lower, rest = _divmod(b, b.call("add", b.call("shift_left", rest, 32), low), count)
    return b.call("add", b.call("shift_left", upper, 32), lower), rest


def _divmod(b: "Builder", x: Operand, divisor: "Value") -> tuple[Operand, Operand]:
    rest = b.call("mod", x, divisor)
    return b.call("div", b.call("sub", x, rest), divisor), rest


def mean(b: "Builder", x: Operand, axes: Sequence[int]) -> Operand:
    count = math.prod(x.shape[axis] for axis in axes)
    floor, rest = floor_mean(b, lambda terms: b.reduce("sum", terms, axes), count, x)
    return b.cast(towards_zero(b, floor, rest), x.dtype)


def l2_norm(b: "Builder", x: Operand, axes: Sequence[int]) -> Operand:
    size = b.cast(b.call("abs", widened(b, x)), UINT64)
    squares = b.call("mul_high", size, size), *split(b, b.call("mul", size, size), 32)
    high, middle, low = (b.reduce("sum", part, axes) for part in squares)
    carry = b.call("shift_right", b.call("add", middle, b.call("shift_right", low, 32)), 32)
    low = b.call("add", b.call("shift_left", middle, 32), low)
    return b.cast(b.call("wide_sqrt", b.call("add", high, carry), low), x.dtype)


def log_sum(b: "Builder", x: Operand, axes: Sequence[int]) -> Operand:
    """Counts the powers of e that the sum reaches. A sum below 1 has no logarithm, and gives 0."""
    high, low = (b.reduce("sum", part, axes) for part in split(b, x, 32))
    carry, low = split(b, low, 32)
    high, low = (b.reshape(y, (*y.shape, 1)) for y in (b.call("add", high, carry), low))
    context = decimal.Context(prec=40)
    powers = [divmod(int(context.exp(n)), 2**32) for n in range(1, 66)]
    upper, lower = (b.constant(part, high.dtype) for part in zip(*powers, strict=True))
    tie = b.call("equal", upper, high)
    reached = b.call("where", tie, b.call("less", lower, low), b.call("less", upper, high))
    return b.cast(b.reduce("sum", b.cast(reached, INT64), [-1], keep_axes=False), x.dtype)


def log_sum_exp(b: "Builder", x: Operand, axes: Sequence[int]) -> Operand:
    """The largest term stays an integer, and only what the others add to it is a float."""
    top = b.reduce("max", x, axes)
    gap = b.call("sub", b.cast(top, UINT64), b.cast(x, UINT64))
    terms = b.call("exp", b.call("neg", b.cast(b.call("min", gap, 128), FLOAT32)))
    added = b.call("log", b.call("max", b.reduce("sum", terms, axes), 1))
    # As in float64, a term far below the largest leaves no fraction.
    near = b.reduce("sum", b.cast(b.call("less", gap, 36), INT64), axes)
    floor = b.call("add", top, b.cast(added, x.dtype))
    return towards_zero(b, floor, b.call("sub", near, 1))


def power(b: "Builder", base: Operand, exponent: Operand) -> Operand:
    """For an exponent of any type. One with a fraction gives float64's precision."""
    x = b.cast(base, INT64)
    if not is_float(exponent.dtype):
        dtype = base.dtype if exponent.dtype == base.dtype else INT64
        return b.cast(b.call("pow", b.cast(base, dtype), b.cast(exponent, dtype)), base.dtype)
    exponent = b.cast(exponent, np.promote_types(exponent.dtype, FLOAT32))
    whole = b.call("pow", x, b.cast(b.clip(exponent, -(2.0**62), 2.0**62), INT64))
    is_whole = b.call("equal", b.call("trunc", exponent), exponent)
    if is_whole.value is not None and is_whole.value.all():
        return b.cast(whole, base.dtype)
    fixed = b.cast(b.call("mul", b.clip(exponent, -64, 64), 2.0**EXPONENT_BITS), INT64)
    return b.cast(b.call("where", is_whole, whole, b.call("fixed_pow", x, fixed)), base.dtype)


def is_below(b: "Builder", x: Operand, limit: float) -> Operand:
    ends = np.iinfo(x.dtype)
    if limit > ends.max:
        return b.full(x.shape, True, BOOL)
    return b.call("less", x, math.ceil(limit) if limit > ends.min else ends.min)


def is_above(b: "Builder", x: Operand, limit: float) -> Operand:
    ends = np.iinfo(x.dtype)
    if limit < ends.min:
        return b.full(x.shape, True, BOOL)
    return b.call("less", math.floor(limit) if limit < ends.max else ends.max, x)


def shifted(b: "Builder", x: Operand, offset: float) -> Operand:
    """x + offset, which may have a fraction."""
    require(math.isfinite(offset), f"cannot add {offset} to integers")
    wide = widened(b, x)
    whole = b.cast(b.constant(math.floor(offset) % 2**64, UINT64), wide.dtype)
    floor = b.call("add", wide, whole)
    return b.cast(towards_zero(b, floor, b.constant(offset % 1 > 0, INT64)), x.dtype)


def weighted_sum(b: "Builder", *terms: tuple[float, Operand]) -> Operand:
    """Of factors that may have fractions, times integers. It has 64 bits."""
    factors = [factor for factor, _ in terms]
    if not all(map(math.isfinite, factors)):
        raise UnsupportedError(f"integers cannot be scaled by {factors}")
    bits = max(float(factor).as_integer_ratio()[1].bit_length() - 1 for factor in factors)
    if sum(map(abs, factors)) * 4**bits >= 2**63:
        raise UnsupportedError(f"integers cannot be scaled exactly by {factors}")

    def total(parts: Sequence[Operand]) -> Operand:
        pairs = zip(parts, factors, strict=True)
        products = (b.call("mul", b.cast(x, INT64), int(f * 2**bits)) for x, f in pairs)
        return functools.reduce(functools.partial(b.call, "add"), products)

    high, low = map(total, zip(*(split(b, x, bits) for _, x in terms), strict=True))
    carry, rest = split(b, low, bits)
    floor = b.cast(b.call("add", high, carry), widened(b, terms[0][1]).dtype)
    return towards_zero(b, floor, rest)
