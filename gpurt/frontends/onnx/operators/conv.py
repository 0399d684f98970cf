"""Convolution and pooling."""

import math
from collections.abc import Sequence

import numpy as np

from gpurt.errors import UnsupportedError
from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.ir.codecs import NCHW, OIHW
from gpurt.ir.graph import Operand
from gpurt.ir.ranges import Range
from gpurt.ir.types import INT64, Shape
from gpurt.ops import ranges
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.conv import Conv
from gpurt.ops.pool import Pool
from gpurt.ops.window import Padding, Window

_AUTO_PADS: dict[str, Padding] = {
    "VALID": "valid",
    "SAME_UPPER": "same",
    "SAME_LOWER": "same_lower",
}


def paired(pads: Sequence[int]) -> list[tuple[int, int]]:
    """ONNX lists all the beginnings, then all the ends."""
    require(len(pads) % 2 == 0, f"the pads {list(pads)} do not come in pairs")
    return list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))


def window_of(node: OnnxNode, x: Operand, size: Sequence[int]) -> Window:
    require(x.rank >= 3, f"the input needs a batch, a channel and a spatial axis, got {x!r}")
    auto_pad, pads = node.attribute("auto_pad", "NOTSET") or "NOTSET", node.attribute("pads", None)
    require(auto_pad == "NOTSET" or auto_pad in _AUTO_PADS, f"unknown auto_pad {auto_pad!r}")
    ceil_mode = bool(node.attribute("ceil_mode", 0))
    return Window.over(
        x.shape[2:],
        size,
        node.attribute("strides", None),
        node.attribute("dilations", None),
        _AUTO_PADS.get(auto_pad) or (paired(pads) if pads else "valid"),
        ceil_mode and auto_pad == "NOTSET",
    )


def per_channel(b: Builder, values: Operand, x: Operand) -> Operand:
    """`values`, shaped to broadcast along axis 1 of `x`."""
    require(
        values.shape == x.shape[1:2], f"expected one value per channel of {x!r}, got {values!r}"
    )
    return b.reshape(values, (*values.shape, *(1,) * (x.rank - 2)))


@operator("Conv")
def conv(b: Builder, node: OnnxNode) -> Operand:
    x, w, bias = node[0], node[1], node.optional(2)
    window = window_of(node, x, node.attribute("kernel_shape", w.shape[2:]))
    y = b.conv(Conv(window, node.attribute("group", 1)), x, w, NCHW, OIHW)
    return y if bias is None else b.call("add", y, per_channel(b, bias, y))


@operator("MaxPool")
def max_pool(b: Builder, node: OnnxNode) -> list[Operand]:
    x, column_major = node[0], node.attribute("storage_order", 0)
    window = window_of(node, x, node.attribute("kernel_shape"))
    y = b.pool(Pool("max", window), x, NCHW)
    return [y, _origins(b, x, y, window, column_major)] if node.wants_output(1) else [y]


def _origins(b: Builder, x: Operand, y: Operand, window: Window, column_major: bool) -> Operand:
    """For each maximum y, the first element of its window that reaches it, counted over all x."""
    planes, extent = x.shape[:2], x.shape[2:]
    pads = [(a, z + more) for (a, z), more in zip(window.pads, window.overhang, strict=True)]
    padded, found = b.pad(x, [(0, 0), (0, 0), *pads]), b.constant(0, INT64)
    for tap, seen in reversed(list(window.slices(extent))):
        values = b.slice(padded, {i: Range(s.start, s.stop, s.step) for i, s in enumerate(seen, 2)})
        place = b.tabulated(INT64, y.shape[2:], _places, window, extent, tap, column_major)
        misses = b.call("bit_or", b.call("less", values, y), b.call("less", place, 0))
        found = b.call("where", misses, found, place)
    starts = b.call("mul", ranges.positions(b, math.prod(planes), dtype=INT64), math.prod(extent))
    return b.call("add", found, b.reshape(starts, (*planes, *(1,) * len(extent))))


def _places(window: Window, extent: Shape, tap: Shape, column_major: bool) -> np.ndarray:
    """The pixel under that tap of each window, or -1 in the padding."""
    pads = [(a, z + more) for (a, z), more in zip(window.pads, window.overhang, strict=True)]
    pixels = np.arange(math.prod(extent)).reshape(extent, order="F" if column_major else "C")
    return np.pad(pixels, pads, constant_values=-1)[dict(window.slices(extent))[tap]]


@operator("AveragePool")
def average_pool(b: Builder, node: OnnxNode) -> Operand:
    window = window_of(node, node[0], node.attribute("kernel_shape"))
    op = Pool("average", window, bool(node.attribute("count_include_pad", 0)))
    if op.count_pads and max(window.dilations) > 1 and any(window.overhang):
        # ONNX's own test counts what ceil_mode adds here, and onnxruntime does not.
        raise UnsupportedError(
            "runtimes disagree on count_include_pad with both ceil_mode and dilations; "
            "give explicit pads in place of ceil_mode"
        )
    return b.pool(op, node[0], NCHW)


@operator("GlobalAveragePool")
def global_average_pool(b: Builder, node: OnnxNode) -> Operand:
    return b.reduce("mean", node[0], range(2, node[0].rank))


@operator("GlobalMaxPool")
def global_max_pool(b: Builder, node: OnnxNode) -> Operand:
    return b.reduce("max", node[0], range(2, node[0].rank))
