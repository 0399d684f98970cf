"""Einsum, determinants and vector norms."""

import numpy as np

from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.frontends.onnx.operators.conv import window_of
from gpurt.ir.codecs import NCHW
from gpurt.ir.graph import Operand
from gpurt.ir.types import FLOAT32, sum_dtype
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.einsum import einsum
from gpurt.ops.numerics import Determinant
from gpurt.ops.pool import Pool


@operator("Einsum")
def einsum_operator(b: Builder, node: OnnxNode) -> Operand:
    # Sums of 8-bit integers are int32, which the next factor's type must match.
    factors = [b.cast(x, sum_dtype(x.dtype)) for x in node.all]
    return b.cast(einsum(b, node.attribute("equation"), factors), node[0].dtype)


@operator("Det")
def determinant(b: Builder, node: OnnxNode) -> Operand:
    return b.apply(Determinant(), node[0])


@operator("LpNormalization", "LpPool", "GlobalLpPool")
def lp_norm(b: Builder, node: OnnxNode) -> Operand:
    x, p = b.cast(node[0], np.promote_types(node[0].dtype, FLOAT32)), node.attribute("p", 2)
    require(p > 0, f"p must be positive, got {p}")
    powers = b.call("abs", x) if p == 1 else b.call("pow", b.call("abs", x), p)
    if node.op_type == "LpPool":
        window = window_of(node, x, node.attribute("kernel_shape"))
        total = b.pool(Pool("sum", window), powers, NCHW)
    elif node.op_type == "GlobalLpPool":
        total = b.reduce("sum", powers, range(2, x.rank))
    else:
        total = b.reduce("sum", powers, [node.attribute("axis", -1)])
    y = total if p == 1 else b.call("sqrt", total) if p == 2 else b.call("pow", total, 1 / p)
    if node.op_type == "LpNormalization":
        y = b.call("where", b.call("equal", y, 0), 0, b.call("div", x, y))
    return b.cast(y, node[0].dtype)
