"""Gather and Scatter."""

import math
from collections.abc import Iterator

import numpy as np

from gpurt.backends.gpu.geometry import WORKGROUP_SIZE, widest_vector, workgroups_for
from gpurt.backends.gpu.launch import Argument, IndexMap, Launch, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.backends.gpu.lowerings.elementwise import map_launch
from gpurt.backends.gpu.lowerings.ordering import sort_rows
from gpurt.ir.codecs import inverse_permutation
from gpurt.ir.dims import same
from gpurt.ir.types import BOOL, INT32, Shape
from gpurt.ops.indexing import Gather, Scatter
from gpurt.tensor.tensor import Tensor


def index_arguments(
    context: LoweringContext, indices: Tensor, axes: tuple[int, ...]
) -> dict[str, Argument]:
    """What indices.h needs, to index those axes of the first input."""
    lengths = tuple(context.inputs[0].shape[axis] for axis in axes)
    sizes = context.table_of(INT32, (len(axes),), np.array, lengths)
    return {
        "indices": indices,
        "sizes": sizes,
        "fault": context.target.faults.flag_for(context.node),
    }


def _spread(tensor: Tensor, shape: Shape, without: tuple[int, ...] = ()) -> IndexMap:
    """Counts over `shape`, to which the tensor's leading axes broadcast."""
    still = {
        *without,
        *(
            axis
            for axis, size in enumerate(tensor.shape)
            if same(size, 1)
            or (
                axis not in without
                and axis < len(shape)
                and not same(size, shape[axis])
                and size == 1
            )
        ),
    }
    return IndexMap(shape, tuple(0 if i in still else tensor.strides[i] for i in range(len(shape))))


@lowering(Gather)
def gather(op: Gather, context: LoweringContext) -> Iterator[Variant]:
    (x, indices), y = context.inputs, context.result
    whole_rows = x.rank - 1 not in op.axes and same(indices.shape[-2], 1)
    vector = widest_vector(y.tensor) if whole_rows else 1
    vectors = y.tensor.size // vector
    arguments: dict[str, Argument] = {
        "x": x,
        "y": y,
        "unindexed": _spread(x, y.shape, without=op.axes),
        "indexed": IndexMap.over(x, op.axes),
        "index_of": _spread(indices, y.shape),
        "vectors": vectors,
        "cols": y.shape[-1],
        **index_arguments(context, indices, op.axes),
    }
    launch = Launch(
        "portable/gather.c",
        workgroups_for(vectors),
        WORKGROUP_SIZE,
        arguments,
        {"AXES": len(op.axes)},
        vector,
    )
    yield Variant("gather", launch)


@lowering(Scatter)
def scatter(op: Scatter, context: LoweringContext) -> Iterator[Variant]:
    """Sorts the updates by their targets, so that one thread applies all those of an element."""
    (x, indices, updates), (y,) = context.inputs, context.outputs
    copy = map_launch(y, None, x)
    if updates.size == 0:
        yield Variant("copy", copy)
        return
    others = [axis for axis in range(x.rank) if axis not in op.axes]
    # Only updates that differ on the indexed axes alone can meet: they make up one list.
    shape = tuple(updates.shape[i] if i in op.axes else indices.shape[i] for i in range(x.rank))
    length = math.prod(shape[axis] for axis in op.axes)
    lists = (math.prod(shape) // length, length)
    targets, ranked, order = (context.scratch(INT32, lists) for _ in range(3))
    listed = indices.broadcast((*shape, len(op.axes)))
    locating: dict[str, Argument] = {
        "targets": targets,
        "index_of": IndexMap.over(listed, [*others, *op.axes]),
        "count": targets.size,
        **index_arguments(context, indices, op.axes),
    }
    locate = Launch(
        "portable/scatter_targets.c",
        workgroups_for(targets.size),
        WORKGROUP_SIZE,
        locating,
        {"AXES": len(op.axes)},
    )
    sorting, scratch = sort_rows(context, targets, ranked, order)
    entries = targets.reshaped([shape[axis] for axis in (*others, *op.axes)])
    entries = entries.transposed(inverse_permutation((*others, *op.axes)))
    arguments: dict[str, Argument] = {
        "updates": updates,
        "targets": ranked,
        "order": order,
        "y": y,
        "entry_of": _spread(entries, updates.shape),
        "update_start": _spread(updates, updates.shape, without=op.axes),
        "update_place": IndexMap.over(updates, op.axes),
        "y_start": _spread(y, updates.shape, without=op.axes),
        "y_place": IndexMap.over(y, op.axes),
        "count": updates.size,
        "length": length,
    }
    kind = op.combination
    if y.dtype == BOOL:  # true + true must stay 1
        kind = "max" if kind == "add" else kind
    defines: dict[str, int | str] = {} if kind == "replace" else {"COMBINE": f"y_function({kind})"}
    apply = Launch(
        "portable/scatter.c", workgroups_for(updates.size), WORKGROUP_SIZE, arguments, defines
    )
    scratch += [targets, ranked, order]
    yield Variant("sorted scatter", copy, locate, *sorting, apply, scratch=scratch)
