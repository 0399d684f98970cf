"""Pooling."""

from collections.abc import Iterator

from gpurt.backends.gpu import geometry
from gpurt.backends.gpu.geometry import as_volume, window_defines, window_pads
from gpurt.backends.gpu.launch import Launch, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.ops.pool import Pool

_WORKGROUP_SIZE = 128


@lowering(Pool)
def pool(op: Pool, context: LoweringContext) -> Iterator[Variant]:
    x, y = as_volume(context.inputs[0]), context.result.viewed(as_volume)
    vector = geometry.widest_vector(y.tensor)
    threads = y.tensor.size // vector
    pads = window_pads(op.window) | window_pads(op.window, side=1, prefix="end_pad")
    launch = Launch(
        "portable/pool.c",
        geometry.workgroups_for(threads, _WORKGROUP_SIZE),
        _WORKGROUP_SIZE,
        {"x": x, "y": y, "threads": threads, **pads},
        {"KIND": op.kind.upper(), "COUNT_PADS": op.count_pads, **window_defines(op.window)},
        vector,
    )
    yield Variant("pool", launch)
