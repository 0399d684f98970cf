"""Operators that sort, select, accumulate or scatter."""

import math

import numpy as np

from gpurt.errors import UnsupportedError
from gpurt.frontends.tflite.operator import TfliteNode, dtype_of, operator
from gpurt.frontends.tflite.operators.shapes import shape_input
from gpurt.ir.graph import Operand
from gpurt.ir.ranges import Range
from gpurt.ir.types import INT32
from gpurt.ops import selection
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.indexing import Combination, gather, scatter_nd
from gpurt.ops.ordering import sort
from gpurt.ops.scan import scan

_SEGMENTS: dict[str, Combination] = {"SUM": "add", "PROD": "mul", "MAX": "max", "MIN": "min"}


@operator("TOPK_V2", data_input=None)
def top_k(b: Builder, node: TfliteNode) -> list[Operand]:
    values, order = sort(b, node[0], descending=True, kept=node.integers(b, 1, 1)[0])
    return [values, b.cast(order, dtype_of(node.operator.outputs[-1]))]


@operator("UNIQUE", data_input=None)
def unique(b: Builder, node: TfliteNode) -> list[Operand]:
    found = selection.unique(b, node.ranked(0, 1), 0, in_sorted_order=False)
    return [found.values, b.cast(found.inverse, node.index_dtype("idx_out_type"))]


@operator("WHERE", data_input=None)
def where(b: Builder, node: TfliteNode) -> Operand:
    return selection.nonzero(b, node[0])


@operator("CUMSUM")
def cumulative_sum(b: Builder, node: TfliteNode) -> Operand:
    flags = node.option("exclusive", False), node.option("reverse", False)
    return scan(b, "sum", node[0], node.integers(b, 1, 1)[0], *flags)


@operator("SCATTER_ND", data_input=None)
def scatter(b: Builder, node: TfliteNode) -> Operand:
    zeros = b.full(shape_input(b, node, 2), 0, node[1].dtype)
    return scatter_nd(b, zeros, node[0], node[1], "add")


@operator("SPARSE_TO_DENSE", data_input=None)
def sparse_to_dense(b: Builder, node: TfliteNode) -> Operand:
    shape = shape_input(b, node, 1)
    indices = b.reshape(node[0], (-1, len(shape)))
    values = b.broadcast(node[2], indices.shape[:1])
    return scatter_nd(b, b.broadcast(b.reshape(node[3], ()), shape), indices, values)


@operator("SEGMENT_SUM", *(f"UNSORTED_SEGMENT_{kind}" for kind in _SEGMENTS))
def segments(b: Builder, node: TfliteNode) -> Operand:
    x, ids, combination = node[0], node[1], _SEGMENTS[node.type.rpartition("_")[2]]
    require(x.dtype.kind in "fi" and ids.dtype.kind == "i", f"cannot group {x!r} by {ids!r}")
    if node.type == "SEGMENT_SUM":
        listed = b.concat([b.reshape(ids, (ids.size,)), b.constant([-1], ids.dtype)], 0)
        count = b.integers_of(b.reduce("max", listed, (0,)))[0] + 1
    else:
        (count,) = node.integers(b, 2, 1)
    require(count >= 0, f"there cannot be {count} segments")
    limits = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    empty = {"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[combination]
    # Negative ids belong to no segment, so they go to a spare one at the end.
    spare = b.full((count + 1, *x.shape[ids.rank :]), empty, x.dtype)
    indices = b.reshape(b.call("max", ids, -1), (*ids.shape, 1))
    return b.slice(scatter_nd(b, spare, indices, x, combination), {0: Range(0, count)})


@operator("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(b: Builder, node: TfliteNode) -> list[Operand]:
    """The chosen boxes, padded with zeros, and their number. V5 also gives their scores."""
    scores, (limit,), sigma = node.ranked(1, 1), node.integers(b, 2, 1), node.optional(5)
    require(limit >= 0 and scores.size, f"cannot choose {limit} of {scores.size} boxes")
    if sigma is not None and b.value_of(sigma).any():
        raise UnsupportedError("soft suppression is not supported; set its sigma to 0")
    corners = b.reshape(node[0], (1, scores.size, 2, 2))
    boxes = b.concat([b.reduce("min", corners, (2,)), b.reduce("max", corners, (2,))], 2)
    eligible = b.call("where", b.call("less", b.reshape(node[4], ()), scores), scores, -math.inf)
    chosen = b.apply(
        selection.Suppress(limit),
        b.reshape(boxes, (1, scores.size, 4)),
        b.reshape(eligible, (1, 1, scores.size)),
        b.reshape(node[3], ()),
    )
    chosen = b.reshape(chosen, (limit,))
    found, indices = b.call("less", -1, chosen), b.call("max", chosen, 0)
    count = b.reduce("sum", b.cast(found, INT32), (0,), keep_axes=False)
    if sigma is None:
        return [indices, count]
    return [indices, b.call("where", found, gather(b, scores, indices, 0), 0), count]
