"""Operators that read or write by index."""

import functools
from collections.abc import Callable

import numpy as np

from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.frontends.onnx.tensors import dtype_of
from gpurt.ir.graph import Operand
from gpurt.ir.types import FLOAT32, INT64, is_float
from gpurt.ops import indexing, integers, ranges
from gpurt.ops.builder import Builder
from gpurt.ops.checks import normalize_axis, require


@operator("Gather")
def gather(b: Builder, node: OnnxNode) -> Operand:
    return indexing.gather(b, node[0], node[1], node.attribute("axis", 0))


@operator("GatherElements")
def gather_elements(b: Builder, node: OnnxNode) -> Operand:
    return indexing.gather_elements(b, node[0], node[1], node.attribute("axis", 0))


@operator("GatherND")
def gather_nd(b: Builder, node: OnnxNode) -> Operand:
    return indexing.gather_nd(b, node[0], node[1], node.attribute("batch_dims", 0))


@operator("Range")
def arange(b: Builder, node: OnnxNode) -> Operand:
    node.ignore("stash_type")  # ranges are counted in float64
    return ranges.arange(b, node[0], node[1], node[2])


@operator("Scatter", "ScatterElements")
def scatter_elements(b: Builder, node: OnnxNode) -> Operand:
    require(node[1].shape == node[2].shape, f"{node[1]!r} and {node[2]!r} differ in shape")
    axis = node.attribute("axis", 0)
    return _scattered(b, node, functools.partial(indexing.scatter_elements, axis=axis))


@operator("ScatterND")
def scatter_nd(b: Builder, node: OnnxNode) -> Operand:
    return _scattered(b, node, indexing.scatter_nd)


def _scattered(b: Builder, node: OnnxNode, scatter: Callable[..., Operand]) -> Operand:
    x, indices, updates = node[0], node[1], node[2]
    kind = node.attribute("reduction", "none")
    require(kind in ("none", "add", "mul", "max", "min", "mean"), f"unknown reduction {kind!r}")
    if kind != "mean":
        return scatter(b, x, indices, updates, combination="replace" if kind == "none" else kind)
    wide = np.promote_types(x.dtype, FLOAT32) if is_float(x.dtype) else INT64

    def total(start: Operand, terms: Operand) -> Operand:
        return scatter(b, start, indices, terms, combination="add")

    count = total(b.full(x.shape, 1, wide), b.full(updates.shape, 1, wide))
    if not is_float(x.dtype):
        return b.cast(integers.floor_mean(b, total, count, x, updates)[0], x.dtype)
    return b.cast(b.call("div", total(b.cast(x, wide), b.cast(updates, wide)), count), x.dtype)


@operator("TensorScatter")
def tensor_scatter(b: Builder, node: OnnxNode) -> Operand:
    cache, update, starts = node[0], node[1], node.optional(2)
    axis = normalize_axis(node.attribute("axis", -2), cache.rank)
    require(axis > 0 and update.rank == cache.rank, f"{update!r} does not fit {cache!r}")
    places = ranges.positions(b, update.shape[axis], axis - cache.rank, INT64)
    starts = b.constant([0], INT64) if starts is None else starts
    places = b.call("add", places, b.reshape(starts, (starts.size, *(1,) * (cache.rank - 1))))
    if node.attribute("mode", "linear") == "circular":
        places = b.call("mod", places, cache.shape[axis])
    return indexing.scatter_elements(b, cache, places, update, axis)


@operator("ReverseSequence")
def reverse_sequence(b: Builder, node: OnnxNode) -> Operand:
    time_axis, batch_axis = node.attribute("time_axis", 0), node.attribute("batch_axis", 1)
    return indexing.reverse_sequences(b, node[0], node[1], time_axis, batch_axis)


@operator("OneHot")
def one_hot(b: Builder, node: OnnxNode) -> Operand:
    indices, depth, values = b.cast(node[0], INT64), b.integers_of(node[1]), node[2]
    require(len(depth) == 1 and depth[0] >= 0, f"the depth must be one count, got {depth}")
    require(values.shape == (2,), f"expected an off and an on value, got {values!r}")
    rank = indices.rank + 1
    axis = normalize_axis(node.attribute("axis", -1), rank)
    indices = b.reshape(indices, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    if node[0].dtype.kind != "u":
        from_end = b.call("add", indices, depth[0])
        indices = b.call("where", b.call("less", indices, 0), from_end, indices)
    hot = b.call("equal", indices, ranges.positions(b, depth[0], axis - rank, INT64))
    off, on = (b.slice(values, {0: range(i, i + 1)}) for i in range(2))
    return b.call("where", hot, on, off)


@operator("Trilu")
def triangle(b: Builder, node: OnnxNode) -> Operand:
    x, given = node[0], node.optional(1)
    require(x.rank >= 2, f"expected matrices, got {x!r}")
    shift = 0 if given is None else b.reshape(given, ())
    reach = sum(x.shape[-2:])  # any farther diagonal is as good, and might wrap
    shift = b.clip(shift, -reach, reach) if isinstance(shift, Operand) else shift
    diagonal = b.call("add", ranges.positions(b, x.shape[-2], -2, INT64), shift)
    columns = ranges.positions(b, x.shape[-1], -1, INT64)
    pair = (diagonal, columns) if node.attribute("upper", 1) else (columns, diagonal)
    return b.call("where", b.call("less_equal", *pair), x, 0)


@operator("EyeLike")
def eye_like(b: Builder, node: OnnxNode) -> Operand:
    x, dtype = node[0], node.attribute("dtype", None)
    require(x.rank == 2, f"expected a matrix, got {x!r}")
    rows, columns = (ranges.positions(b, x.shape[axis], axis, INT64) for axis in (-2, -1))
    eye = b.call("equal", b.call("sub", columns, rows), node.attribute("k", 0))
    return b.cast(eye, x.dtype if dtype is None else dtype_of(dtype))
