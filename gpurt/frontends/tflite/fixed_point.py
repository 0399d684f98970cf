"""How LiteRT's reference kernels rescale integers, step for step.

A real factor is held as a mantissa of 31 fractional bits and a power of two.
"""

import math

import numpy as np
import numpy.typing as npt

from gpurt.ir.graph import Operand
from gpurt.ir.types import FLOAT32, FLOAT64, INT32, INT64, is_8_bit
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.quantized import Scheme, per_channel, saturate

INT32_MAX = 2**31 - 1
Clamp = tuple[float | None, float | None]


def round_away(x: npt.ArrayLike) -> np.ndarray:
    """As C's round, for values of up to 31 bits."""
    wide = np.asarray(x, FLOAT64)
    return np.asarray(np.copysign(np.floor(np.abs(wide) + 0.5), wide))


def split_factor(factor: npt.ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The mantissa and the exponent."""
    require(np.all(np.abs(factor) < 2.0**30), "its scales are not finite, or too far apart")
    fraction, exponent = np.frexp(np.asarray(factor, FLOAT64))
    mantissa = round_away(fraction * 2**31).astype(INT64)
    carried = mantissa == 2**31
    mantissa, exponent = mantissa >> carried, exponent + carried
    return np.where(exponent < -31, 0, mantissa), np.where(exponent < -31, 0, exponent)


def exact_log2(scale: float) -> int | None:
    """The exponent of a scale that LiteRT takes for a power of two."""
    exponent = math.log2(scale)
    return round(exponent) if abs(exponent - round(exponent)) < 1e-3 else None


def rescale(b: Builder, x: Operand, factor: npt.ArrayLike) -> Operand:
    """Integers times a factor, or one for each index of the last axis, as int32.

    int32 is rounded twice. int64 is rounded once, and meets only 15 bits of the mantissa.
    """
    mantissa, exponent = split_factor(factor)
    if x.dtype != INT64:
        return rescale_by(b, x, mantissa, exponent)
    require(np.all(exponent < 15), "its scales are too far apart")
    product = b.call("mul", x, per_channel(b, short_mantissa(mantissa), INT64))
    halves = b.call("shift_right", product, per_channel(b, 14 - exponent, INT64))
    return b.cast(b.clip(halved(b, halves), -(2**30), 2**30), INT32)


def short_mantissa(mantissa: np.ndarray) -> np.ndarray:
    """With 15 fractional bits."""
    return np.asarray(np.minimum((mantissa + 2**15) >> 16, 2**15 - 1))


def halved(b: Builder, x: Operand) -> Operand:
    """With ties upwards."""
    return b.call("shift_right", b.call("add", x, 1), 1)


def rescale_by(b: Builder, x: Operand, mantissa: npt.ArrayLike, exponent: npt.ArrayLike) -> Operand:
    left, right = np.maximum(exponent, 0), np.maximum(np.negative(exponent), 0)
    if left.any():
        x = b.call("shift_left", x, per_channel(b, left, INT32))
    x = b.call("fixed_mul", x, per_channel(b, mantissa, INT32))
    return b.call("rounding_shift", x, per_channel(b, right, INT32)) if right.any() else x


def rescale_in_double(b: Builder, x: Operand, factor: npt.ArrayLike) -> Operand:
    """C's round(x * factor) on doubles, in 64-bit integers, as int32.

    It saturates at 2^9 for an int32 `x`, and at 2^17 for an int64 one. The exact product is
    rounded, after adding what the double's own rounding could have added.
    """

    def constant(values: npt.ArrayLike) -> Operand:
        return per_channel(b, values, INT64)

    is_wide = x.dtype == INT64
    # Outside these bounds, all that is not zero saturates, or all rounds to zero.
    least, limit = (2.0**-44, 2**17) if is_wide else (2.0**-33, 2**9)
    factor = np.clip(np.asarray(factor, FLOAT64), least, limit)
    fraction, exponent = np.frexp(factor)
    mantissa, point = (fraction * 2**53).astype(INT64), 53 - exponent.astype(INT64)
    digits = constant(mantissa >> 26), constant(mantissa % 2**26)
    size, top = b.call("abs", b.cast(x, INT64)), None
    if is_wide:  # then the size has two digits too, and the product three
        size = b.call("min", size, constant(np.ceil(limit / factor)))
        size = b.call("shift_left", size, constant(np.maximum(exponent, 0)))
        point = np.maximum(point, 53)
        upper, size = b.call("shift_right", size, 26), b.call("bit_and", size, 2**26 - 1)
        top, carried = (b.call("mul", upper, digit) for digit in digits)
    high, low = (b.call("mul", size, digit) for digit in digits)

    def halves(low: Operand) -> Operand:
        """The product, rounded down to a whole number of halves."""
        total = b.call("add", high, b.call("shift_right", low, 26))
        if top is None:
            return b.call("shift_right", total, constant(point - 27))
        total = b.call("add", top, b.call("shift_right", b.call("add", total, carried), 26))
        return b.call("shift_right", total, constant(point - 53))

    # Just below a tie, doubles are 2^(bits - 54) apart, where `bits` is the length of `halves`.
    zeros = b.call("leading_zeros", b.cast(b.call("min", halves(low), 2 * limit - 1), INT32))
    nudge = b.call("shift_left", 1, b.call("sub", constant(point - 55 + 32), b.cast(zeros, INT64)))
    rounded = b.call("min", halved(b, halves(b.call("add", low, nudge))), limit)
    return b.call("mul", b.cast(rounded, INT32), b.cast(b.call("sign", x), INT32))


def summable(b: Builder, x: Operand) -> Operand:
    """Stored integers in a type whose sums are int32."""
    return x if is_8_bit(x.dtype) else b.cast(x, INT32)


def stored_bounds(scheme: Scheme, clamp: Clamp) -> tuple[int, int]:
    """The stored values between which an activation keeps its output."""

    def stored(bound: float) -> int:
        with np.errstate(over="ignore"):
            steps = round_away(FLOAT32.type(bound) / FLOAT32.type(scheme.scale))
        return int(np.clip(steps + scheme.zero_point, *scheme.bounds))

    low, high = clamp
    return (
        scheme.bounds[0] if low is None else stored(low),
        scheme.bounds[1] if high is None else stored(high),
    )


def clamped(b: Builder, y: Operand, scheme: Scheme, clamp: Clamp) -> Operand:
    """Stored integers after an activation."""
    bounds = stored_bounds(scheme, clamp)
    return y if bounds == scheme.bounds else b.clip(y, *bounds)


def store(b: Builder, steps: Operand, scheme: Scheme, clamp: Clamp = (None, None)) -> Operand:
    """int32 steps of the scheme's scale, as its stored integers."""
    return saturate(b, steps, scheme, stored_bounds(scheme, clamp))


def inverse_sqrt(b: Builder, x: Operand) -> tuple[Operand, Operand]:
    """1 / sqrt(x) for 0 <= x < 2^29, as a mantissa and a right shift, by Newton's method."""
    pairs = b.call("shift_right", b.call("sub", b.call("leading_zeros", x), 3), 1)
    normal = b.call("shift_left", x, b.call("mul", pairs, 2))
    half = b.call("rounding_shift", b.call("shift_right", normal, 1), 1)
    estimate = b.constant(1 << 28, INT32)  # it has 28 fractional bits
    for _ in range(5):
        cube = b.call("fixed_mul", b.call("fixed_mul", estimate, estimate), estimate)
        falling = b.call("fixed_mul", half, b.call("mul", cube, 64))
        estimate = b.call("mul", b.call("sub", b.call("fixed_mul", estimate, 3 << 27), falling), 8)
    shift = b.call("sub", 11, pairs)
    mantissa = b.call("fixed_mul", estimate, 1518500250)  # the root of 1/2
    mantissa = b.call("shift_left", mantissa, b.call("max", b.call("neg", shift), 0))
    return b.call("where", b.call("less", x, 2), INT32_MAX, mantissa), b.call("max", shift, 0)
