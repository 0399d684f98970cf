"""Operators that compare or accumulate the elements along an axis."""

import math

from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.ir.graph import Operand
from gpurt.ops import ordering, ranges, scan
from gpurt.ops.builder import Builder
from gpurt.ops.checks import normalize_axis, require


@operator("ArgMax", "ArgMin")
def arg_reduce(b: Builder, node: OnnxNode) -> Operand:
    return ordering.arg_reduce(
        b,
        "max" if node.op_type == "ArgMax" else "min",
        node[0],
        node.attribute("axis", 0),
        bool(node.attribute("keepdims", 1)),
        bool(node.attribute("select_last_index", 0)),
    )


@operator("TopK")
def top_k(b: Builder, node: OnnxNode) -> tuple[Operand, Operand]:
    node.ignore("sorted")  # a sorted result is right either way
    count = [node.attribute("k")] if node.opset < 10 else b.integers_of(node[1])
    require(len(count) == 1, f"k must be one number, got {count}")
    largest = bool(node.attribute("largest", 1))
    return ordering.sort(b, node[0], node.attribute("axis", -1), largest, count[0])


@operator("Hardmax")
def hardmax(b: Builder, node: OnnxNode) -> Operand:
    x = node[0]
    axis = normalize_axis(node.attribute("axis", -1 if node.opset >= 13 else 1), x.rank)
    if node.opset < 13:  # all the axes from `axis` on count as one
        x = b.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    if not x.size:
        return node[0]
    best = ordering.arg_reduce(b, "max", x, axis, keep_axis=True)
    chosen = b.call("equal", best, ranges.positions(b, x.shape[axis], axis - x.rank, best.dtype))
    return b.reshape(b.cast(chosen, x.dtype), node[0].shape)


@operator("CumSum", "CumProd")
def cumulative(b: Builder, node: OnnxNode) -> Operand:
    axis = b.value_of(node[1]).reshape(-1).tolist()
    require(len(axis) == 1, f"the axis must be one number, got {axis}")
    exclusive, reverse = bool(node.attribute("exclusive", 0)), bool(node.attribute("reverse", 0))
    kind: scan.ScanKind = "sum" if node.op_type == "CumSum" else "prod"
    return scan.scan(b, kind, node[0], axis[0], exclusive, reverse)


@operator("LogCumSumExp")
def log_cumulative_sum_exp(b: Builder, node: OnnxNode) -> Operand:
    return scan.scan(b, "log_sum_exp", node[0], node.attribute("axis", 0))
