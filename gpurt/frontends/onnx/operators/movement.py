"""Operators that join, cut, pad or rearrange."""

from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.frontends.onnx.operators.conv import paired
from gpurt.ir.dims import maximum, minimum
from gpurt.ir.graph import Operand
from gpurt.ir.ranges import Range
from gpurt.ir.types import ceil_div
from gpurt.ops import rearrange
from gpurt.ops.builder import Builder
from gpurt.ops.checks import normalize_axes, normalize_axis, require

_FARTHEST = 2**62  # past any end, and leaves room in an int64 for arithmetic on sizes


@operator("Concat")
def concat(b: Builder, node: OnnxNode) -> Operand:
    return b.concat(node.all, node.attribute("axis"))


@operator("Split")
def split(b: Builder, node: OnnxNode) -> list[Operand]:
    x, sizes = node[0], node.integers(b, "split", 1)
    axis = normalize_axis(node.attribute("axis", 0), x.rank)
    length, parts = x.shape[axis], node.attribute("num_outputs", len(node.output_names))
    if not sizes:
        require(parts > 0, "there must be an output")
        each = ceil_div(length, parts)
        sizes = [minimum(each, maximum(length - part * each, 0)) for part in range(parts)]
    return rearrange.split(b, x, axis, sizes)


@operator("Slice")
def strided_slice(b: Builder, node: OnnxNode) -> Operand:
    x = node[0]
    starts, ends = (
        [minimum(maximum(i, -_FARTHEST), _FARTHEST) for i in node.integers(b, name, position) or []]
        for name, position in (("starts", 1), ("ends", 2))
    )
    axes = normalize_axes(node.settings(b, "axes", 3) or range(len(starts)), x.rank)
    steps = node.settings(b, "steps", 4) or [1] * len(starts)
    require(len(starts) == len(ends) == len(axes) == len(steps), "its lists differ in length")
    require(all(steps), "a step cannot be 0")
    ranges = {
        # Python would take nothing backwards from before the start; ONNX clamps to element 0.
        axis: Range.within(
            x.shape[axis], maximum(start, -x.shape[axis]) if step < 0 else start, end, step
        )
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True)
    }
    return b.slice(x, ranges)


@operator("Pad")
def pad(b: Builder, node: OnnxNode) -> Operand:
    x, mode, value = node[0], node.attribute("mode", "constant"), node.optional(2)
    require(mode in ("constant", "edge", "reflect", "wrap"), f"unknown mode {mode!r}")
    given = node.settings(b, "axes", 3)
    axes = range(x.rank) if given is None else normalize_axes(given, x.rank)
    pairs = paired(node.integers(b, "pads", 1) or [])
    require(len(pairs) == len(axes), f"expected pads for {len(axes)} axes, got {len(pairs)}")
    pads = [dict(zip(axes, pairs, strict=True)).get(axis, (0, 0)) for axis in range(x.rank)]
    fill = (
        node.attribute("value", 0) if value is None or not value.size else b.value_of(value).item()
    )
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, pads, strict=True))
    require(all(size >= 0 for size in shape), f"the pads {pads} remove more than {x!r} has")
    if 0 in shape:  # nothing is repeated, so the padded axes may be empty too
        return b.full(shape, 0, x.dtype)
    added = [(maximum(before, 0), maximum(after, 0)) for before, after in pads]

    def cropped(y: Operand) -> Operand:
        kept = (
            Range(maximum(-a, 0), n + minimum(z, 0))
            for n, (a, z) in zip(y.shape, pads, strict=True)
        )
        return b.slice(y, dict(enumerate(kept)))

    if mode == "constant":  # a negative pad may reach past the input, into the other side's fill
        return cropped(b.pad(x, added, mode, fill))
    return b.pad(cropped(x), added, mode, fill)


@operator("Tile")
def tile(b: Builder, node: OnnxNode) -> Operand:
    return rearrange.tile(b, node[0], b.integers_of(node[1]))


@operator("DepthToSpace")
def depth_to_space(b: Builder, node: OnnxNode) -> Operand:
    x, block = node[0], node.attribute("blocksize")
    require(x.rank == 4 and block > 0, f"expected an NCHW input and a block, got {x!r}")
    (count, depth, height, width), area = x.shape, block * block
    if node.attribute("mode", "DCR") == "DCR":
        sizes, axes = (block, block, depth // area), (0, 3, 4, 1, 5, 2)
    else:
        sizes, axes = (depth // area, block, block), (0, 1, 4, 2, 5, 3)
    blocks = b.transpose(b.reshape(x, (count, *sizes, height, width)), axes)
    return b.reshape(blocks, (count, depth // area, height * block, width * block))


@operator("SpaceToDepth")
def space_to_depth(b: Builder, node: OnnxNode) -> Operand:
    x, block = node[0], node.attribute("blocksize")
    require(x.rank == 4 and block > 0, f"expected an NCHW input and a block, got {x!r}")
    count, depth, rows, cols = *x.shape[:2], x.shape[2] // block, x.shape[3] // block
    blocks = b.reshape(x, (count, depth, rows, block, cols, block))
    axes = (0, 3, 5, 1, 2, 4) if node.attribute("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
    return b.reshape(b.transpose(blocks, axes), (count, depth * block * block, rows, cols))
