"""The host's side of kernels/cuda/fragments.cuh: how weights are dealt out to threads."""

import numpy as np

from gpurt.backends.gpu.geometry import widest_vector
from gpurt.backends.gpu.launch import Result
from gpurt.ir.dims import gcd
from gpurt.ir.types import FLOAT32, DType


def run_and_vector(y: Result, n: int) -> tuple[int, int]:
    """How many neighbouring columns a thread holds, and how many of them one store moves."""
    run = 4 if y.tensor.dtype.itemsize >= 4 else 8
    return run, gcd(widest_vector(y.tensor), n, run)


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
