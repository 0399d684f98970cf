"""Gather and Scatter."""

from collections.abc import Iterator

import numpy as np

from gpurt.backends.gpu.geometry import GROUP_SIZE, groups_for, widest_vector
from gpurt.backends.gpu.launch import Argument, IndexMap, Launch, Variant
from gpurt.backends.gpu.lowering import Site, lowering
from gpurt.ir.types import INT32, Shape
from gpurt.ops.indexing import Gather
from gpurt.tensor.tensor import Tensor


def _index_arguments(site: Site, axes: tuple[int, ...]) -> dict[str, Argument]:
    """What indices.h needs."""
    x, indices, *_ = site.inputs
    sizes = site.table(np.array([x.shape[axis] for axis in axes], INT32))
    return {"indices": indices, "sizes": sizes, "fault": site.target.faults.flag_for(site.node)}


def _spread(tensor: Tensor, shape: Shape, without: tuple[int, ...] = ()) -> IndexMap:
    """Counts over `shape`, to which the tensor's leading axes broadcast."""
    moving = [axis not in without and tensor.shape[axis] > 1 for axis in range(len(shape))]
    return IndexMap(
        shape, tuple(s * moves for s, moves in zip(tensor.strides, moving, strict=False))
    )


@lowering(Gather)
def gather(op: Gather, site: Site) -> Iterator[Variant]:
    (x, indices), y = site.inputs, site.result
    whole_rows = x.rank - 1 not in op.axes and indices.shape[-2] == 1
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
        **_index_arguments(site, op.axes),
    }
    launch = Launch(
        "portable/gather.c",
        groups_for(vectors),
        GROUP_SIZE,
        arguments,
        {"AXES": len(op.axes)},
        vector,
    )
    yield Variant("gather", launch)
