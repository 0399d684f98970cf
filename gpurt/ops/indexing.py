"""Reading and writing by index. One Gather and one Scatter serve every kind of indexing."""

import math
from dataclasses import dataclass
from typing import Literal

from gpurt.errors import InputError
from gpurt.ir.graph import Op, Operand
from gpurt.ir.ranges import Range
from gpurt.ir.types import Shape, TensorType, format_shape
from gpurt.ops.builder import Builder, Compressed
from gpurt.ops.checks import (
    broadcast_shapes,
    normalize_axes,
    normalize_axis,
    require,
    require_same_dtype,
)
from gpurt.ops.ranges import positions

Combination = Literal["replace", "add", "mul", "max", "min"]

BAD_INDEX = "an index is out of range; check the inputs that it comes from"


def _check_indices(x: TensorType, indices: TensorType, axes: tuple[int, ...]) -> None:
    require(indices.dtype.kind in "iu", f"indices must be integers, got {indices.dtype}")
    require(
        len(indices.shape) == len(x.shape) + 1 and indices.shape[-1] == len(axes) > 0,
        f"indices of {format_shape(indices.shape)} do not fit {format_shape(x.shape)}",
    )
    if math.prod(indices.shape) and any(x.shape[axis] == 0 for axis in axes):
        raise InputError(BAD_INDEX)


@dataclass(frozen=True)
class Gather(Op):
    """y[i] = x[i, with its coordinates on `axes` replaced by indices[i, :]].

    The indices have one axis more than x, and broadcast against x's other axes. A negative index
    counts from the end, and one that is out of range raises InputError.
    """

    name = "gather"
    takes_epilogue = True
    only_moves = True
    axes: tuple[int, ...]

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        x, indices = inputs
        _check_indices(x, indices, self.axes)
        others = tuple(1 if axis in self.axes else size for axis, size in enumerate(x.shape))
        return [TensorType(x.dtype, broadcast_shapes(others, indices.shape[:-1]))]


@dataclass(frozen=True)
class Scatter(Op):
    """x, with updates[i] combined into the element that Gather would read for i.

    Updates of one element apply in row-major order, so the last one wins a "replace".
    """

    name = "scatter"
    follows_layout = True
    axes: tuple[int, ...]
    combination: Combination = "replace"

    @property
    def only_moves(self) -> bool:  # type: ignore[override]
        return self.combination == "replace"

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        x, indices, updates = inputs
        _check_indices(x, indices, self.axes)
        require_same_dtype(x, updates)
        require(
            broadcast_shapes(indices.shape[:-1], updates.shape) == updates.shape
            and _lies_within(updates.shape, x.shape, self.axes),
            f"updates of {format_shape(updates.shape)} do not fit the data and the indices",
        )
        return [TensorType(x.dtype, x.shape)]

    def reduction_length(self, *inputs: TensorType) -> int:
        return 1 if self.only_moves else math.prod(inputs[2].shape[axis] for axis in self.axes)

    def flops(self, *inputs: TensorType) -> int:
        return 0 if self.only_moves else math.prod(inputs[2].shape)


def gather(b: Builder, x: Operand, indices: Operand, axis: int, batch_axes: int = 0) -> Operand:
    """As numpy.take. The first `batch_axes` axes of x and of the indices go together."""
    axis = normalize_axis(axis, x.rank)
    require(
        0 <= batch_axes <= axis and indices.shape[:batch_axes] == x.shape[:batch_axes],
        f"{x!r} and {indices!r} do not share {batch_axes} leading axes",
    )
    if isinstance(x, Compressed) and axis == 0 and (rows := x.rows(b, indices)):
        return rows
    before, after, picked = x.shape[:axis], x.shape[axis + 1 :], indices.shape[batch_axes:]
    if indices.value is not None and indices.size == 1 and indices.dtype.kind in "iu":
        index, size = int(indices.value.item()), x.shape[axis]
        if not -size <= index < size:
            raise InputError(BAD_INDEX)
        first = index + size if index < 0 else index
        y = b.slice(x, {axis: Range(first, first + 1)})
    else:
        spread = b.reshape(x, (*before, x.shape[axis], *(1,) * (len(picked) - 1), *after))
        leading = before[:batch_axes] + (1,) * (axis - batch_axes)
        aligned = b.reshape(indices, (*leading, *(picked or (1,)), *(1,) * len(after), 1))
        y = b.apply(Gather((axis,)), spread, aligned)
    return b.reshape(y, before + picked + after)


