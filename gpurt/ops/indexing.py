"""Reading and writing by index. One Gather and one Scatter serve every kind of indexing."""

import math
from dataclasses import dataclass

from gpurt.errors import InputError
from gpurt.ir.graph import Op, Operand
from gpurt.ir.types import Shape, TensorType, format_shape
from gpurt.ops.builder import Builder
from gpurt.ops.checks import broadcast_shapes, normalize_axis, require

BAD_INDEX = "an index is out of range; check the inputs that it comes from"


def _indexed_shape(x: TensorType, indices: TensorType, axes: tuple[int, ...]) -> Shape:
    require(indices.dtype.kind in "iu", f"indices must be integers, got {indices.dtype}")
    require(
        len(indices.shape) == len(x.shape) + 1 and indices.shape[-1] == len(axes) > 0,
        f"indices of {format_shape(indices.shape)} do not fit {format_shape(x.shape)}",
    )
    others = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    shape = broadcast_shapes(others, indices.shape[:-1])
    if math.prod(shape) and not math.prod(x.shape):
        raise InputError(BAD_INDEX)
    return shape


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
        return [TensorType(x.dtype, _indexed_shape(x, indices, self.axes))]


def gather(b: Builder, x: Operand, indices: Operand, axis: int, batch_axes: int = 0) -> Operand:
    """As numpy.take. The first `batch_axes` axes of x and of the indices go together."""
    axis = normalize_axis(axis, x.rank)
    require(
        0 <= batch_axes <= axis and indices.shape[:batch_axes] == x.shape[:batch_axes],
        f"{x!r} and {indices!r} do not share {batch_axes} leading axes",
    )
    before, after, picked = x.shape[:axis], x.shape[axis + 1 :], indices.shape[batch_axes:]
    if indices.value is not None and indices.size == 1 and indices.dtype.kind in "iu":
        index, size = int(indices.value.item()), x.shape[axis]
        if not -size <= index < size:
            raise InputError(BAD_INDEX)
        y = b.slice(x, {axis: range(index % size, index % size + 1)})
    else:
        spread = b.reshape(x, (*before, x.shape[axis], *(1,) * (len(picked) - 1), *after))
        leading = before[:batch_axes] + (1,) * (axis - batch_axes)
        aligned = b.reshape(indices, (*leading, *(picked or (1,)), *(1,) * len(after), 1))
        y = b.apply(Gather((axis,)), spread, aligned)
    return b.reshape(y, before + picked + after)


def gather_elements(b: Builder, x: Operand, indices: Operand, axis: int) -> Operand:
    """One element for each index, as torch.gather."""
    axis = normalize_axis(axis, x.rank)
    _require_within(indices, x, axis)
    part = b.slice(x, {i: range(size) for i, size in enumerate(indices.shape) if i != axis})
    return b.apply(Gather((axis,)), part, b.reshape(indices, (*indices.shape, 1)))


def gather_nd(b: Builder, x: Operand, indices: Operand, batch_axes: int = 0) -> Operand:
    """The last axis of the indices holds coordinates on x's first axes after the batch."""
    axes, aligned = _coordinates(b, x, indices, batch_axes)
    y = b.apply(Gather(axes), x, aligned)
    return b.reshape(y, indices.shape[:-1] + x.shape[axes[-1] + 1 :])


def _require_within(indices: Operand, x: Operand, axis: int) -> None:
    require(
        indices.rank == x.rank
        and all(size <= x.shape[i] for i, size in enumerate(indices.shape) if i != axis),
        f"the indices {indices!r} do not fit {x!r}",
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
