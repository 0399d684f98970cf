"""Operators that compare the elements along an axis."""

from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.ir.graph import Operand
from gpurt.ops import ordering
from gpurt.ops.builder import Builder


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
