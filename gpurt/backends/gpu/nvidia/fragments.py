"""The host's side of kernels/cuda/fragments.cuh: how weights are dealt out to threads."""

import numpy as np

from gpurt.ir.types import FLOAT32, DType


def dealt_columns(count: int, run: int) -> np.ndarray:
    """The true column behind each of the tensor cores' columns."""
    c = np.arange(count)
    return c // (4 * run) * (4 * run) + c % 8 // 2 * run + c % (4 * run) // 8 * 2 + c % 2


def as_factors(weights: np.ndarray, dtype: DType) -> np.ndarray:
    """A copy that tensor cores can read as it is."""
    with np.errstate(over="ignore"):
        factors = weights.astype(dtype)
    if dtype == FLOAT32:  # they would cut the 13 extra bits off instead of rounding
        bits = factors.view(np.uint32)
        np.add(bits, 1 << 12, out=bits, where=np.isfinite(factors))
    return factors
