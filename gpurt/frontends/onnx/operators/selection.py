"""Operators whose result's size depends on the data."""

import math

from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.ir.dims import maximum, minimum
from gpurt.ir.graph import Operand
from gpurt.ir.ranges import Range
from gpurt.ir.types import INT64
from gpurt.ops import selection
from gpurt.ops.builder import Builder
from gpurt.ops.checks import normalize_axis, require
from gpurt.ops.indexing import gather, gather_nd


@operator("NonZero")
def nonzero(b: Builder, node: OnnxNode) -> Operand:
    return b.transpose(selection.nonzero(b, b.reshape(node[0], node[0].shape or (1,))), (1, 0))


def _along_axis(b: Builder, node: OnnxNode) -> tuple[Operand, int]:
    """With no axis, the input is flattened."""
    x, axis = node[0], node.attribute("axis", None)
    return (b.reshape(x, (x.size,)), 0) if axis is None else (x, normalize_axis(axis, x.rank))


@operator("Compress")
def compress(b: Builder, node: OnnxNode) -> Operand:
    (x, axis), condition = _along_axis(b, node), node[1]
    require(condition.rank == 1, f"the condition must have one axis, got {condition!r}")
    condition = b.slice(condition, {0: Range(0, minimum(condition.size, x.shape[axis]))})
    return gather(b, x, selection.true_positions(b, condition), axis)


@operator("Unique")
def unique(b: Builder, node: OnnxNode) -> selection.Unique:
    return selection.unique(b, *_along_axis(b, node), bool(node.attribute("sorted", 1)))


@operator("NonMaxSuppression")
def non_max_suppression(b: Builder, node: OnnxNode) -> Operand:
    boxes, scores = node[0], node[1]
    most, overlap, threshold = (x if x and x.size else None for x in map(node.optional, (2, 3, 4)))
    require(boxes.rank == 3 and boxes.shape[2] == 4, f"expected lists of boxes, got {boxes!r}")
    first, second = (b.slice(boxes, {2: range(i, i + 2)}) for i in (0, 2))
    if node.attribute("center_point_box", 0):
        half = b.call("mul", second, 0.5)
        corners = [b.call("sub", first, half), b.call("add", first, half)]
    else:
        corners = [b.call("min", first, second), b.call("max", first, second)]
    if threshold is not None:
        passes = b.call("less", b.reshape(threshold, ()), scores)
        scores = b.call("where", passes, scores, -math.inf)
    limit = 0 if most is None else b.integers_of(b.reshape(most, ()))[0]
    chosen = b.apply(
        selection.Suppress(minimum(maximum(limit, 0), boxes.shape[1])),
        b.concat(corners, 2),
        scores,
        b.constant(0, boxes.dtype) if overlap is None else b.reshape(overlap, ()),
    )
    places = selection.nonzero(b, b.call("less_equal", 0, chosen))
    numbers = b.reshape(b.cast(gather_nd(b, chosen, places), INT64), (places.shape[0], 1))
    return b.concat([b.slice(places, {1: range(2)}), numbers], 1)
