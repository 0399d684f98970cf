"""Operators that read or write by index."""

from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.ir.graph import Operand
from gpurt.ops import indexing, ranges
from gpurt.ops.builder import Builder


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
