"""Views: ops that only change strides and so, as a rule, launch nothing."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from gpurt.ir.codecs import Codec, inverse_permutation
from gpurt.ir.dims import Dim, is_multiple, maximum, same
from gpurt.ir.graph import Op
from gpurt.ir.types import Domain, Shape, TensorType, format_shape
from gpurt.ops.checks import broadcast_shapes, require, require_domain


class Strided(NamedTuple):
    """Element i is at offset + sum(i * strides)."""

    shape: Shape
    strides: tuple[int, ...]
    offset: int


class View(Op):
    only_moves = True

    @abstractmethod
    def restride(self, source: Strided) -> Strided | None:
        """Where the output's elements lie among the input's, if strides can say so."""

    def inverse(self, source: TensorType) -> "View | None":
        """The view that gives the input back, if none of it is lost."""
        return None

    def is_identity(self, source: TensorType) -> bool:
        (y,) = self.infer(source)
        if y.domain != source.domain or not same_sizes(y.shape, source.shape):
            return False
        # With strides that no two axes share, only the identity leaves them as they are.
        distinct = tuple(range(2, 2 + len(y.shape)))
        moved = isinstance(self, Reshape) or self.restride(Strided(y.shape, distinct, 0))
        return moved is True or same_sizes((*moved.strides, moved.offset), (*distinct, 0))  # type: ignore[union-attr]


class AxisPermutation(View):
    @abstractmethod
    def permutation(self, rank: int) -> tuple[int, ...]:
        """For each output axis, the input axis."""

    def permuted(self, x: TensorType, domain: Domain) -> list[TensorType]:
        axes = self.permutation(len(x.shape))
        require(
            sorted(axes) == list(range(len(x.shape))),
            f"{axes} is no permutation of {len(x.shape)} axes",
        )
        return [TensorType(x.dtype, tuple(x.shape[axis] for axis in axes), domain)]

    def restride(self, source: Strided) -> Strided:
        axes = self.permutation(len(source.shape))
        shape = tuple(source.shape[axis] for axis in axes)
        return Strided(shape, tuple(source.strides[axis] for axis in axes), source.offset)

    def inverse(self, source: TensorType) -> View:
        return Transpose(inverse_permutation(self.permutation(len(source.shape))))


@dataclass(frozen=True)
class Transpose(AxisPermutation):
    name = "transpose"
    axes: tuple[int, ...]

    def permutation(self, rank: int) -> tuple[int, ...]:
        return self.axes

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        return self.permuted(inputs[0], Domain.TENSOR)


@dataclass(frozen=True)
class _Encode(AxisPermutation):
    domain: ClassVar[Domain]
    codec: Codec

    def permutation(self, rank: int) -> tuple[int, ...]:
        return self.codec.encoding(rank)

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        require_domain("input", inputs[0], Domain.TENSOR)
        require(self.codec.domain is self.domain, f"{self.codec.name} is no {self.domain.value}")
        return self.permuted(inputs[0], self.domain)


class FeatureEncode(_Encode):
    name = "feature_encode"
    domain = Domain.FEATURE


class FilterEncode(_Encode):
    name = "filter_encode"
    domain = Domain.FILTER


@dataclass(frozen=True)
class FeatureDecode(AxisPermutation):
    name = "feature_decode"
    codec: Codec

    def permutation(self, rank: int) -> tuple[int, ...]:
        return self.codec.decoding(rank)

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        require_domain("input", inputs[0], Domain.FEATURE)
        return self.permuted(inputs[0], Domain.TENSOR)

    def inverse(self, source: TensorType) -> View:
        return FeatureEncode(self.codec)


@dataclass(frozen=True)
class Reshape(View):
    name = "reshape"
    shape: Shape

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        (x,) = inputs
        require(
            all(size >= 0 for size in self.shape) and math.prod(self.shape) == math.prod(x.shape),
            f"cannot reshape {format_shape(x.shape)} to {format_shape(self.shape)}",
        )
        return [TensorType(x.dtype, self.shape)]

    def restride(self, source: Strided) -> Strided | None:
        if 0 in self.shape:
            return Strided(self.shape, (1,) * len(self.shape), source.offset)
        # Deal out the source's runs of evenly spaced elements, innermost first.
        runs = coalesce(source.shape, source.strides)
        left, stride = runs.pop() if runs else (1, 1)
        strides = []
        for size in reversed(self.shape):
            # A Dim that may be 1 is asked only where that matters.
            while runs and not is_multiple(left, size) and left == 1:
                left, stride = runs.pop()
            if runs and left % size:  # the last run holds all that is left
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return Strided(self.shape, tuple(reversed(strides)), source.offset)

    def inverse(self, source: TensorType) -> View:
        return Reshape(source.shape)


@dataclass(frozen=True)
class Slice(View):
    """Along each axis, `shape` elements from `starts`, `steps` apart. Steps may be negative."""

    name = "slice"
    starts: tuple[int, ...]
    shape: Shape
    steps: tuple[int, ...]

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        (x,) = inputs
        for start, count, step, size in zip(
            self.starts, self.shape, self.steps, x.shape, strict=True
        ):
            inside = 0 <= start < size and 0 <= start + (count - 1) * step < size
            require(count == 0 or inside, f"the slice leaves its input of {format_shape(x.shape)}")
        return [TensorType(x.dtype, self.shape, x.domain)]

    def restride(self, source: Strided) -> Strided:
        skipped = sum(a * b for a, b in zip(self.starts, source.strides, strict=True))
        strides = tuple(a * b for a, b in zip(self.steps, source.strides, strict=True))
        return Strided(self.shape, strides, source.offset + (0 if 0 in self.shape else skipped))


@dataclass(frozen=True)
class Broadcast(View):
    name = "broadcast"
    shape: Shape

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        (x,) = inputs
        require(
            broadcast_shapes(x.shape, self.shape) == self.shape,
            f"cannot broadcast {format_shape(x.shape)} to {format_shape(self.shape)}",
        )
        return [TensorType(x.dtype, self.shape)]

    def restride(self, source: Strided) -> Strided:
        added = len(self.shape) - len(source.shape)
        kept = zip(source.shape, source.strides, self.shape[added:], strict=True)
        strides = (0,) * added + tuple(
            0 if same(old, 1) and not same(new, 1) else stride if old == new else 0
            for old, stride, new in kept
        )
        return Strided(self.shape, strides, source.offset)


def same_sizes(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def coalesce(shape: Shape, strides: tuple[int, ...]) -> list[tuple[int, int]]:
    """The fewest (size, stride) pairs that visit the same elements in the same order."""
    runs: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if same(size, 1):
            continue
        # A dense stride counts an empty axis as 1, and an empty tensor has any order.
        spans = (size, maximum(size, 1)) if isinstance(size, Dim) else (size,)
        if runs and any(same(runs[-1][1], span * stride) for span in spans):
            size *= runs.pop()[0]
        runs.append((size, stride))
    return runs
