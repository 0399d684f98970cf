"""Resizing. Every framework's coordinate rule becomes a start and a step here."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from gpurt.ir.dims import Dim, dims_in, mapped, part_way
from gpurt.ir.graph import Op, Operand
from gpurt.ir.types import FLOAT32, INT16, INT32, INT64, TensorType, is_float
from gpurt.ops import integers
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.formulas import Formula
from gpurt.ops.indexing import gather

Rounding = Literal["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
_WEIGHT_BITS = 30  # of a weight in fixed point, whose product with as many bits must fit int64


class Sampling(NamedTuple):
    """Along `axis`, output i of `size` lies at the input's position start + i * step."""

    axis: int
    size: int
    start: float
    step: float
    stretch: float = 1.0  # widens the filter, against aliasing

    @classmethod
    def by_rule(
        cls, rule: str, axis: int, length: int, size: int, scale: float | None = None
    ) -> "Sampling":
        """From `length` elements to `size`. The rules have ONNX's names."""
        step = 1 / scale if scale else length / max(size, 1)
        centred = (step - 1) / 2
        rules = {
            "asymmetric": (0.0, step),
            "align_corners": (0.0, (length - 1) / max(size - 1, 1)),
            "half_pixel": (centred, step),
            "half_pixel_symmetric": (centred + (length - size * step) / 2, step),
            "pytorch_half_pixel": (centred if size > 1 else 0.0, step),
            "tf_half_pixel_for_nn": (step / 2, step),
        }
        require(rule in rules, f"unknown coordinate rule {rule!r}")
        return cls(axis, size, *rules[rule])

    @property
    def positions(self) -> np.ndarray:
        return self.start + np.arange(self.size) * self.step

    @property
    def rounded_positions(self) -> np.ndarray:
        """For decisions: a position that misses a whole or a half by rounding error hits it."""
        return np.asarray((self.positions + 1).astype(FLOAT32) - 1)


class LateSampling(NamedTuple):
    """A Sampling whose start and step follow from each run's sizes: `make(*arguments)`."""

    axis: int
    size: int
    make: Callable[..., Sampling]
    arguments: tuple[Any, ...]
    stretch: float = 1.0  # one that gives as many taps as that of any run

    def made(self) -> "AnySampling":
        """Itself, while it has Dims."""
        return self if dims_in(self.arguments) else self.make(*self.arguments)

    def pinned(self) -> Sampling:
        return self.make(*mapped(self.arguments, int))


AnySampling = Sampling | LateSampling


@dataclass(frozen=True)
class Interpolation:
    kind: Literal["nearest", "linear", "cubic"]
    rounding: Rounding = "floor"  # of "nearest"
    cubic_coefficient: float = -0.75
    exclude_outside: bool = False  # taps beyond an edge count for nothing, and not as the edge

    def taps(self, given: AnySampling, length: int) -> tuple[np.ndarray, np.ndarray]:
        """The inputs that make each output, and their weights: both [outputs, taps]."""
        sampling, length = pinned(given), int(length)
        if self.kind == "nearest":
            indices = self._nearest(sampling.rounded_positions)[:, None]
            weights = np.ones(indices.shape)
        elif not _changes(sampling, length):  # no weight is 0, which would turn infinity to NaN
            indices = np.arange(length)[:, None].repeat(2 * self.reach(given), 1)
            weights = np.full(indices.shape, 1 / indices.shape[1])
        else:
            reach, positions = self.reach(given), sampling.positions[:, None]
            indices = np.floor(positions) + np.arange(1 - reach, reach + 1)
            weights = self._weights(np.abs(indices - positions) / sampling.stretch)
            if self.exclude_outside:
                weights = np.where((indices >= 0) & (indices < length), weights, 0)
            total = weights.sum(1, keepdims=True)
            weights = weights / np.where(total == 0, 1, total)
        return indices.clip(0, length - 1).astype(np.int32), weights

    def reach(self, sampling: AnySampling) -> int:
        """How many taps lie on each side of a position."""
        return math.ceil((2 if self.kind == "cubic" else 1) * sampling.stretch)

    def _nearest(self, positions: np.ndarray) -> np.ndarray:
        shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(self.rounding, 0)
        upwards = self.rounding in ("ceil", "round_prefer_floor")
        return np.asarray((np.ceil if upwards else np.floor)(positions + shift))

    def _weights(self, distance: np.ndarray) -> np.ndarray:
        if self.kind == "linear":
            return np.asarray(np.maximum(1 - distance, 0))
        a = self.cubic_coefficient
        near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
        far = a * (distance - 1) * (distance - 2) ** 2
        return np.asarray(np.select([distance <= 1, distance < 2], [near, far]))


