"""Reductions and softmax."""

import math

from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.ir.graph import Operand
from gpurt.ir.types import computed_in, float_limits, is_float
from gpurt.ops import integers
from gpurt.ops.builder import Builder
from gpurt.ops.checks import normalize_axes, normalize_axis
from gpurt.ops.reduce import ReduceKind, Softmax

_KINDS: dict[str, ReduceKind] = {
    "ReduceSum": "sum",
    "ReduceMean": "mean",
    "ReduceProd": "prod",
    "ReduceMax": "max",
    "ReduceMin": "min",
}
_OF_INTEGERS = {
    "L2": integers.l2_norm,
    "LogSum": integers.log_sum,
    "LogSumExp": integers.log_sum_exp,
}


def _axes(b: Builder, node: OnnxNode) -> tuple[int, ...]:
    axes, none_means_none = node.settings(b, "axes", 1), node.attribute("noop_with_empty_axes", 0)
    return normalize_axes(axes or (() if none_means_none else range(node[0].rank)), node[0].rank)


def _shaped(b: Builder, node: OnnxNode, y: Operand, axes: tuple[int, ...]) -> Operand:
    if node.attribute("keepdims", 1):
        return y
    return b.reshape(y, [size for axis, size in enumerate(y.shape) if axis not in axes])


@operator(*_KINDS)
def reduce(b: Builder, node: OnnxNode) -> Operand:
    axes = _axes(b, node)
    return _shaped(b, node, b.reduce(_KINDS[node.op_type], node[0], axes), axes)


@operator("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp")
def reduce_function(b: Builder, node: OnnxNode) -> Operand:
    axes, kind, dtype = _axes(b, node), node.op_type.removeprefix("Reduce"), node[0].dtype
    x = b.cast(node[0], computed_in(dtype))
    if not is_float(dtype) and kind in _OF_INTEGERS:
        y = _OF_INTEGERS[kind](b, x, axes)
    elif kind == "L1":
        y = b.reduce("sum", b.call("abs", x), axes)
    elif kind == "LogSum":
        y = b.call("log", b.reduce("sum", x, axes))
    elif kind == "LogSumExp":
        largest = float(float_limits(x.dtype).max)  # a finite shift keeps infinite terms from NaN
        shift = b.clip(b.reduce("max", x, axes), -largest, largest)
        total = b.reduce("sum", b.call("exp", b.call("sub", x, shift)), axes)
        y = b.call("add", b.call("log", total), shift)
    else:
        y = b.reduce("sum", b.call("mul", x, x), axes)
        y = b.call("sqrt", y) if kind == "L2" else y
    return _shaped(b, node, b.cast(y, dtype), axes)


@operator("Softmax", "LogSoftmax")
def softmax(b: Builder, node: OnnxNode) -> Operand:
    x, log = node[0], node.op_type == "LogSoftmax"
    axis = normalize_axis(node.attribute("axis", -1 if node.opset >= 13 else 1), x.rank)
    if node.opset >= 13:
        return b.apply(Softmax(axis, log), x)
    # Older opsets normalise all the axes from `axis` on together.
    rows = b.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    return b.reshape(b.apply(Softmax(axis, log), rows), x.shape)
