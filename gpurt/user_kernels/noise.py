"""Runs a reference in float64 with every result moved by a rounding, to see what it magnifies.

This is stochastic arithmetic. Equal values move alike, so that ties stay ties.
"""

from typing import Any

import numpy as np

from gpurt.ir.types import FLOAT64, is_float

_FUNCTION_ULPS = 4  # of exp, tanh and their kin on a GPU
_SHORT = np.uint64((1 << 42) - 1)  # the bits that are zero in a value of fp16's precision
_ROUNDED = {"add", "subtract", "multiply", "divide", "square", "reciprocal", "matmul", "vecdot"}
_EXACT = {
    *("maximum", "minimum", "fmax", "fmin", "clip", "absolute", "fabs", "negative", "positive"),
    *("sign", "copysign", "floor", "ceil", "trunc", "rint", "floor_divide", "conjugate", "ldexp"),
}
_MIXERS = (0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0xD6E8FEB86659FD93)
TURNS = len(_MIXERS)


def _noise(x: np.ndarray, turn: int) -> np.ndarray:
    """Of either sign, between a half and one, and a function of the value alone."""
    mixed = np.multiply(x.view(np.uint64) >> np.uint64(20), np.uint64(_MIXERS[turn]))
    even = np.asarray(mixed).view(np.int64) * 2.0**-64
    return np.asarray(even + np.copysign(0.5, even))


def scattered(x: np.ndarray, unit: float) -> np.ndarray:
    """Equal values move apart, which shows what their mean loses where `Noisy` cannot reach."""
    noise = np.random.default_rng(0).uniform(-1, 1, x.shape) * ((x.view(np.uint64) & _SHORT) != 0)
    return np.asarray(x * (1 + unit * noise))


def nudged(x: np.ndarray, unit: float, turn: int, spares_short: bool = True) -> np.ndarray:
    """A kernel gets values as short as 2.5 exactly, and must decide on them as numpy does."""
    noise = _noise(x, turn)
    if spares_short:
        noise *= (x.view(np.uint64) & _SHORT) != 0
    return np.asarray(x * (1 + unit * noise))


class Noisy(np.ndarray):
    """All that numpy computes from it is nudged, and is noisy too."""

    unit: float
    turn: int

    @classmethod
    def of(cls, x: Any, unit: float, turn: int) -> Any:
        if isinstance(x, tuple | list) and not hasattr(x, "_fields"):
            return type(x)(cls.of(one, unit, turn) for one in x)
        if not isinstance(x, np.ndarray | np.floating) or not is_float(x.dtype):
            return x
        noisy = np.asarray(x).view(cls)
        noisy.unit, noisy.turn = unit, turn
        return noisy

    def __array_finalize__(self, source: Any) -> None:
        self.unit, self.turn = getattr(source, "unit", 0.0), getattr(source, "turn", 0)

    def __array_function__(self, function: Any, types: Any, arguments: Any, named: Any) -> Any:
        result = super().__array_function__(function, types, arguments, named)
        return self.of(result, self.unit, self.turn)

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **named: Any) -> Any:
        if outputs := named.get("out"):
            named["out"] = tuple(map(_plain, outputs))
        result = getattr(ufunc, method)(*map(self._operand, inputs), **named)
        if ufunc.__name__ not in _EXACT and getattr(result, "dtype", None) == FLOAT64:
            result, is_basic = np.asarray(result), ufunc.__name__ in _ROUNDED
            unit = self.unit * (1 if is_basic else _FUNCTION_ULPS)
            np.copyto(
                result,
                nudged(result, unit, self.turn, is_basic),
                where=named.get("where", True) if outputs else True,
            )
        return self.of(result, self.unit, self.turn)

    def _operand(self, x: Any) -> Any:
        """A table that the reference made itself, as of rotary angles, a kernel makes in fp32.

        Its entries are functions of an index, whose rounding grows with the table's length.
        """
        if type(x) is not np.ndarray or x.dtype != FLOAT64 or not x.ndim:
            return _plain(x)
        largest = np.abs(x).max(initial=0, where=np.isfinite(x))
        error = self.unit * max(x.shape) * largest / 4
        return np.where(x.view(np.uint64) & _SHORT, x + error * _noise(x, self.turn), x)


def _plain(x: Any) -> Any:
    return x.view(np.ndarray) if isinstance(x, Noisy) else x
