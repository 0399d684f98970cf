"""The exponential, the sigmoid and tanh as LiteRT has them in fixed point, for making tables.

Numbers are int64 arrays that stand for words of `bits` bits and a sign.
"""

import math

import numpy as np

from gpurt.frontends.tflite.fixed_point import round_away
from gpurt.ir.types import INT64

_ONE = 2**15 - 1  # the nearest that 15 fractional bits come


def fixed_mul(a: np.ndarray, b: np.ndarray | int, bits: int = 31) -> np.ndarray:
    return np.asarray((a * b + (1 << (bits - 1))) >> bits)


def shifted(x: np.ndarray, left: int, bits: int = 15) -> np.ndarray:
    """To the left it saturates. To the right it rounds, with ties away from zero."""
    if left < 0:
        return round_away(x * 2.0**left).astype(INT64)
    return np.asarray(np.clip(x << left, -(2**bits), 2**bits - 1))


def exp_of_negative(x: np.ndarray, point: int, bits: int) -> np.ndarray:
    """From `point` fractional bits to `bits` of them.

    A Taylor series round -1/8 gives the part above -1/4, and each higher bit gives a factor.
    """

    def times(a: np.ndarray, b: np.ndarray | float) -> np.ndarray:
        return fixed_mul(a, b if isinstance(b, np.ndarray) else round(b * 2**bits), bits)

    quarter, centre = 1 << (point - 2), math.exp(-1 / 8)
    part = x % quarter - quarter
    t = (part << (bits - point)) + (1 << (bits - 3))
    t2 = times(t, t)
    higher = shifted(times(t2, t2), -2) + times(t2, t)
    series = t + shifted(times(higher, 1 / 3) + t2, -1)
    result = np.minimum(round(centre * 2**bits) + times(series, centre), 2**bits - 1)
    for power in range(-2, 5):
        scaled = times(result, math.exp(-(2.0**power)))
        result = np.where((part - x) & (1 << (point + power)), scaled, result)
    return np.where(x == 0, 2**bits - 1, np.where(x < -32 << point, 0, result))


def sigmoid(x: np.ndarray, point: int) -> np.ndarray:
    """From 16-bit numbers of `point` fractional bits to those of 15."""
    above = shifted(_two_over_one_plus(exp_of_negative(-np.abs(x), point, 15)), 1)
    return np.where(x == 0, 2**14, np.where(x > 0, above, _ONE - above))


def tanh(x: np.ndarray, point: int) -> np.ndarray:
    """From 16-bit numbers of `point` fractional bits to those of 15."""
    ratio = _two_over_one_plus(exp_of_negative(-np.abs(x), point - 1, 15))
    return np.asarray(np.sign(x) * shifted(ratio - 2**13, 2))


def _two_over_one_plus(x: np.ndarray) -> np.ndarray:
    """From 15 fractional bits to 13, by three steps of Newton's method."""
    half = (x + _ONE + 1) >> 1
    estimate = round(48 / 17 * 2**13) + fixed_mul(half, round(-32 / 17 * 2**13), 15)
    for _ in range(3):
        estimate += shifted(fixed_mul(estimate, 2**13 - fixed_mul(half, estimate, 15), 15), 2)
    return np.asarray(estimate)
