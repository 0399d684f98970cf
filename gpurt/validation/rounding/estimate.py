"""A value with a bound on its error, and the arithmetic that a step is allowed."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpurt.backends.base import Backend
from gpurt.ir.graph import Node
from gpurt.ir.types import (
    FLOAT16,
    FLOAT32,
    FLOAT64,
    DType,
    Shape,
    float_limits,
    is_float,
    is_narrow_float,
)
from gpurt.ops.recurrent import Recurrent
from gpurt.tensor.tensor import Tensor
from gpurt.validation.blocks import Block

EPSILON = float(np.finfo(FLOAT32).eps)  # one unit in the last place of fp32, at most
TINY = float(np.finfo(FLOAT32).tiny)  # devices may flush what is smaller to zero
HALF_ROUNDING = 2.0**-11  # fp16 and tf32 both keep ten bits of fraction
HALF_TINY = float(np.finfo(FLOAT16).tiny)  # below it, fp16's error stops shrinking
LARGEST = float(np.finfo(FLOAT32).max)
_FUNCTION_ULPS = 16  # the most that OpenCL allows any function


class Estimate(NamedTuple):
    """A sound kernel's result lies within `radius` of `value`. None says that it is exact.

    An infinite radius allows any result, even a NaN.
    """

    value: np.ndarray  # floats are float64
    radius: np.ndarray | None = None

    @classmethod
    def exact(cls, value: np.ndarray) -> "Estimate":
        return cls(value.astype(FLOAT64, copy=False) if is_float(value.dtype) else value)

    @property
    def spread(self) -> np.ndarray:
        return np.zeros(()) if self.radius is None else self.radius

    def widened(self, extra: np.ndarray | float) -> "Estimate":
        radius = np.asarray(extra if self.radius is None else self.radius + extra, FLOAT64)
        with np.errstate(all="ignore"):
            total = radius.sum() + self.value.sum(dtype=FLOAT64)
        if not np.isfinite(total):
            # An infinity is met exactly or not at all, and must not blur what follows it.
            unbounded = np.where(np.isnan(radius), np.inf, radius)
            radius = np.where(np.isfinite(self.value), unbounded, 0.0)
        return Estimate(self.value, np.broadcast_to(radius, self.value.shape))

    def unless(self, unspecified: np.ndarray | None) -> "Estimate":
        """With any result allowed in the elements that are marked."""
        if unspecified is None or not unspecified.any():
            return self
        value = np.where(unspecified, np.zeros((), self.value.dtype), self.value)
        return Estimate(
            value, np.broadcast_to(np.where(unspecified, np.inf, self.spread), value.shape)
        )

    @property
    def unspecified(self) -> np.ndarray | None:
        """None if no element is."""
        if self.radius is None or self.radius.max(initial=0) < np.inf:
            return None
        return np.asarray(self.radius == np.inf)

    def mapped(self, move: Callable[[np.ndarray], np.ndarray]) -> "Estimate":
        value, radius = self
        return Estimate(move(value), None if radius is None else move(radius))

    def part(self, block: Block) -> "Estimate":
        return self.mapped(lambda array: array[block])

    def broadcast(self, shape: Shape) -> "Estimate":
        return self.mapped(lambda array: np.broadcast_to(array, shape))

    def ends(self) -> tuple[np.ndarray, ...]:
        """The lowest and highest values, or the only one."""
        value, radius = self
        if radius is None:
            return (value,)
        if is_float(value.dtype):
            return value - radius, value + radius
        if value.dtype.kind == "b":
            return value & (radius == 0), value | (radius > 0)
        limits = np.iinfo(value.dtype)
        ends = (np.clip(value + side, limits.min, limits.max) for side in (-radius, radius))
        return tuple(np.where(radius > 0, end.astype(value.dtype), value) for end in ends)


class Arithmetic(NamedTuple):
    """The liberties that a step's kernels may take. All of them accumulate in fp32."""

    operand_rounding: float = 0.0  # of the factors of a matrix product
    approximates: bool = False  # functions and division need be good for fp16 only
    decides: bool = False  # its results are integers, so it must round as IEEE 754 does
    worst_case: bool = False  # the values were chosen to break it, so no bound may rest on chance

    @classmethod
    def of(
        cls, node: Node, backend: Backend, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> "Arithmetic":
        kept = node.keeps_fp32 and node.inputs[0].dtype == FLOAT32
        has_factors = node.op.head.matrix_inputs > 0 or isinstance(node.op.head, Recurrent)
        multiplies = has_factors and not kept
        return cls(
            _factor_rounding(backend, [*inputs, *outputs]) if multiplies else 0.0,
            approximates=any(is_narrow_float(tensor.dtype) for tensor in outputs),
            decides=all(not is_float(tensor.dtype) for tensor in outputs),
        )

    @property
    def function_error(self) -> float:
        return 2 * HALF_ROUNDING if self.approximates else _FUNCTION_ULPS * EPSILON


def _factor_rounding(backend: Backend, tensors: Sequence[Tensor]) -> float:
    """By the first narrow type among the left factor's, the precision's and the other tensors'."""
    asked = backend.name != "cpu" and backend.options.precision is not None
    first, *others = (tensor.dtype for tensor in tensors)
    for dtype in (backend.narrowed(first) if asked else first, *others):
        if is_narrow_float(dtype):
            return rounding_of(dtype)
    return HALF_ROUNDING if asked else 0.0


def rounding_of(dtype: DType) -> float:
    """The most that rounding to it moves a normal number, relative to its size."""
    return float(float_limits(dtype).eps) / 2


def summing_error(terms: int) -> float:
    """Relative to the partial sums. Roundings are mostly independent, so they add in squares."""
    return 2 * EPSILON * (1 + math.sqrt(terms))


def distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """|a - b| in float64. It is 0 for equal infinities, and for different integers at least 1."""
    apart = np.abs(np.subtract(a, b, dtype=FLOAT64))
    if not is_float(a.dtype):
        return np.asarray(np.maximum(apart, a != b))
    return np.asarray(apart if np.isfinite(apart.sum()) else np.where(a == b, 0.0, apart))


def overflowed(value: np.ndarray, dtype: DType) -> np.ndarray:
    """With infinities where `dtype` cannot hold the value."""
    if np.abs(value).max(initial=0) <= float(float_limits(dtype).max):
        return value
    rounded = value.astype(dtype)
    return np.where(np.isinf(rounded), rounded, value)
