"""Resizing."""

from collections.abc import Iterator

import numpy as np

from gpurt.backends.gpu.geometry import WORKGROUP_SIZE, widest_vector, workgroups_for
from gpurt.backends.gpu.launch import Argument, IndexMap, Launch, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.ir.types import FLOAT32, INT32
from gpurt.ops.resize import AnySampling, Interpolation, Resize


def _table(
    interpolation: Interpolation, sampling: AnySampling | None, length: int, which: int
) -> np.ndarray:
    """The sources (0) or their weights (1). An axis that is not there has one of each."""
    return (
        np.full((1, 1), which) if sampling is None else interpolation.taps(sampling, length)[which]
    )


@lowering(Resize)
def resize(op: Resize, context: LoweringContext) -> Iterator[Variant]:
    (x,), order = context.inputs, context.outputs[0].descriptor.order
    y = context.result.viewed(lambda tensor: tensor.transposed(order))
    resized = [sampling.axis for sampling in op.samplings]
    vector = 1 if order[-1] in resized else widest_vector(y.tensor)
    vectors = y.tensor.size // vector
    arguments: dict[str, Argument] = {
        "x": x.transposed(order),
        "y": y,
        "others": IndexMap(y.shape, tuple(0 if i in resized else x.strides[i] for i in order)),
        "vectors": vectors,
        "cols": y.shape[-1],
    }
    defines: dict[str, int | str] = {}
    for name, sampling in zip("ab", (*op.samplings, None), strict=False):
        axis = -1 if sampling is None else sampling.axis
        is_nearest = op.interpolation.kind == "nearest"
        taps = 1 if is_nearest or sampling is None else 2 * op.interpolation.reach(sampling)
        shape, given = (
            (sampling.size if sampling else 1, taps),
            (op.interpolation, sampling, x.shape[axis] if sampling else 1),
        )
        arguments[f"along_{name}"] = IndexMap(y.shape, tuple(int(i == axis) for i in order))
        arguments[f"stride_{name}"] = 0 if sampling is None else x.strides[axis]
        arguments[f"sources_{name}"] = context.table_of(INT32, shape, _table, *given, 0)
        if not is_nearest:
            arguments[f"weights_{name}"] = context.table_of(FLOAT32, shape, _table, *given, 1)
        defines[f"TAPS_{name.upper()}"] = taps
    workgroups = workgroups_for(vectors)
    launch = Launch("portable/resize.c", workgroups, WORKGROUP_SIZE, arguments, defines, vector)
    yield Variant("resize", launch)
