"""The 256 answers of LiteRT's 8-bit functions, which kernels then look up."""

import math
from collections.abc import Callable

import numpy as np

from gpurt.frontends.tflite.fixed_point import INT32_MAX, round_away, split_factor
from gpurt.ir.types import FLOAT32, FLOAT64, INT32, INT64
from gpurt.ops.checks import require
from gpurt.ops.quantized import Scheme, all_codes

Function = Callable[[np.ndarray], np.ndarray]


def in_float32(function: Function) -> Function:
    """Correctly rounded, as C's functions nearly are and numpy's float32 ones are not."""
    return lambda x: np.asarray(function(x.astype(FLOAT64)), FLOAT32)


def float_table(function: Function, source: Scheme, target: Scheme) -> np.ndarray:
    with np.errstate(all="ignore"):
        return _stored(round_away(function(_real(source)) * (1 / np.float32(target.scale))), target)


def sqrt_table(source: Scheme, target: Scheme) -> np.ndarray:
    """Unlike the others, it rounds down."""
    with np.errstate(all="ignore"):
        return _stored(np.trunc(np.sqrt(_real(source)) / target.scale), target)


def hard_swish_table(source: Scheme, target: Scheme) -> np.ndarray:
    """x times a ramp from 0 to 1, all in 16 bits."""
    x = (all_codes(source.dtype).astype(INT64) - source.zero_point) << 7
    fine_scale = FLOAT32.type(source.scale) / 128

    def split(factor: np.floating) -> tuple[int, int]:
        mantissa, exponent = split_factor(factor)
        return min((int(mantissa) + 2**15) >> 16, 2**15 - 1), int(exponent)

    def shifted(values: np.ndarray, left: int) -> np.ndarray:
        if left < 0:
            return _rounding_shift(values, -left)
        return np.asarray(np.clip(values << left, -(2**15), 2**15 - 1))

    mantissa, exponent = split(fine_scale / (3 / 32768))
    ramp = _fixed_mul(shifted(x, max(exponent - 1, 0)), mantissa, 15)
    ramp = (shifted(ramp, min(exponent, 1)) + 2**15) >> 1
    mantissa, exponent = split(fine_scale / target.scale)
    require(exponent <= 0, "its output's scale is too fine for its input's")
    product = np.trunc(ramp * _fixed_mul(x, mantissa, 15) / 2**15).astype(INT64)
    return _stored(shifted(product, exponent), target)


def softmax_table(step: float) -> np.ndarray:
    """exp(-step * i) for i below 256, with 31 fractional bits."""
    require(step * 2**26 > 1, "beta times its input's scale is too small")
    mantissa, exponent = map(int, split_factor(min(step * 2**26, INT32_MAX) / 4))
    exponent += 2
    distance = np.arange(256)
    x = _fixed_mul(-(distance << exponent), mantissa)  # 26 fractional bits
    reach = (31 << 26) >> exponent
    return np.where(distance <= reach, _exp_of_negative(x), 0).astype(INT32)


def _exp_of_negative(x: np.ndarray) -> np.ndarray:
    """A Taylor series round -1/8 for the part above -1/4, and a factor for each higher bit."""
    quarter = 1 << 24
    part = x % quarter - quarter
    t = (part << 5) + (1 << 28)
    t2 = _fixed_mul(t, t)
    higher = _rounding_shift(_fixed_mul(t2, t2), 2) + _fixed_mul(t2, t)
    series = t + _rounding_shift(_fixed_mul(higher, _fixed(1 / 3)) + t2, 1)
    result = _fixed(math.exp(-1 / 8)) + _fixed_mul(series, _fixed(math.exp(-1 / 8)))
    for power in range(-2, 5):
        scaled = _fixed_mul(result, _fixed(math.exp(-(2.0**power))))
        result = np.where((part - x) & (1 << (26 + power)), scaled, result)
    return np.where(x == 0, INT32_MAX, result)


def _fixed(value: float) -> int:
    return round(value * 2**31)


def _fixed_mul(a: np.ndarray, b: np.ndarray | int, bits: int = 31) -> np.ndarray:
    return np.asarray((a * b + (1 << (bits - 1))) >> bits)


def _rounding_shift(x: np.ndarray, count: int) -> np.ndarray:
    return round_away(x / 2**count).astype(INT64)


def _real(scheme: Scheme) -> np.ndarray:
    return np.asarray((all_codes(scheme.dtype).astype(FLOAT32) - scheme.zero_point) * scheme.scale)


def _stored(steps: np.ndarray, scheme: Scheme) -> np.ndarray:
    steps = np.nan_to_num(steps, nan=-np.inf)
    return np.asarray(np.clip(steps + scheme.zero_point, *scheme.bounds), scheme.dtype)
