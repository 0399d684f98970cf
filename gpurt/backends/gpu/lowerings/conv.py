"""Portable convolution: depthwise, or a tiled implicit matrix product."""

import math
from collections.abc import Iterator

import numpy as np

from gpurt.backends.gpu import geometry
from gpurt.backends.gpu.geometry import as_volume, widest_vector, window_defines, window_pads
from gpurt.backends.gpu.launch import Launch, Variant
from gpurt.backends.gpu.lowering import Site, Target, lowering, packed, refusal
from gpurt.backends.gpu.lowerings.tiling import best_tile
from gpurt.ir.graph import Node
from gpurt.ir.types import ceil_div
from gpurt.ops.conv import Conv
from gpurt.ops.pool import Pool

_DEPTHWISE_GROUP_SIZE = 128


@refusal(Conv)
@refusal(Pool)
def too_many_axes(op: Conv | Pool, node: Node, target: Target) -> str | None:
    return "its windows have at most 3 axes" if len(op.window.size) > 3 else None


def _pads_and_zeros(op: Conv) -> dict[str, int]:
    return {**window_pads(op.window), "x_zero": op.zero_points[0], "w_zero": op.zero_points[1]}


def _depth_last(filters: np.ndarray) -> np.ndarray:
    return np.moveaxis(filters, 0, -1)


@lowering(Conv, priority=1)
def depthwise(op: Conv, site: Site) -> Iterator[Variant]:
    x, w = site.inputs
    if op.groups == 1 or w.shape[-1] != 1:
        return
    w = w.transposed([*range(1, w.rank), 0]) if w.value is None else packed(w, _depth_last)
    w = w.reshaped((*(1,) * (5 - w.rank), *w.shape[:-2], w.shape[-1]))
    x, y = as_volume(x), site.result.viewed(as_volume)
    multiplier = y.shape[-1] // op.groups
    vector = widest_vector(y.tensor) if multiplier == 1 else 1
    lines, width = math.prod(y.shape[:3]), y.shape[3]

    def threads(pixels: int) -> int:
        return lines * ceil_div(width, pixels) * (y.shape[-1] // vector)

    # Longer runs share more loads, but only pay while they leave the device enough threads.
    enough = geometry.threads_to_fill(site.device) // 2
    for pixels in sorted((4, 2, 1), key=lambda n: n > 1 and threads(n) < enough):
        launch = Launch(
            "portable/depthwise_conv.c",
            geometry.groups_for(threads(pixels), _DEPTHWISE_GROUP_SIZE),
            _DEPTHWISE_GROUP_SIZE,
            {"x": x, "w": w, "y": y, "threads": threads(pixels), **_pads_and_zeros(op)},
            {"PIXELS": pixels, "MULTIPLIER": multiplier, **window_defines(op.window)},
            vector,
        )
        yield Variant(f"depthwise {pixels}", launch)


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
            **_pads_and_zeros(op),
        },
        tile.defines | window_defines(op.window),
        math.gcd(widest_vector(y.tensor), tile.thread_cols, depth_out),
    )
    yield Variant(tile.name, launch)
