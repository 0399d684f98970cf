"""Resizing."""

from collections.abc import Iterator

import numpy as np

from gpurt.backends.gpu.geometry import WORKGROUP_SIZE, widest_vector, workgroups_for
from gpurt.backends.gpu.launch import Argument, IndexMap, Launch, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.ir.types import FLOAT32, INT32
from gpurt.ops.resize import Resize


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
        if sampling is None:
            axis, stride, sources, weights = -1, 0, np.zeros((1, 1), INT32), np.ones((1, 1))
        else:
            axis, stride = sampling.axis, x.strides[sampling.axis]
            sources, weights = op.interpolation.taps(sampling, x.shape[axis])
        arguments[f"along_{name}"] = IndexMap(y.shape, tuple(int(i == axis) for i in order))
        arguments[f"stride_{name}"] = stride
        arguments[f"sources_{name}"] = context.table(sources)
        if op.interpolation.kind != "nearest":
            arguments[f"weights_{name}"] = context.table(weights.astype(FLOAT32))
        defines[f"TAPS_{name.upper()}"] = sources.shape[1]
    workgroups = workgroups_for(vectors)
    launch = Launch("portable/resize.c", workgroups, WORKGROUP_SIZE, arguments, defines, vector)
    yield Variant("resize", launch)
