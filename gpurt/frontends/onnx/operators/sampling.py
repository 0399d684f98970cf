"""Operators that read an image at computed positions."""

import math

import numpy as np

from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.frontends.onnx.operators.conv import per_channel, window_of
from gpurt.ir.graph import Operand
from gpurt.ir.types import FLOAT32, Shape
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.sampling import Outside, RoiAlign, sample
from gpurt.ops.window import Window


def _widened(b: Builder, x: Operand) -> Operand:
    """fp16 is too coarse for positions."""
    return b.cast(x, np.promote_types(x.dtype, FLOAT32))


def _last_axis(b: Builder, x: Operand, index: int) -> Operand:
    return b.reshape(b.slice(x, {x.rank - 1: range(index, index + 1)}), x.shape[:-1])


@operator("AffineGrid")
def affine_grid(b: Builder, node: OnnxNode) -> Operand:
    """The standard's own definition squeezes a batch of 1 away."""
    theta, (count, _, *extent) = _widened(b, node[0]), b.integers_of(node[1])
    rank, corners = len(extent), node.attribute("align_corners", 0)
    require(theta.shape == (count, rank, rank + 1), f"{theta!r} does not fit {rank} spatial axes")
    columns = b.reshape(theta, (count, *(1,) * rank, rank, rank + 1))
    grid = _last_axis(b, columns, rank)
    for axis, size in enumerate(extent):
        places = b.tabulated(theta.dtype, (size,), _normalised_places, size, corners)
        places = b.reshape(places, (size, *(1,) * (rank - axis)))
        grid = b.call("add", grid, b.call("mul", places, _last_axis(b, columns, rank - 1 - axis)))
    return b.cast(grid, node[0].dtype)


def _normalised_places(size: int, corners: bool) -> np.ndarray:
    return np.linspace(-1, 1, size) if corners else (2 * np.arange(size) + 1) / size - 1


@operator("GridSample")
def grid_sample(b: Builder, node: OnnxNode) -> Operand:
    x, grid, rank = node[0], _widened(b, node[1]), node[0].rank - 2
    require(
        rank > 0 and grid.rank == x.rank and (grid.shape[0], grid.shape[-1]) == (x.shape[0], rank),
        f"the grid {grid!r} does not fit {x!r}",
    )
    kind = node.attribute("mode", "linear").removeprefix("bi")
    corners, padding = node.attribute("align_corners", 0), node.attribute("padding_mode", "zeros")
    outsides: dict[str, Outside] = {
        "zeros": "zeros",
        "border": "edge",
        "reflection": "reflect" if corners else "symmetric",
    }
    require(kind in ("nearest", "linear", "cubic"), f"unknown mode {kind!r}")
    require(padding in outsides, f"unknown padding_mode {padding!r}")
    points = b.reshape(grid, (x.shape[0], math.prod(grid.shape[1:-1]), rank))
    positions = []
    for axis, length in enumerate(x.shape[2:]):
        shifted = b.call("add", _last_axis(b, points, rank - 1 - axis), 1)
        span = b.cast(b.sizes(length - 1 if corners else length), grid.dtype)
        scaled = b.call("mul", shifted, b.call("mul", span, 0.5))
        positions.append(scaled if corners else b.call("sub", scaled, 0.5))
    y = sample(b, x, positions, kind, outsides[padding])
    return b.reshape(y, x.shape[:2] + grid.shape[1:-1])


@operator("DeformConv")
def deformable_conv(b: Builder, node: OnnxNode) -> Operand:
    x, w, offsets = node[0], node[1], _widened(b, node[2])
    bias, mask = node.optional(3), node.optional(4)
    window = window_of(node, x, node.attribute("kernel_shape", w.shape[2:]))
    groups, offset_groups = node.attribute("group", 1), node.attribute("offset_group", 1)
    (count, depth, *extent), rank = x.shape, x.rank - 2
    pixels = window.output_extent(x.shape[2:])
    require(
        offsets.shape == (count, offset_groups * window.taps * rank, *pixels),
        f"the offsets {offsets!r} do not fit an output of {pixels}",
    )
    images, area = count * offset_groups, math.prod(pixels)
    offsets = b.transpose(b.reshape(offsets, (images, window.taps, rank, area)), (0, 1, 3, 2))
    positions = []
    for axis in range(rank):
        regular = b.tabulated(offsets.dtype, (window.taps, area), _tap_places, window, pixels, axis)
        moved = b.call("add", _last_axis(b, offsets, axis), regular)
        positions.append(b.reshape(moved, (images, window.taps * area)))
    x = b.reshape(x, (images, depth // offset_groups, *extent))
    patches = sample(b, x, positions, "linear", "zeros")
    if mask is not None:
        patches = b.call("mul", patches, b.reshape(mask, (images, 1, window.taps * area)))
    terms = depth // groups * window.taps
    filters = b.reshape(w, (groups, w.shape[0] // groups, terms))
    y = b.matmul(filters, b.reshape(patches, (count, groups, terms, area)))
    y = b.reshape(y, (count, w.shape[0], *pixels))
    return y if bias is None else b.call("add", y, per_channel(b, bias, y))


def _tap_places(window: Window, pixels: Shape, axis: int) -> np.ndarray:
    """Along the axis, for each tap and each output pixel."""
    taps, outputs = (np.indices(shape)[axis].reshape(-1) for shape in (window.size, pixels))
    starts = outputs * window.strides[axis] - window.pads[axis][0]
    return np.asarray(starts + taps[:, None] * window.dilations[axis])


@operator("RoiAlign")
def roi_align(b: Builder, node: OnnxNode) -> Operand:
    x, boxes, mode = node[0], _widened(b, node[1]), node.attribute("mode", "avg")
    require(x.rank == 4 and boxes.shape[1:] == (4,), f"the regions {boxes!r} do not fit {x!r}")
    require(mode in ("avg", "max"), f"unknown mode {mode!r}")
    usual = "half_pixel" if node.opset >= 16 else "output_half_pixel"
    centred = node.attribute("coordinate_transformation_mode", usual) == "half_pixel"
    boxes = b.call("sub", b.call("mul", boxes, node.attribute("spatial_scale", 1.0)), centred / 2)
    starts, ends = (b.slice(boxes, {1: range(i, i + 2)}) for i in (0, 2))
    spans = b.clip(b.call("sub", ends, starts), None if centred else 1, None)
    bins = node.attribute("output_height", 1), node.attribute("output_width", 1)
    op = RoiAlign(bins, node.attribute("sampling_ratio", 0), takes_max=mode == "max")
    y = b.apply(op, b.transpose(x, (0, 2, 3, 1)), b.concat([starts, spans], 1), node[2])
    return b.transpose(y, (0, 3, 1, 2))
