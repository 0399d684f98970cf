"""Pooling, and the windows that convolutions share with it."""

from collections.abc import Sequence

import numpy as np

from gpurt.frontends.tflite.fixed_point import clamped, stored_bounds, summable
from gpurt.frontends.tflite.operator import TfliteNode, operator, quantized_operator
from gpurt.ir.codecs import NHWC
from gpurt.ir.dims import dims_in, same
from gpurt.ir.graph import Operand
from gpurt.ir.types import INT32
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.pool import Pool, PoolKind
from gpurt.ops.quantized import per_channel
from gpurt.ops.window import Window


def per_axis(node: TfliteNode, option: str, rank: int) -> list[int]:
    """An option such as "stride_{}" for each spatial axis. Where a schema has none, it is 1."""
    return [node.option(option.format(axis), 1) for axis in "dhw"[5 - rank :]]


def window_of(node: TfliteNode, x: Operand, size: Sequence[int]) -> Window:
    padding = node.option("padding")
    require(padding in (0, 1), f"unknown padding {padding}")
    strides, dilations = (
        per_axis(node, name, x.rank) for name in ("stride_{}", "dilation_{}_factor")
    )
    return Window.over(x.shape[1:-1], size, strides, dilations, "valid" if padding else "same")


def _pool_window(node: TfliteNode) -> Window:
    size = node.option("filter_height"), node.option("filter_width")
    return window_of(node, node.ranked(0, 4), size)


def _pooled(b: Builder, kind: PoolKind, x: Operand, window: Window) -> Operand:
    if all(map(same, window.size, x.shape[1:3])) and not window.is_padded:
        # A reduction spreads each channel over many threads, where a pool would give it one.
        return b.reduce("mean" if kind == "average" else kind, x, (1, 2))
    return b.pool(Pool(kind, window), x, NHWC)


@operator("AVERAGE_POOL_2D", "MAX_POOL_2D")
def pool(b: Builder, node: TfliteNode) -> Operand:
    kind: PoolKind = "max" if node.type == "MAX_POOL_2D" else "average"
    return node.activated(b, _pooled(b, kind, node[0], _pool_window(node)))


@operator("L2_POOL_2D")
def l2_pool(b: Builder, node: TfliteNode) -> Operand:
    squares = _pooled(b, "average", b.call("mul", node[0], node[0]), _pool_window(node))
    return node.activated(b, b.call("sqrt", squares))


@quantized_operator("MAX_POOL_2D")
def quantized_max_pool(b: Builder, node: TfliteNode) -> Operand:
    y = _pooled(b, "max", node[0], _pool_window(node))
    return clamped(b, y, node.output_scheme, node.clamp)


@quantized_operator("AVERAGE_POOL_2D")
def quantized_average_pool(b: Builder, node: TfliteNode) -> Operand:
    """The mean of the stored integers, with ties away from zero."""
    x, window = node[0], _pool_window(node)
    sums, extent = _pooled(b, "sum", summable(b, x), window), x.shape[1:3]
    if not window.is_padded:
        counts, halves = (b.constant(n, INT32) for n in (window.taps, window.taps // 2))
    elif dims_in(extent):
        counts = b.tabulated(INT32, (*sums.shape[1:3], 1), _taps_inside, window, extent)
        halves = b.call("shift_right", counts, 1)
    else:
        inside = _taps_inside(window, extent)
        counts, halves = (per_channel(b, n, INT32) for n in (inside, inside // 2))
    half = b.call("mul", b.call("sign", sums), halves)
    means = b.call("div", b.call("add", sums, half), counts)
    return b.cast(b.clip(means, *stored_bounds(node.output_scheme, node.clamp)), x.dtype)


def _taps_inside(window: Window, extent: tuple[int, ...]) -> np.ndarray:
    """For each output pixel, with an axis for the channels."""
    counts = []
    for axis, outputs in enumerate(window.output_extent(extent)):
        starts = np.arange(outputs) * window.strides[axis] - window.pads[axis][0]
        counts.append(np.minimum(starts + window.size[axis], extent[axis]) - np.maximum(starts, 0))
    return np.outer(*counts)[..., None]
