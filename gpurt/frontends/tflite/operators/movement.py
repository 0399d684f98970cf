"""Operators that join, cut, pad or rearrange."""

import itertools
import math

import numpy as np

from gpurt.frontends.tflite.fixed_point import clamped
from gpurt.frontends.tflite.operator import TfliteNode, operator
from gpurt.frontends.tflite.operators.shapes import unsqueezed
from gpurt.ir.dims import minimum
from gpurt.ir.graph import Operand
from gpurt.ir.ranges import Range
from gpurt.ir.types import FLOAT32, INT16
from gpurt.ops import rearrange
from gpurt.ops.builder import Builder
from gpurt.ops.checks import normalize_axes, normalize_axis, require
from gpurt.ops.quantized import saturate


def _on_output_scale(b: Builder, node: TfliteNode, position: int) -> Operand:
    x = node[position]
    if (
        x.dtype == INT16
        or not node.is_quantized(position)
        or node.scheme(position) == node.output_scheme
    ):
        return x
    source, target = node.scheme(position), node.output_scheme
    factor = np.float32(source.scale) * (1 / np.float32(target.scale))
    scaled = b.call("strict_mul", b.cast(x, FLOAT32), float(factor))
    steps = b.call("add", scaled, float(-source.zero_point * factor))
    return saturate(b, b.call("round_away", steps), target)


def _parts(b: Builder, node: TfliteNode) -> list[Operand]:
    return [_on_output_scale(b, node, position) for position in range(len(node.all))]


@operator("CONCATENATION", data_input=None)
def concatenation(b: Builder, node: TfliteNode) -> Operand:
    y = b.concat(_parts(b, node), node.option("axis", 0))
    return (
        clamped(b, y, node.output_scheme, node.clamp)
        if node.is_quantized()
        else node.activated(b, y)
    )


@operator("PACK", data_input=None)
def pack(b: Builder, node: TfliteNode) -> Operand:
    axis = node.option("axis", 0)
    return b.concat([unsqueezed(b, x, axis) for x in _parts(b, node)], axis)


@operator("UNPACK", data_input=None)
def unpack(b: Builder, node: TfliteNode) -> list[Operand]:
    x, axis = node[0], normalize_axis(node.option("axis", 0), node[0].rank)
    parts = rearrange.split(b, x, axis, [1] * len(node.operator.outputs))
    return [b.reshape(part, x.shape[:axis] + x.shape[axis + 1 :]) for part in parts]


