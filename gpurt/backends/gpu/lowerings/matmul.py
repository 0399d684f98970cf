"""The portable matrix product."""

import math
from collections.abc import Iterator

from gpurt.backends.gpu.geometry import widest_vector
from gpurt.backends.gpu.launch import IndexMap, Launch, Variant
from gpurt.backends.gpu.lowering import Site, lowering
from gpurt.backends.gpu.lowerings.tiling import best_tile
from gpurt.ops.matmul import MatMul


@lowering(MatMul)
def matmul(op: MatMul, site: Site) -> Iterator[Variant]:
    y = site.result
    a, b = (x.broadcast((*y.shape[:-2], *x.shape[-2:])) for x in site.inputs)
    # With one right-hand matrix, the whole batch is a single tall product.
    batch = math.prod(y.shape[:-2]) if any(b.strides[:-2]) else 1
    rows, cols = math.prod(y.shape[:-1]) // batch, y.shape[-1]
    tile = best_tile(site.device, rows, cols, batch)
    launch = Launch(
        "portable/matmul.c",
        batch * tile.groups(rows, cols),
        tile.group_size,
        {
            "a": a,
            "b": b,
            "y": y,
            "b_matrix": IndexMap.over(b, range(b.rank - 2)),
            "b_line": b.strides[-2],
            "rows": rows,
            "cols": cols,
            "depth": a.shape[-1],
            "a_zero": op.zero_points[0],
            "b_zero": op.zero_points[1],
        },
        tile.defines,
        math.gcd(widest_vector(y.tensor), tile.thread_cols),
    )
    yield Variant(tile.name, launch)
