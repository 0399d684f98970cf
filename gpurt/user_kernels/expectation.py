"""What a kernel's results should be, and how far a sound one may stray, from its reference alone.

docs/reference/tolerances.md gives the reasons for each term.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpurt.errors import InputError
from gpurt.ir.types import FLOAT32, FLOAT64, DType, computed_in, float_limits, is_float
from gpurt.user_kernels.cases import Case
from gpurt.user_kernels.noise import TURNS, Noisy, nudged, scattered
from gpurt.user_kernels.reference import Reference
from gpurt.validation.rounding.estimate import Estimate, distance
from gpurt.validation.rounding.rules import around, typical

_FUNCTION_ULPS = 16  # the most that OpenCL allows any function
_FLOOR_ULPS = 8
_MARGIN = 4
_FEWEST_TERMS = 16
_LUCK = 64  # how much less than usual all the noisy runs may move one element
_MOST_NARROW_WORK = 1 << 26  # numpy has no BLAS for 16 bits
_STAND_INS = (8.0, -8.0, 1e4, -1e4)  # for NaN and infinities, to see which outputs depend on those

Arrays = Sequence[np.ndarray]


class Tolerance(NamedTuple):
    """A user's own. Without `absolute`, it is relative to a typical element too."""

    relative: float
    absolute: float | None = None