@operator("SPLIT", data_input=None)
def split(b: Builder, node: TfliteNode) -> list[Operand]:
    x, count = node[1], len(node.operator.outputs)
    axis = normalize_axis(node.integers(b, 0, 1)[0], x.rank)
    return rearrange.split(b, x, axis, [x.shape[axis] // count] * count)


@operator("SPLIT_V", data_input=None)
def split_v(b: Builder, node: TfliteNode) -> list[Operand]:
    x, sizes = node[0], node.integers(b, 1, len(node.operator.outputs))
    axis = normalize_axis(node.integers(b, 2, 1)[0], x.rank)
    rest = x.shape[axis] - sum(sizes) - 1
    return rearrange.split(b, x, axis, [rest if size == -1 else size for size in sizes])


@operator("SLICE", data_input=None)
def slice_operator(b: Builder, node: TfliteNode) -> Operand:
    x = node[0]
    given = zip(node.integers(b, 1, x.rank), node.integers(b, 2, x.rank), x.shape, strict=True)
    ranges = [Range(start, whole if size == -1 else start + size) for start, size, whole in given]
    return b.slice(x, dict(enumerate(ranges)))


@operator("STRIDED_SLICE", data_input=None)
def strided_slice(b: Builder, node: TfliteNode) -> Operand:
    """Each entry is one item of a numpy index: a slice, an integer, a new axis or an ellipsis."""
    x, starts = node[0], node.integers(b, 1)
    ends, steps = (node.integers(b, position, len(starts)) for position in (2, 3))

    def flagged(mask: str, entry: int) -> bool:
        return bool(node.option(f"{mask}_mask", 0) >> entry & 1)

    consuming = sum(
        not flagged("new_axis", i) and not flagged("ellipsis", i) for i in range(len(starts))
    )
    require(consuming <= x.rank and all(steps), f"its entries do not fit {x!r}, or a step is 0")
    ranges: dict[int, Range] = {}
    shape: list[int] = []
    axis = 0
    for entry, (start, end, step) in enumerate(zip(starts, ends, steps, strict=True)):
        if flagged("ellipsis", entry):
            shape += x.shape[axis : axis + x.rank - consuming]
            axis, consuming = axis + x.rank - consuming, x.rank
        elif flagged("new_axis", entry):
            shape.append(1)
        else:
            whole = x.shape[axis]
            first = None if flagged("begin", entry) else start
            if flagged("shrink_axis", entry):
                first = Range.within(whole, first, None).start
                ranges[axis] = Range(first, minimum(first + 1, whole))
            else:
                end += start if node.option("offset", False) else 0
                last = None if flagged("end", entry) else end
                ranges[axis] = Range.within(whole, first, last, step)
                shape.append(ranges[axis].count)
            axis += 1
    return b.reshape(b.slice(x, ranges), (*shape, *x.shape[axis:]))


@operator("REVERSE_V2", data_input=None)
def reverse(b: Builder, node: TfliteNode) -> Operand:
    x, axes = node[0], normalize_axes(node.integers(b, 1), node[0].rank)
    return b.slice(x, {axis: Range(x.shape[axis] - 1, -1, -1) for axis in axes})


def _pairs(b: Builder, node: TfliteNode, position: int, count: int) -> list[tuple[int, int]]:
    values = node.integers(b, position, 2 * count)
    return list(zip(values[::2], values[1::2], strict=True))


def _zero(node: TfliteNode) -> int:
    return node.output_scheme.zero_point if node.is_quantized() else 0


@operator("PAD", "PADV2", data_input=None)
def pad(b: Builder, node: TfliteNode) -> Operand:
    x, value = node[0], node.optional(2)
    fill = _zero(node) if value is None else b.value_of(b.cast(b.reshape(value, ()), x.dtype))
    return b.pad(x, _pairs(b, node, 1, x.rank), fill=fill)


@operator("MIRROR_PAD", data_input=None)
def mirror_pad(b: Builder, node: TfliteNode) -> Operand:
    pads = _pairs(b, node, 1, node[0].rank)
    return b.pad(node[0], pads, "symmetric" if node.option("mode", 0) else "reflect")


@operator("TILE", data_input=None)
def tile(b: Builder, node: TfliteNode) -> Operand:
    return rearrange.tile(b, node[0], node.integers(b, 1))


@operator("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", data_input=None)
def depth_and_space(b: Builder, node: TfliteNode) -> Operand:
    x, block = node.ranked(0, 4), node.option("block_size")
    require(block > 0, f"the block must be positive, got {block}")
    count, height, width, depth = x.shape
    if node.type == "DEPTH_TO_SPACE":
        split = (count, height, width, block, block, depth // block**2)
        joined = (count, height * block, width * block, depth // block**2)
    else:
        split = (count, height // block, block, width // block, block, depth)
        joined = (count, height // block, width // block, depth * block**2)
    return b.reshape(b.transpose(b.reshape(x, split), (0, 1, 3, 2, 4, 5)), joined)


def _blocks(b: Builder, node: TfliteNode) -> tuple[list[int], list[tuple[int, int]], list[int]]:
    """The block's sizes, the pads or crops, and the order that puts a split's blocks first."""
    rank = node.ranked(0, 3, 4).rank - 2
    block = node.integers(b, 1, rank)
    require(min(block) > 0, f"the block must be positive, got {block}")
    order = [*range(2, 2 * rank + 1, 2), 0, *range(1, 2 * rank + 2, 2)]
    return block, _pairs(b, node, 2, rank), order


@operator("SPACE_TO_BATCH_ND", data_input=None)
def space_to_batch(b: Builder, node: TfliteNode) -> Operand:
    block, pads, order = _blocks(b, node)
    x = b.pad(node[0], [(0, 0), *pads, (0, 0)], fill=_zero(node))
    count, *extent, depth = x.shape
    small = [size // step for size, step in zip(extent, block, strict=True)]
    split = b.reshape(x, (count, *itertools.chain(*zip(small, block, strict=True)), depth))
    return b.reshape(b.transpose(split, order), (count * math.prod(block), *small, depth))


@operator("BATCH_TO_SPACE_ND", data_input=None)
def batch_to_space(b: Builder, node: TfliteNode) -> Operand:
    block, crops, order = _blocks(b, node)
    batch, *small, depth = node[0].shape
    count = batch // math.prod(block)
    woven = b.transpose(
        b.reshape(node[0], (*block, count, *small, depth)), np.argsort(order).tolist()
    )
    extent = [size * step for size, step in zip(small, block, strict=True)]
    kept = [Range(first, size - last) for (first, last), size in zip(crops, extent, strict=True)]
    return b.slice(b.reshape(woven, (count, *extent, depth)), dict(enumerate(kept, start=1)))
