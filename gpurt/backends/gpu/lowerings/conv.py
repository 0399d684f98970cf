"""The convolution that takes any strides: a tiled implicit matrix product."""

import math
from collections.abc import Iterator

from gpurt.backends.gpu.geometry import as_volume, widest_vector, window_defines, window_pads
from gpurt.backends.gpu.launch import Launch, Variant
from gpurt.backends.gpu.lowering import Site, Target, lowering, refusal
from gpurt.backends.gpu.lowerings.tiling import best_tile
from gpurt.ir.graph import Node
from gpurt.ops.conv import Conv
from gpurt.ops.pool import Pool


@refusal(Conv)
@refusal(Pool)
def too_many_axes(op: Conv | Pool, node: Node, target: Target) -> str | None:
    return "its windows have at most 3 axes" if len(op.window.size) > 3 else None


def pads_and_zeros(op: Conv) -> dict[str, int]:
    return {**window_pads(op.window), "x_zero": op.zero_points[0], "w_zero": op.zero_points[1]}


@lowering(Conv)
def implicit_gemm(op: Conv, site: Site) -> Iterator[Variant]:
    x, w = map(as_volume, site.inputs)
    y = site.result.viewed(as_volume)
    pixels, depth_out = math.prod(y.shape[:-1]), y.shape[-1] // op.groups
    tile = best_tile(site.device, pixels, depth_out, op.groups)
    launch = Launch(
        "portable/conv.c",
        op.groups * tile.groups(pixels, depth_out),
        tile.group_size,
        {
            "x": x,
            "w": w,
            "y": y,
            "pixels": pixels,
            "depth_in": w.shape[-1],
            "depth_out": depth_out,
            **pads_and_zeros(op),
        },
        tile.defines | window_defines(op.window),
        math.gcd(widest_vector(y.tensor), tile.thread_cols, depth_out),
    )
    yield Variant(tile.name, launch)
