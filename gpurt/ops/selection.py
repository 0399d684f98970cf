"""Results whose size depends on the data. Only the count reaches the host; the rest stays put."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpurt.ir.graph import Op, Operand
from gpurt.ir.ranges import Range
from gpurt.ir.types import BOOL, INT32, INT64, TensorType, format_shape, is_float
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.indexing import gather, scatter_elements
from gpurt.ops.ordering import sort
from gpurt.ops.ranges import positions
from gpurt.ops.scan import scan


@dataclass(frozen=True)
class Suppress(Op):
    """Greedy non-maximum suppression, for every image and class.

    It takes boxes [images, boxes, 4] as two corners, the lower first, scores [images, classes,
    boxes], and the largest overlap (intersection over union) that two chosen boxes may have.
    It gives up to `limit` boxes, best first and then -1s. A score of -inf or NaN is never chosen.
    """

    name = "suppress"
    limit: int

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        boxes, scores, overlap = inputs
        require(
            len(scores.shape) == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4),
            f"the boxes {format_shape(boxes.shape)} do not fit scores {format_shape(scores.shape)}",
        )
        require(overlap.shape == (), "the overlap must be a scalar")
        require(all(is_float(x.dtype) for x in inputs), "boxes and scores must be floats")
        return [TensorType(INT32, (*scores.shape[:2], self.limit))]


def true_positions(b: Builder, mask: Operand) -> Operand:
    """Where the flattened mask is true, as int64."""
    flat = b.reshape(b.cast(mask, BOOL), (mask.size,))
    count = b.integers_of(b.reduce("sum", b.cast(flat, INT32), [0]))[0] if mask.size else 0
    return sort(b, flat, descending=True, kept=count)[1]


def nonzero(b: Builder, x: Operand) -> Operand:
    """The coordinates of the elements that are not zero: [count, rank]."""
    found = true_positions(b, x)
    strides = b.sizes([math.prod(x.shape[axis + 1 :]) for axis in range(x.rank)])
    quotients = b.call("div", b.reshape(found, (found.size, 1)), strides)
    return b.call("rem", quotients, b.sizes(x.shape))


class Unique(NamedTuple):
    values: Operand
    firsts: Operand  # where each value first occurs
    inverse: Operand  # for each input, its place among the values
    counts: Operand


def unique(b: Builder, x: Operand, axis: int, in_sorted_order: bool) -> Unique:
    """The distinct slices along `axis`, sorted or else in the order of their first occurrence."""
    length, others = x.shape[axis], [i for i in range(x.rank) if i != axis]
    order = positions(b, length, dtype=INT64)
    if length == 0:
        return Unique(x, order, order, order)
    rows = b.reshape(b.transpose(x, (axis, *others)), (length, x.size // length))
    for column in reversed(range(rows.shape[1])):  # stable sorts, the least significant first
        keys = gather(b, gather(b, rows, b.constant(column), 1), order, 0)
        order = gather(b, order, sort(b, keys)[1], 0)
    ranked = gather(b, rows, order, 0)
    alike = b.call("equal", *(b.slice(ranked, {0: Range(i, length - 1 + i)}) for i in range(2)))
    differs = b.call("bit_xor", b.reduce("min", alike, [1], keep_axes=False), True)
    is_first = b.concat([b.constant(np.ones(1, BOOL)), differs], 0)
    starts = true_positions(b, is_first)
    ends = b.concat([b.slice(starts, {0: Range(1, starts.size)}), b.sizes([length])], 0)
    firsts, counts = gather(b, order, starts, 0), b.call("sub", ends, starts)
    groups = b.call("sub", scan(b, "sum", b.cast(is_first, INT64), 0), 1)
    if not in_sorted_order:
        firsts, by_occurrence = sort(b, firsts)
        counts = gather(b, counts, by_occurrence, 0)
        groups = gather(b, sort(b, by_occurrence)[1], groups, 0)
    inverse = scatter_elements(b, groups, order, groups, 0)
    return Unique(gather(b, x, firsts, axis), firsts, inverse, counts)