class Expectation:
    """For one case's shapes and types, on any values."""

    def __init__(self, reference: Reference, case: Case, tolerance: Tolerance | None) -> None:
        self._reference, self._signature, self._tolerance = reference, case.signature, tolerance
        self._arrays = case.arrays
        self._types = reference.output_types(case.signature, case.arrays)
        floats = [x.dtype for x in (*case.signature.types, *self._types) if is_float(x.dtype)]
        self._arithmetic = FLOAT64 if set(floats) == {FLOAT64} else FLOAT32
        self.terms = self._terms(case.arrays)

    def of(self, arrays: Arrays, worst_case: bool = False) -> list[Estimate]:
        """With `worst_case`, roundings may all lean one way, as they do in a sum of equal terms."""
        with np.errstate(all="ignore"):
            plain = self._reference.checked(self._signature, _converted(arrays, None))
            exact = self._tried(wide := _converted(arrays, FLOAT64)) or plain
            if self._tolerance is not None:
                return [_within(Estimate.exact(y), self._tolerance) for y in exact]
            rounded = [plain, *self._in_narrow_types(arrays)]
            noisy = [y for y in self._with_noise(wide) if y]
            return [
                self._estimate(type_.dtype, exact[i], _nth(i, rounded), _nth(i, noisy), worst_case)
                for i, type_ in enumerate(self._types)
            ]

    def of_family(self, arrays: Arrays, worst_case: bool) -> list[Estimate]:
        """Made-up values may take the reference itself out of its range, as in log(-1)."""
        pairs = zip(self.of(arrays, worst_case), self._floors, strict=True)
        expected = [y.widened(floor) if floor else y for y, floor in pairs]
        if not all(np.isfinite(x).all() for x in _converted(arrays, None)):
            return expected
        return [y.unless(~np.isfinite(y.value)) for y in expected]

    @functools.cached_property
    def _floors(self) -> list[float]:
        """An error that would be a rounding of an ordinary result, as that of log(1 + x) near 0."""
        normal = np.random.default_rng(0).standard_normal
        arrays = [normal(x.shape) if is_float(x.dtype) else x for x in self._arrays]
        unit = _FLOOR_ULPS * float(float_limits(self._arithmetic).eps)
        results = self._tried(arrays) or [np.zeros(0)] * len(self._types)
        return [unit * typical(y) if is_float(y.dtype) else 0.0 for y in results]

    def depends_on_non_finite(self, arrays: Arrays) -> list[np.ndarray]:
        """For each output, the elements that an input's NaN or infinity has a say in.

        What integer they become is not defined, so all integers count.
        """
        wide = _converted(arrays, FLOAT64)
        finite = (
            [np.where(np.isfinite(x), x, value) if is_float(x.dtype) else x for x in wide]
            for value in _STAND_INS
        )
        runs = [y for y in map(self._tried, (wide, *finite)) if y]
        marks = [np.full(y.shape, not is_float(y.dtype)) for y in self._types]
        for run in runs[1:]:
            marks = [seen | (a != b) for seen, a, b in zip(marks, run, runs[0], strict=True)]
        return marks

    def _tried(self, arrays: Arrays, over: str = "ignore") -> list[np.ndarray] | None:
        """None if the reference cannot take these, as one that looks at a float's bits cannot."""
        try:
            with np.errstate(all="ignore", over=over):  # type: ignore[arg-type]
                return self._reference.checked(self._signature, arrays)
        except InputError:
            return None

    def _in_narrow_types(self, arrays: Arrays) -> list[list[np.ndarray]]:
        """Where they overflow, a sound kernel computes in fp32."""
        work = self.terms * sum(math.prod(y.shape) for y in self._types)
        if work > _MOST_NARROW_WORK or all(x.dtype == computed_in(x.dtype) for x in arrays):
            return []
        return [y for y in [self._tried(arrays, over="raise")] if y]

    def _with_noise(self, arrays: Arrays) -> Iterator[list[np.ndarray] | None]:
        """A reference that needs plain arrays gets the noise in its inputs only."""
        unit = float(float_limits(self._arithmetic).eps)
        if not any(is_float(x.dtype) for x in arrays):
            return
        for turn in range(TURNS):
            moved = [nudged(x, unit, turn) if is_float(x.dtype) else x for x in arrays]
            yield self._tried([Noisy.of(x, unit, turn) for x in moved]) or self._tried(moved)
        yield self._tried([scattered(x, unit) if is_float(x.dtype) else x for x in arrays])

    def _estimate(
        self, stored: DType, y: np.ndarray, rounded: Arrays, noisy: Arrays, worst_case: bool
    ) -> Estimate:
        value = Estimate.exact(y.astype(FLOAT64 if is_float(stored) else stored)).value
        lost, moved = (_farthest(value, runs) for runs in (rounded, noisy))
        undecided = ~np.isfinite(lost + moved) & np.isfinite(value)
        if not is_float(stored):
            return Estimate(value, np.maximum(lost, moved)).unless(undecided)
        unit = float(float_limits(self._arithmetic).eps)
        # numpy sums in pairs, and a kernel may add its terms one after another.
        summing = _MARGIN + (self.terms / 2 if worst_case else math.sqrt(self.terms))
        own = max(_FUNCTION_ULPS * unit, 2 * float(float_limits(stored).eps))
        size = np.abs(value)
        lost, moved = (
            np.fmin(around(x), _LUCK * (lost + moved) + _MARGIN * typical(x)) for x in (lost, moved)
        )
        radius = _MARGIN * lost + summing * (moved + 2 * unit * size)
        return Estimate(value).widened(radius + own * (size + typical(value))).unless(undecided)

    def _terms(self, arrays: Arrays) -> int:
        """How many terms make an output element, by how many of those one NaN reaches."""
        outputs = max(min(math.prod(y.shape) for y in self._types), 1)
        terms = max(_FEWEST_TERMS, *(x.size // outputs for x in arrays), 0)
        plain = _converted(arrays, None)
        for position, x in enumerate(plain):
            if self._tolerance is None and is_float(x.dtype) and x.size:
                marked = x.copy()
                marked[tuple(n // 2 for n in x.shape)] = np.nan
                for y in self._tried([*plain[:position], marked, *plain[position + 1 :]]) or ():
                    reached = int(np.count_nonzero(y != y))
                    terms = max(terms, min(x.size * reached // max(y.size, 1), x.size))
        return int(terms)


def _converted(arrays: Arrays, dtype: DType | None) -> list[np.ndarray]:
    """Floats in that type, or in the one that they are computed in."""
    return [x.astype(dtype or computed_in(x.dtype)) if is_float(x.dtype) else x for x in arrays]


def _nth(position: int, runs: Sequence[Arrays]) -> list[np.ndarray]:
    return [run[position] for run in runs]


def _farthest(value: np.ndarray, others: Arrays) -> np.ndarray:
    apart = [distance(value, y.astype(value.dtype)) for y in others]
    return np.asarray(np.max([np.zeros(value.shape), *apart], axis=0))


def _within(exact: Estimate, tolerance: Tolerance) -> Estimate:
    relative, absolute = tolerance
    value = exact.value
    if not is_float(value.dtype):
        return exact.widened(absolute or 0)
    floor = relative * typical(value) if absolute is None else absolute
    return exact.widened(relative * np.abs(value) + floor)
