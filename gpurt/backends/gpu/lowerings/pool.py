"""Pooling."""

from collections.abc import Iterator

from gpurt.backends.gpu import geometry
from gpurt.backends.gpu.geometry import as_volume, window_defines, window_pads
from gpurt.backends.gpu.launch import Launch, Variant
from gpurt.backends.gpu.lowering import Site, lowering
from gpurt.ops.pool import Pool

_GROUP_SIZE = 128


@lowering(Pool)
def pool(op: Pool, site: Site) -> Iterator[Variant]:
    x, y = as_volume(site.inputs[0]), site.result.viewed(as_volume)
    vector = geometry.widest_vector(y.tensor)
    threads = y.tensor.size // vector
    pads = window_pads(op.window) | window_pads(op.window, side=1, prefix="end_pad")
    launch = Launch(
        "portable/pool.c",
        geometry.groups_for(threads, _GROUP_SIZE),
        _GROUP_SIZE,
        {"x": x, "y": y, "threads": threads, **pads},
        {"KIND": op.kind.upper(), "COUNT_PADS": op.count_pads, **window_defines(op.window)},
        vector,
    )
    yield Variant("pool", launch)
