"""Matrix products."""

from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.ir.graph import Operand
from gpurt.ir.types import is_float
from gpurt.ops import integers
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require


@operator("MatMul")
def matmul(b: Builder, node: OnnxNode) -> Operand:
    return b.matmul(node[0], node[1])


@operator("Gemm")
def gemm(b: Builder, node: OnnxNode) -> Operand:
    left, right, addend = node[0], node[1], node.optional(2)
    fits = right.rank == 2 and (left.rank == 2 or node.opset >= 29)
    require(fits, f"expected two matrices, got {left!r} and {right!r}")
    if node.attribute("transA", 0) and left.rank > 1:
        left = b.transpose(left, (*range(left.rank - 2), -1, -2))
    right = b.transpose(right, (1, 0)) if node.attribute("transB", 0) else right
    alpha, beta = node.attribute("alpha", 1.0), node.attribute("beta", 1.0)
    if not is_float(left.dtype) and (alpha, beta) != (1, 1):
        # A fraction of the product may fit where the product does not.
        y = b.matmul(integers.widened(b, left), integers.widened(b, right))
        terms = [(alpha, y)] if addend is None else [(alpha, y), (beta, addend)]
        return b.cast(integers.weighted_sum(b, *terms), left.dtype)
    y = b.matmul(left, right)
    y = y if alpha == 1 else b.call("mul", y, alpha)
    if addend is None or beta == 0:
        return y
    return b.call("add", y, addend if beta == 1 else b.call("mul", addend, beta))
