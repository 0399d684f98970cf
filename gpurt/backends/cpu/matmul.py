"""Matrix products."""

import numpy as np

from gpurt.backends.cpu.reference import reference
from gpurt.ops.matmul import MatMul


@reference(MatMul)
def matmul(op: MatMul, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    product: np.ndarray = a @ b
    return product
