"""Operators that spread values back over their windows."""

import math

import numpy as np

from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.frontends.onnx.operators.conv import paired
from gpurt.ir.graph import Operand
from gpurt.ir.ranges import Range
from gpurt.ir.types import INT32, Shape
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.indexing import scatter_elements
from gpurt.ops.window import Window


@operator("MaxUnpool")
def max_unpool(b: Builder, node: OnnxNode) -> Operand:
    x, indices, given, rank = node[0], node[1], node.optional(2), node[0].rank - 2
    require(x.shape == indices.shape, f"{x!r} and {indices!r} differ in shape")
    size, strides = node.attribute("kernel_shape"), node.attribute("strides", [1] * rank)
    pads = paired(node.attribute("pads", [0] * 2 * rank))
    axes = zip(x.shape[2:], size, strides, pads, strict=True)
    extent = [(length - 1) * stride + taps - sum(pair) for length, taps, stride, pair in axes]
    shape = [*x.shape[:2], *extent] if given is None else b.integers_of(given)
    zeros = b.full((math.prod(shape),), 0, x.dtype)
    y = scatter_elements(b, zeros, b.reshape(indices, (x.size,)), b.reshape(x, (x.size,)), 0)
    return b.reshape(y, shape)


@operator("Col2Im")
def columns_to_image(b: Builder, node: OnnxNode) -> Operand:
    x, extent, pads = node[0], tuple(b.integers_of(node[1])), node.attribute("pads", None)
    strides, dilations = node.attribute("strides", None), node.attribute("dilations", None)
    padding = paired(pads or [0] * 2 * len(extent))
    window = Window.over(extent, b.value_of(node[2]).tolist(), strides, dilations, padding)
    padded = [length + sum(pair) for length, pair in zip(extent, padding, strict=True)]
    blocks = math.prod(window.output_extent(extent))
    require(
        x.rank == 3 and x.shape[1] % window.taps == 0 and x.shape[2] == blocks,
        f"{x!r} does not hold {blocks} blocks of {window.size}",
    )
    planes = (x.shape[0], x.shape[1] // window.taps)
    y = scatter_elements(
        b,
        b.full((*planes, math.prod(padded)), 0, x.dtype),
        b.tabulated(INT32, (1, 1, window.taps * blocks), _targets, window, extent),
        b.reshape(x, (*planes, window.taps * blocks)),
        2,
        "add",
    )
    inner = {2 + i: Range(pair[0], pair[0] + extent[i]) for i, pair in enumerate(padding)}
    return b.slice(b.reshape(y, (*planes, *padded)), inner)


def _targets(window: Window, extent: Shape) -> np.ndarray:
    """The pixel of the padded image under each tap of each window."""
    padded = [length + sum(pair) for length, pair in zip(extent, window.pads, strict=True)]
    pixels = np.arange(math.prod(padded)).reshape(padded)
    return np.reshape([pixels[seen] for _, seen in window.slices(extent)], (1, 1, -1))
