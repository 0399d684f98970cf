"""Depthwise convolution. The other kinds are GEMMs, in ../gemm/."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpurt.backends.gpu import geometry
from gpurt.backends.gpu.geometry import as_volume, volume_window, widest_vector, window_defines
from gpurt.backends.gpu.launch import Launch, Variant
from gpurt.backends.gpu.lowering import LoweringContext, Target, lowering, packed, refusal
from gpurt.ir.dims import at_bound, bound
from gpurt.ir.graph import Node
from gpurt.ir.types import Shape, ceil_div, is_float
from gpurt.ops.conv import Conv
from gpurt.ops.pool import Pool

_WORKGROUP_SIZE = 128
_SMALL_WINDOW = 9  # taps


@refusal(Conv)
@refusal(Pool)
def too_many_axes(op: Conv | Pool, node: Node, target: Target) -> str | None:
    return "its windows have at most 3 axes" if len(op.window.size) > 3 else None


def pads_and_zeros(op: Conv) -> dict[str, int]:
    x_zero, w_zero = op.zero_points
    return {**geometry.window_pads(op.window), "x_zero": x_zero, "w_zero": w_zero}


class Block(NamedTuple):
    """What one thread of kernels/portable/depthwise_conv.c makes."""

    rows: int
    pixels: int
    vector: int

    def threads(self, shape: Shape) -> int:
        count, depth, height, width, channels = shape
        blocks = ceil_div(height, self.rows) * ceil_div(width, self.pixels)
        return count * depth * blocks * (channels // self.vector)


def _blocks(op: Conv, context: LoweringContext, shape: Shape, widest: int) -> list[Block]:
    """The best first. Larger ones share more loads, but must leave the device enough threads."""
    full = geometry.threads_to_fill(context.device)
    runs = [Block(1, pixels, widest) for pixels in (4, 2, 1)]
    runs.sort(key=lambda run: run.pixels > 1 and run.threads(shape) < full // 2)
    window = volume_window(op.window)
    if not context.device.is_gpu or window.size[1] == 1 or not is_float(context.inputs[0].dtype):
        return runs
    # Fewer channels leave registers for more pixels, which convert each input less often.
    if window.taps > _SMALL_WINDOW:
        shapes = (Block(4, 4, 2), Block(2, 4, 2))
    elif max(window.strides) > 1:
        shapes = (Block(1, 2, 4), Block(1, 1, 4))
    else:
        shapes = (Block(2, 2, 4), Block(1, 2, 2))
    large, small = (block._replace(vector=min(block.vector, widest)) for block in shapes)
    ranked = (large, small) if large.threads(shape) >= full // 8 else (small, large)
    return list(dict.fromkeys([*ranked, *runs]))


def _register_budget(op: Conv, context: LoweringContext, threads: int) -> dict[str, int]:
    """CUDA spends it on loading early. That pays unless many threads hide each other's waits."""
    if op.window.taps > _SMALL_WINDOW:
        return {"RESIDENT_WORKGROUPS": 3}
    few = bound(threads) <= geometry.threads_to_fill(context.device) // 2
    return {"RESIDENT_WORKGROUPS": 4} if few else {}


def _depth_last(filters: np.ndarray) -> np.ndarray:
    return np.moveaxis(filters, 0, -1)


@lowering(Conv, priority=1)
def depthwise(op: Conv, context: LoweringContext) -> Iterator[Variant]:
    x, w = context.inputs
    if op.groups == 1 or w.shape[-1] != 1:
        return
    w = w.transposed([*range(1, w.rank), 0]) if w.value is None else packed(w, _depth_last)
    w = w.reshaped((*(1,) * (5 - w.rank), *w.shape[:-2], w.shape[-1]))
    x, y = as_volume(x), context.result.viewed(as_volume)
    multiplier = y.shape[-1] // op.groups
    widest = widest_vector(y.tensor) if multiplier == 1 else 1
    for block in _blocks(op, context, at_bound(y.shape), widest):
        (rows, pixels, vector), threads = block, block.threads(y.shape)
        launch = Launch(
            "portable/depthwise_conv.c",
            geometry.workgroups_for(threads, _WORKGROUP_SIZE),
            _WORKGROUP_SIZE,
            {"x": x, "w": w, "y": y, "threads": threads, **pads_and_zeros(op)},
            {
                "ROWS": rows,
                "PIXELS": pixels,
                "MULTIPLIER": multiplier,
                **_register_budget(op, context, threads),
                **window_defines(op.window),
            },
            vector,
        )
        is_run = rows == 1 and vector == widest
        yield Variant(f"depthwise {pixels if is_run else f'{rows}x{pixels}x{vector}'}", launch)
