"""Matrix multiplication (GEMM)."""

import numpy as np

from gpurt.backends.cpu.reference import reference
from gpurt.ir.types import FLOAT64, INT32, INT64, is_8_bit
from gpurt.ops.matmul import MatMul


def centered(x: np.ndarray, zero_point: int) -> np.ndarray:
    """8-bit values less their zero point, as float64: its sums are exact, and BLAS makes them."""
    return np.asarray(x.astype(FLOAT64) - zero_point)


def as_int32(sums: np.ndarray) -> np.ndarray:
    return sums.astype(INT64).astype(INT32)  # wraps, as an int32 accumulator does


@reference(MatMul)
def matmul(op: MatMul, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if is_8_bit(a.dtype):
        return as_int32(centered(a, op.zero_points[0]) @ centered(b, op.zero_points[1]))
    product: np.ndarray = a @ b
    return product
