"""Operators on bits."""

import numpy as np

from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.frontends.onnx.tensors import dtype_of
from gpurt.ir.graph import Operand
from gpurt.ops.bits import BitCast
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require


@operator("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def bitwise(b: Builder, node: OnnxNode) -> Operand:
    return b.call(node.op_type.replace("Bitwise", "bit_").lower(), node[0], node[1])


@operator("BitwiseNot")
def bitwise_not(b: Builder, node: OnnxNode) -> Operand:
    return b.call("bit_xor", node[0], b.constant(~np.zeros((), node[0].dtype)))


@operator("BitShift")
def shift(b: Builder, node: OnnxNode) -> Operand:
    direction = node.attribute("direction")
    require(direction in ("LEFT", "RIGHT"), f"unknown direction {direction!r}")
    return b.call(f"shift_{direction.lower()}", node[0], node[1])


@operator("BitCast")
def bit_cast(b: Builder, node: OnnxNode) -> Operand:
    dtype = dtype_of(node.attribute("to"))
    if dtype.kind == "b":  # a bool is 0 or 1, whatever the byte
        return b.cast(b.apply(BitCast(np.dtype(np.uint8)), node[0]), dtype)
    return b.apply(BitCast(dtype), node[0])
