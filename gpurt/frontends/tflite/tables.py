"""The 256 answers of LiteRT's 8-bit functions, which kernels then look up."""

import ctypes
import ctypes.util
import functools
import sys
from collections.abc import Callable

import numpy as np

from gpurt.frontends.tflite.fixed_functions import exp_of_negative, fixed_mul, shifted
from gpurt.frontends.tflite.fixed_point import INT32_MAX, round_away, short_mantissa, split_factor
from gpurt.ir.types import FLOAT32, INT32, INT64
from gpurt.ops.checks import require
from gpurt.ops.quantized import Scheme, all_codes

Function = Callable[[np.ndarray], np.ndarray]


@functools.cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL("ucrtbase" if sys.platform == "win32" else ctypes.util.find_library("m"))


def c_function(name: str) -> Function:
    """The C library's, on float32. LiteRT calls it, and its last bit shows in 16-bit tables."""

    def each(x: np.ndarray) -> np.ndarray:
        function = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)((name, _c_library()))
        return np.array(list(map(function, x.tolist())), FLOAT32)

    return each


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
        return int(short_mantissa(mantissa)), int(exponent)

    mantissa, exponent = split(fine_scale / (3 / 32768))
    ramp = fixed_mul(shifted(x, max(exponent - 1, 0)), mantissa, 15)
    ramp = (shifted(ramp, min(exponent, 1)) + 2**15) >> 1
    mantissa, exponent = split(fine_scale / target.scale)
    require(exponent <= 0, "its output's scale is too fine for its input's")
    product = np.trunc(ramp * fixed_mul(x, mantissa, 15) / 2**15).astype(INT64)
    return _stored(shifted(product, exponent), target)


def softmax_table(step: float) -> np.ndarray:
    """exp(-step * i) for i below 256, with 31 fractional bits."""
    require(step * 2**26 > 1, "beta times its input's scale is too small")
    mantissa, exponent = map(int, split_factor(min(step * 2**26, INT32_MAX) / 4))
    exponent += 2
    distance = np.arange(256)
    x = fixed_mul(-(distance << exponent), mantissa)  # 26 fractional bits
    reach = (31 << 26) >> exponent
    return np.where(distance <= reach, exp_of_negative(x, 26, 31), 0).astype(INT32)


def _real(scheme: Scheme) -> np.ndarray:
    return np.asarray((all_codes(scheme.dtype).astype(FLOAT32) - scheme.zero_point) * scheme.scale)


def _stored(steps: np.ndarray, scheme: Scheme) -> np.ndarray:
    steps = np.nan_to_num(steps, nan=-np.inf)
    return np.asarray(np.clip(steps + scheme.zero_point, *scheme.bounds), scheme.dtype)