@dataclass(frozen=True)
class Resize(Op):
    """Resamples one or two axes."""

    name = "resize"
    takes_epilogue = True
    follows_layout = True
    interpolation: Interpolation
    samplings: tuple[AnySampling, ...]

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        (x,) = inputs
        require(len(self.samplings) in (1, 2), "one op resizes one or two axes")
        exact = self.interpolation.kind == "nearest"
        require(exact or is_float(x.dtype), f"cannot interpolate {x.dtype}")
        sizes = {sampling.axis: sampling.size for sampling in self.samplings}
        require(all(n >= 0 for n in sizes.values()), f"cannot resize to {list(sizes.values())}")
        require(all(x.shape[i] or not sizes[i] for i in sizes), "cannot enlarge an empty axis")
        return [TensorType(x.dtype, tuple(sizes.get(i, n) for i, n in enumerate(x.shape)))]

    def reduction_length(self, *inputs: TensorType) -> int:
        if self.interpolation.kind == "nearest":
            return 1
        return math.prod(2 * self.interpolation.reach(sampling) for sampling in self.samplings)


def pinned(sampling: AnySampling) -> Sampling:
    return sampling.pinned() if isinstance(sampling, LateSampling) else sampling


def _changes(sampling: AnySampling, length: int) -> bool:
    if isinstance(sampling, LateSampling):
        # An image that happens to have a model's fixed size already needs no plan of its own.
        is_to_fixed_size = isinstance(length, Dim) and not isinstance(sampling.size, Dim)
        has_formula = any(isinstance(x, Formula) for x in sampling.arguments)
        if is_to_fixed_size or has_formula or sampling.size != length:
            return True
        # Between equal sizes, a rule that moves nothing at both ends of the class never does.
        ends = (sampling.make(*part_way(sampling.arguments, end)) for end in (0, 1))
        return any(_changes(end, end.size) for end in ends)
    return not np.array_equal(sampling.positions, range(length))


def resize(
    b: Builder, x: Operand, interpolation: Interpolation, samplings: Sequence[AnySampling]
) -> Operand:
    """Any number of axes. Interpolated integers are rounded and saturated."""
    changing = [s for s in samplings if _changes(s, x.shape[s.axis])]
    as_floats = changing and interpolation.kind != "nearest" and x.dtype.kind in "iu"
    if as_floats and x.dtype.itemsize >= 4 and x.size:
        return _wide_integers(b, x, interpolation, changing)
    y = b.cast(x, FLOAT32) if as_floats else x
    for first in range(0, len(changing), 2):
        y = b.apply(Resize(interpolation, tuple(changing[first : first + 2])), y)
    if not as_floats:
        return y
    limits = np.iinfo(x.dtype)
    return b.cast(b.clip(b.call("round", y), limits.min, limits.max), x.dtype)


def _wide_integers(
    b: Builder, x: Operand, interpolation: Interpolation, samplings: Sequence[AnySampling]
) -> Operand:
    y, limits = _in_fixed_point(b, x, interpolation, samplings), np.iinfo(x.dtype)
    if interpolation.kind == "linear" or x.dtype.itemsize == 4:
        return b.cast(b.clip(y, limits.min, limits.max), x.dtype)
    # A cubic may overshoot 64 bits. Resizing the top bytes alone shows where it has wrapped.
    top, given = (b.cast(b.call("shift_right", values, 56), INT16) for values in (x, y))
    lost = b.call("sub", resize(b, top, interpolation, samplings), given)
    y = b.call("where", b.call("less", 128, lost), limits.max, y)
    return b.call("where", b.call("less", lost, -128), limits.min, y)


def _fixed_point_taps(
    interpolation: Interpolation, sampling: AnySampling, length: int, which: int
) -> np.ndarray:
    """The sources (0) or their weights (1)."""
    indices, weights = interpolation.taps(sampling, length)
    # Rounding the running totals keeps the weights' sum at exactly one.
    return np.diff(np.rint(weights.cumsum(1) * 2**_WEIGHT_BITS), prepend=0) if which else indices


def _in_fixed_point(
    b: Builder, x: Operand, interpolation: Interpolation, samplings: Sequence[AnySampling]
) -> Operand:
    """For integers that float32 cannot hold. The result has 64 bits, and ties go to even."""
    whole, fraction = integers.widened(b, x), b.full(x.shape, 0, INT64)
    dtype, one = whole.dtype, 1 << _WEIGHT_BITS
    for sampling in samplings:
        axis = sampling.axis
        shape = (sampling.size, 2 * interpolation.reach(sampling))
        given = (interpolation, sampling, x.shape[axis])
        indices = b.tabulated(INT32, shape, _fixed_point_taps, *given, 0)
        steps = b.tabulated(INT64, shape, _fixed_point_taps, *given, 1)
        factors = b.reshape(steps, (*shape, *(1,) * (x.rank - 1 - axis)))
        parts = (*integers.split(b, b.cast(whole, dtype), _WEIGHT_BITS), fraction)
        taps = (gather(b, b.cast(part, INT64), indices, axis) for part in parts)
        high, low, tiny = (
            b.reduce("sum", b.call("mul", values, factors), [axis + 1], keep_axes=False)
            for values in taps
        )
        low = b.call("add", low, b.call("shift_right", tiny, _WEIGHT_BITS))
        carry, fraction = integers.split(b, low, _WEIGHT_BITS)
        whole = b.call("add", high, carry)
    up = b.call("less", one // 2, b.call("add", fraction, b.call("bit_and", whole, 1)))
    return b.cast(b.call("add", whole, b.cast(up, INT64)), dtype)
