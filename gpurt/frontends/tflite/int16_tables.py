"""The 65,536 answers of LiteRT's 16-bit functions, which kernels then look up."""

import numpy as np

from gpurt.frontends.tflite.fixed_point import exact_log2, round_away
from gpurt.frontends.tflite.tables import Function
from gpurt.ir.types import FLOAT32, FLOAT64, INT16, INT64, DType
from gpurt.ops.checks import require
from gpurt.ops.quantized import Scheme, all_codes

LOWEST, HIGHEST = -(2**15), 2**15 - 1
CODES = all_codes(INT16).astype(INT64)


def interpolated_table(
    function: Function, source: Scheme, target: Scheme, dtype: DType = FLOAT32
) -> np.ndarray:
    """512 straight pieces, worked out in `dtype`. Each start takes half its middle's error."""

    def rounded(x: np.ndarray) -> np.ndarray:
        return round_away(x).astype(dtype)

    with np.errstate(all="ignore"):
        (first, last), (low, high) = (
            np.array([LOWEST - zero_point, HIGHEST - zero_point], dtype) * dtype.type(scale)
            for _, scale, zero_point in (source, target)
        )
        step, gain = (last - first) / 512, 2**16 / (high - low)
        knots = first + np.arange(513, dtype=dtype) * step
        starts, middles, ends, final = (
            function(x) * gain
            for x in (knots[:-1], knots[:-1] + step / 2, knots[1:], np.array([last]))
        )
        errors = rounded((ends + rounded(starts)) / 2) - rounded(middles)
        heights = np.append(rounded(starts) - rounded(errors / 2), rounded(final))
    heights = np.clip(np.nan_to_num(heights), LOWEST, HIGHEST).astype(INT64)
    piece, along = np.divmod(CODES - LOWEST, 128)
    slopes = np.diff(heights).astype(INT16)  # LiteRT's wrap too
    return np.asarray(heights[piece] + ((slopes[piece] * along + 64) >> 7)).astype(INT16)


def softmax_tables() -> tuple[np.ndarray, np.ndarray]:
    """exp(x) from -10 to 0, and 1 / (1 + x) from 0 to 1, each with 15 fractional bits."""
    unit = Scheme(INT16, 2 / 65535, 0)
    return (
        interpolated_table(np.exp, Scheme(INT16, 10 / 65535, HIGHEST), unit, FLOAT64),
        interpolated_table(lambda x: 1 / (1 + x), Scheme(INT16, 1 / 65535, LOWEST), unit, FLOAT64),
    )


def squashing_table(is_tanh: bool, source: Scheme, target: Scheme) -> np.ndarray:
    """Both interpolate between the sigmoid's values at multiples of 1/24."""
    require(
        exact_log2(target.scale) == -15 and source.zero_point == target.zero_point == 0,
        "in int16 its zero points must be 0, and its output's scale 1/32768",
    )
    power = exact_log2(source.scale)
    if power == -12 or (power == -11 and is_tanh):
        x = CODES * (3 << (power + 12))
    else:
        factor, shift = min(source.scale * 3 * 2**12, 2.0**31), 0
        while factor <= HIGHEST / 2 and shift <= 30:
            factor, shift = factor * 2, shift + 1
        x = (CODES * int(factor) + (1 << shift >> 1)) >> shift
    bits = 8 if is_tanh else 9
    piece, along = np.divmod(np.abs(x), 1 << bits)
    heights, inside = _sigmoid_heights(), np.minimum(piece, 254)
    y = (heights[inside] << bits) + along * np.diff(heights)[inside]
    if is_tanh:
        y = np.where(piece > inside, 0xFFFF << 8, y) - 2**23
        return np.asarray((np.where(x < 0, -y - 1, y) + 2**7) >> 8, INT16)
    y = np.where(piece > inside, HIGHEST << 10, y)
    return np.asarray((np.where(x < 0, 2**25 - y - 1, y) + 2**9) >> 10, INT16)


def _sigmoid_heights() -> np.ndarray:
    """With 16 fractional bits. Each takes half the error of the next piece's middle."""
    exact = 2**16 / (1 + np.exp(-np.arange(511) / 48))
    starts, middles, ends = exact[:-1:2], exact[1::2], exact[2::2]
    return np.append(round_away(starts + (middles - (starts + ends) / 2) / 2), 0xFFFF).astype(INT64)
