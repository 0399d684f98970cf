"""Matrix multiplication (GEMM)."""

from dataclasses import dataclass

from gpurt.ir.graph import Op
from gpurt.ir.types import TensorType, format_shape
from gpurt.ops.checks import broadcast_shapes, gemm_dtype, require


@dataclass(frozen=True)
class MatMul(Op):
    """[..., M, K] times [..., K, N]. The leading axes broadcast.

    8-bit inputs count less their zero points and give int32.
    """

    name = "matmul"
    takes_epilogue = True
    matrix_inputs = 2
    zero_points: tuple[int, int] = (0, 0)

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        a, b = inputs
        dtype = gemm_dtype(a, b, self.zero_points)
        require(
            min(len(a.shape), len(b.shape)) >= 2 and a.shape[-1] == b.shape[-2],
            f"cannot multiply {format_shape(a.shape)} by {format_shape(b.shape)}",
        )
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return [TensorType(dtype, (*batch, a.shape[-2], b.shape[-1]))]

    def reduction_length(self, *inputs: TensorType) -> int:
        return inputs[0].shape[-1]
