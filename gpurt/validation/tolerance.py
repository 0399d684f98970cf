"""Holds a kernel's result against the reference's estimate, by docs/reference/tolerances.md."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from gpurt.ir.types import FLOAT16, DType, float_limits, is_float
from gpurt.validation.blocks import Block, over_blocks
from gpurt.validation.rounding.estimate import TINY, Estimate, distance, overflowed

FaultKind = Literal[
    "wrong value",
    "NaN",
    "fp16 overflow",
    "unwritten",
    "stray write",
    "reads padding",
    "unstable",
    "miswired",
    "crash",
    "sanitizer",
    "drift",
]
BEYOND_FP16 = "fp16 ends at 65504"


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    message: str
    index: tuple[int, ...] | None = None  # of the worst element
    family: str | None = None  # of the inputs on which it showed, if not the given ones

    def __str__(self) -> str:
        return f"{self.kind}{f' on {self.family}' if self.family else ''}: {self.message}"


class Comparison(NamedTuple):
    error: float  # see `relative_error`
    tolerance_used: float  # by the worst element; a sound kernel stays within 1
    fault: Fault | None = None


def tolerance(expected: Estimate, stored: DType) -> np.ndarray:
    """For each element: the estimate's radius, and one unit in the last place of its storage."""
    value, radius = expected
    if not is_float(stored):
        return expected.spread
    limits = float_limits(stored)
    last_place = float(limits.eps) * np.abs(value) + max(float(limits.smallest_subnormal), TINY)
    if radius is None:
        last_place = np.where(value.astype(stored) == value, TINY, last_place)
    return expected.widened(last_place).spread


class _Differences(NamedTuple):
    apart: np.ndarray
    allowed: np.ndarray
    used: np.ndarray  # the one over the other
    overflows: np.ndarray  # where fp16 has an infinity for a finite value


def _differences(actual: np.ndarray, expected: Estimate, spare_masks: bool) -> _Differences:
    with np.errstate(all="ignore"):
        wanted, allowed = expected.value, tolerance(expected, actual.dtype)
        apart, overflows = distance(actual, wanted), np.zeros((), bool)
        if is_float(actual.dtype) and not np.isfinite(apart.sum()):
            # Within its tolerance, the value is too large for the type.
            beyond = overflowed(wanted + np.copysign(allowed, wanted), actual.dtype)
            overflows = np.isinf(actual) & np.isfinite(wanted) & (actual == beyond)
            agrees = overflows | (np.isnan(actual) & np.isnan(wanted))
            apart = np.where(agrees, 0.0, np.where(np.isnan(apart), np.inf, apart))
            overflows &= (actual.dtype == FLOAT16) & ~(spare_masks & (actual < 0))
        if (unspecified := expected.unspecified) is not None:
            apart, overflows = np.where(unspecified, 0.0, apart), overflows & ~unspecified
        used = np.where(np.isinf(apart), np.inf, np.fmax(apart / allowed, 0))
    return _Differences(apart, allowed, used, overflows)


def compare(actual: np.ndarray, expected: Estimate, spare_masks: bool = False) -> Comparison:
    """With `spare_masks`, a value below fp16's range may become minus infinity."""
    if actual.size == 0:
        return Comparison(0.0, 0.0)

    def extremes(block: Block) -> tuple[float, ...]:
        part = expected.part(block)
        apart, _, used, overflows = _differences(actual[block], part, spare_masks)
        return apart.max(), largest_finite(part.value), used.max(), overflows.max()

    farthest, largest, worst, overflow = map(
        float, np.max(over_blocks(extremes, expected.value), 0)
    )
    error = farthest / (largest or 1)
    if worst <= 1 and not overflow:
        return Comparison(error, worst)
    wanted, (apart, allowed, used, overflows) = (
        expected.value,
        _differences(actual, expected, spare_masks),
    )
    if worst > 1:
        at = index_of_largest(used if np.isfinite(worst) else np.where(used > 1, apart, -1))
        kind: FaultKind = (
            "NaN" if is_float(actual.dtype) and np.isnan(actual[at]) else "wrong value"
        )
        margin = np.broadcast_to(allowed, actual.shape)[at]
        message = (
            f"element {list(at)} is {_number(actual[at])}, and should be {_number(wanted[at])}"
            f"{f' within {margin:.2g}' if margin > TINY else ''}; {count_of(used > 1)} are wrong"
        )
        return Comparison(error, worst, Fault(kind, message, at))
    at = index_of_largest(np.where(overflows, np.abs(wanted), 0))
    message = (
        f"element {list(at)} should be {_number(wanted[at])}; "
        f"{count_of(overflows)} overflow. {BEYOND_FP16}"
    )
    return Comparison(np.inf, np.inf, Fault("fp16 overflow", message, at))


def largest_difference(actual: np.ndarray, expected: np.ndarray) -> float:
    """Infinite if only one of two elements is a NaN."""

    def within(block: Block) -> float:
        apart = distance(actual[block], expected[block])
        if np.isnan(apart.sum()) and (np.isnan(actual[block]) != np.isnan(expected[block])).any():
            return np.inf
        return float(np.fmax.reduce(apart, None, initial=0))

    return max(over_blocks(within, actual))


def largest_finite(values: np.ndarray) -> float:
    """In size."""

    def within(block: Block) -> float:
        sizes = np.abs(values[block], dtype=np.float64)
        largest = sizes.max(initial=0)
        return float(largest if largest < np.inf else sizes.max(initial=0, where=sizes < np.inf))

    return max(over_blocks(within, values))


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The largest difference, over the largest expected element. An unexpected NaN is infinite."""
    return largest_difference(actual, expected) / (largest_finite(expected) or 1)


def index_of_largest(scores: np.ndarray) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(scores.argmax(), scores.shape)))


def count_of(marked: np.ndarray) -> str:
    return f"{np.count_nonzero(marked):,} of {marked.size:,} elements"


def _number(value: np.generic) -> str:
    return f"{value:.7g}" if is_float(value.dtype) else str(value)
