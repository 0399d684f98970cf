"""The arguments for which a scalar function has no one right answer."""

import math
from collections.abc import Sequence

import numpy as np

from gpurt.backends.cpu.elementwise import FUNCTIONS
from gpurt.ir.graph import Op
from gpurt.ir.types import FLOAT64, is_float
from gpurt.ops.elementwise import Call, Elementwise, Literal
from gpurt.validation.rounding.estimate import EPSILON, Arithmetic, Estimate

_MAY_OVERFLOW = ("add", "sub", "mul", "neg", "abs")


def outside_domain(
    call: Call, arguments: Sequence[Estimate], arithmetic: Arithmetic
) -> np.ndarray | None:
    name, first, last = call.function, arguments[0], arguments[-1]
    if name == "cast" and is_float(first.value.dtype) and call.dtype.kind in "iu":
        limits = np.iinfo(call.dtype)
        return _beyond(first, limits.min - 1.0, limits.max + 1.0)
    if name == "div" and arithmetic.approximates and is_float(call.dtype):
        sizes = np.abs(last.value)  # a quick division gives 0 where the reciprocal is subnormal
        return np.asarray((sizes > 2.0**126) & (sizes < np.inf))
    if name == "nearest_int":
        return _beyond(first, -(2.0**22), 2.0**22)
    if name == "rounding_shift":
        return _beyond(last, -1, 32)
    if name == "fixed_pow":  # just at 2^63, float64 cannot tell whether it saturates
        bits = np.log2(first.value) * (last.value / 2.0**56)
        return np.asarray((np.abs(bits - 63) < 2.0**-40) | (last.value < 0))
    if name == "tan":  # a pole lies within the argument's error
        reach = first.spread + 4 * EPSILON * np.abs(first.value)
        return np.asarray(reach > np.abs(np.cos(first.value)) / 2)
    if name in ("mod", "rem") and (first.radius is not None or last.radius is not None):
        turns = np.abs(np.divide(first.value, last.value, dtype=FLOAT64))
        return np.asarray(4 * (first.spread + turns * last.spread) > np.abs(last.value))
    return None


def overflows_signed(call: Call, arguments: Sequence[Estimate]) -> np.ndarray | None:
    """It wraps, but a C compiler may simplify what follows as if it never happened."""
    if call.function not in _MAY_OVERFLOW or call.dtype.kind != "i" or call.dtype.itemsize < 4:
        return None
    unbounded = FUNCTIONS[call.function](*(x.value.astype(FLOAT64) for x in arguments))
    return np.asarray(np.abs(unbounded) > np.iinfo(call.dtype).max * (1 - 2.0**-50))


def _beyond(x: Estimate, low: float, high: float) -> np.ndarray:
    """Not strictly between them. That includes NaN."""
    return np.asarray(~((x.value - x.spread > low) & (x.value + x.spread < high)))


def overflows(op: Op, inputs: Sequence[Estimate], result: Estimate) -> np.ndarray:
    """Where an elementwise op makes an infinity of finite numbers."""
    if not isinstance(op, Elementwise) or not is_float(result.value.dtype):
        return np.zeros((), bool)
    literals = [term.value for term in op.expression if isinstance(term, Literal)]
    marks = np.isinf(result.value) & all(map(math.isfinite, literals))
    for x in inputs:
        marks = marks & np.isfinite(x.value)
    return np.asarray(marks)
