"""How a tensor's elements lie in its buffer."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpurt.ir.dims import at_bound, bound, current, dims_in, gcd, is_multiple, maximum, same
from gpurt.ir.types import DType, Shape
from gpurt.ops import views
from gpurt.ops.window import Pads

ROOT_ALIGNMENT = 256  # bytes; every root tensor starts on a multiple


class Layout(NamedTuple):
    """A stride order, outermost axis first, and the unused elements around each axis."""

    order: tuple[int, ...]
    padding: Pads | None = None
    zero_padded: bool = False  # the producer writes zeros in the padding, and users rely on it

    @classmethod
    def row_major(cls, rank: int) -> "Layout":
        return cls(tuple(range(rank)))

    def padded_shape(self, shape: Shape) -> Shape:
        if self.padding is None:
            return shape
        return tuple(size + sum(pads) for size, pads in zip(shape, self.padding, strict=True))

    def describe(self, dtype: DType, shape: Shape) -> "Descriptor":
        padded, strides, stride = self.padded_shape(shape), [0] * len(shape), 1
        for axis in reversed(self.order):
            strides[axis] = stride
            stride *= maximum(padded[axis], 1)
        if self.padding is None:
            return Descriptor(dtype, shape, tuple(strides))
        offset = sum(pads[0] * stride for pads, stride in zip(self.padding, strides, strict=True))
        return Descriptor(dtype, shape, tuple(strides), offset, self.padding, self.zero_padded)


@dataclass(frozen=True)
class Descriptor:
    """Axis 0 is the outermost. Strides and offset count elements from the root's start."""

    dtype: DType
    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0
    padding: Pads | None = None
    zero_padded: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    def in_latest_run(self) -> "Descriptor":
        if not self._varies:
            return self
        sizes = current((self.shape, self.strides, self.offset, self.padding))
        return Descriptor(self.dtype, *sizes, self.zero_padded)

    @cached_property
    def _varies(self) -> bool:
        return bool(dims_in((self.shape, self.strides, self.offset, self.padding)))

    @property
    def order(self) -> tuple[int, ...]:
        """The axes from the largest stride to the smallest."""
        # A unit axis shares its stride with the axis outside it.
        keys = [
            (-bound(abs(s)), bound(n) == 1) for n, s in zip(self.shape, self.strides, strict=True)
        ]
        return tuple(sorted(range(self.rank), key=keys.__getitem__))

    def has_order(self, order: Iterable[int]) -> bool:
        """Whether strides fall along these axes. Unit and broadcast axes fit anywhere."""
        shape, steps = at_bound((self.shape, tuple(map(abs, self.strides))))
        strides = [steps[i] for i in order if shape[i] > 1 and steps[i]]
        return strides == sorted(strides, reverse=True)

    @property
    def inner_axis(self) -> int | None:
        """The axis along which neighbours are adjacent in memory."""
        axes = enumerate(zip(self.shape, self.strides, strict=True))
        return next((i for i, (n, stride) in axes if bound(n) > 1 and same(stride, 1)), None)

    @cached_property
    def is_dense(self) -> bool:
        """Row-major, with no gaps."""
        runs = views.coalesce(self.shape, self.strides)
        return bound(self.size) <= 1 or (len(runs) == 1 and same(runs[0][1], 1))

    def alignment(self, axis: int = -1) -> int:
        """The bytes on a multiple of which every row along `axis` starts."""
        axis = axis % self.rank if self.rank else 0
        steps = (s for i, s in enumerate(self.strides) if i != axis and bound(self.shape[i]) > 1)
        return math.gcd(gcd(self.offset, *steps) * self.dtype.itemsize, ROOT_ALIGNMENT)

    def holds_vectors(self, width: int, axis: int = -1) -> bool:
        """Whether rows along `axis` divide into aligned runs of `width` adjacent elements."""
        return width == 1 or (
            self.rank > 0
            and same(self.strides[axis], 1)
            and is_multiple(self.shape[axis], width)
            and self.alignment(axis) % (width * self.dtype.itemsize) == 0
        )

    @property
    def span(self) -> int:
        """How many elements lie from its lowest to its highest."""
        reaches = ((n - 1) * abs(step) for n, step in zip(self.shape, self.strides, strict=True))
        return sum(reaches) + 1 if self.size else 0

    @property
    def extent(self) -> range:
        """From the lowest element's position to just past the highest, in the latest run."""
        return self.in_latest_run()._extent

    @cached_property
    def _extent(self) -> range:
        if self.size == 0:
            return range(0)
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        low = self.offset + sum(reach for reach in reaches if reach < 0)
        return range(low, low + sum(map(abs, reaches)) + 1)

    def with_padding(self) -> "Descriptor":
        """The elements and their padding, as one tensor."""
        if self.padding is None:
            return self
        shape = tuple(n + sum(pads) for n, pads in zip(self.shape, self.padding, strict=True))
        before = sum(p[0] * stride for p, stride in zip(self.padding, self.strides, strict=True))
        return Descriptor(self.dtype, shape, self.strides, self.offset - before)

    def viewed(self, view: views.View) -> "Descriptor | None":
        """None if the view needs a copy."""
        strided = view.restride(views.Strided(self.shape, self.strides, self.offset))
        if strided is None:
            return None
        if self.padding is not None and isinstance(view, views.AxisPermutation):
            padding = tuple(self.padding[axis] for axis in view.permutation(self.rank))
            return Descriptor(self.dtype, *strided, padding, self.zero_padded)
        return Descriptor(self.dtype, *strided)

    def array_in(self, memory: np.ndarray, first: int = 0) -> np.ndarray:
        """The tensor as a numpy view of `memory`: the root's bytes from element `first` on."""
        self = self.in_latest_run()
        if self.size == 0:
            return np.empty(self.shape, self.dtype)
        itemsize = self.dtype.itemsize
        strides = tuple(stride * itemsize for stride in self.strides)
        return np.ndarray(self.shape, self.dtype, memory, (self.offset - first) * itemsize, strides)
