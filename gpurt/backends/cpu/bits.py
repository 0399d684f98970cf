"""Reinterpreting bits."""

import numpy as np

from gpurt.backends.cpu.reference import reference
from gpurt.ir.types import FLOAT64
from gpurt.ops.bits import BitCast


@reference(BitCast)
def bit_cast(op: BitCast, x: np.ndarray) -> np.ndarray:
    if x.dtype == FLOAT64:  # perhaps only widened, for a check
        x = x.astype(f"f{op.dtype.itemsize}")
    return x.view(op.dtype)