def gather_elements(b: Builder, x: Operand, indices: Operand, axis: int) -> Operand:
    """One element for each index, as torch.gather."""
    axis = normalize_axis(axis, x.rank)
    require(_lies_within(indices.shape, x.shape, (axis,)), f"{indices!r} does not fit {x!r}")
    part = b.slice(x, {i: Range(0, size) for i, size in enumerate(indices.shape) if i != axis})
    return b.apply(Gather((axis,)), part, b.reshape(indices, (*indices.shape, 1)))


def gather_nd(b: Builder, x: Operand, indices: Operand, batch_axes: int = 0) -> Operand:
    """The last axis of the indices holds coordinates on x's first axes after the batch."""
    axes, aligned = _coordinates(b, x, indices, batch_axes)
    y = b.apply(Gather(axes), x, aligned)
    return b.reshape(y, indices.shape[:-1] + x.shape[axes[-1] + 1 :])


def scatter_elements(
    b: Builder,
    x: Operand,
    indices: Operand,
    updates: Operand,
    axis: int,
    combination: Combination = "replace",
) -> Operand:
    """The inverse of `gather_elements`. The indices may broadcast to the updates."""
    op = Scatter((normalize_axis(axis, x.rank),), combination)
    return b.apply(op, x, b.reshape(indices, (*indices.shape, 1)), updates)


def scatter_nd(
    b: Builder, x: Operand, indices: Operand, updates: Operand, combination: Combination = "replace"
) -> Operand:
    """The inverse of `gather_nd`."""
    axes, aligned = _coordinates(b, x, indices, 0)
    slices = x.shape[len(axes) :]
    require(
        updates.shape == indices.shape[:-1] + slices,
        f"the updates {updates!r} do not fit {x!r} and the indices {indices!r}",
    )
    updates = b.reshape(updates, aligned.shape[: len(axes)] + slices)
    return b.apply(Scatter(axes, combination), x, aligned, updates)


def reverse_sequences(
    b: Builder, x: Operand, lengths: Operand, time_axis: int, batch_axis: int
) -> Operand:
    """Reverses the first lengths[i] steps of each sequence i."""
    time_axis, batch_axis = normalize_axes((time_axis, batch_axis), x.rank)
    require(lengths.shape == (x.shape[batch_axis],), f"{lengths!r} does not fit the batch of {x!r}")
    lengths = b.reshape(lengths, [n if i == batch_axis else 1 for i, n in enumerate(x.shape)])
    steps = positions(b, x.shape[time_axis], time_axis - x.rank, lengths.dtype)
    mirrored = b.call("sub", b.call("sub", lengths, 1), steps)
    sources = b.call("where", b.call("less", steps, lengths), mirrored, steps)
    return b.apply(Gather((time_axis,)), x, b.reshape(sources, (*sources.shape, 1)))


def _lies_within(part: Shape, whole: Shape, except_axes: tuple[int, ...]) -> bool:
    return len(part) == len(whole) and all(
        size <= whole[axis] for axis, size in enumerate(part) if axis not in except_axes
    )


def _coordinates(
    b: Builder, x: Operand, indices: Operand, batch_axes: int
) -> tuple[tuple[int, ...], Operand]:
    """The axes that lists of coordinates index, and the lists in the shape that the ops take."""
    require(
        0 <= batch_axes < indices.rank and 0 < indices.shape[-1] <= x.rank - batch_axes,
        f"the indices {indices!r} do not fit {x!r}",
    )
    batch, depth = indices.shape[:batch_axes], indices.shape[-1]
    count = math.prod(indices.shape[batch_axes:-1])
    aligned = b.reshape(indices, (*batch, count, *(1,) * (x.rank - batch_axes - 1), depth))
    return tuple(range(batch_axes, batch_axes + depth)), aligned
