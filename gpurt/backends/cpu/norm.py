"""Normalisation."""

from typing import Any

import numpy as np

from gpurt.backends.cpu.reference import reference
from gpurt.ops.norm import Norm


@reference(Norm)
def norm(op: Norm, x: np.ndarray) -> Any:
    if x.size == 0:
        return x
    wide = x.astype(np.float64)
    if op.centred:
        wide -= wide.mean(op.axes, keepdims=True)
    variance = np.square(wide).mean(op.axes, keepdims=True)
    return (wide / np.sqrt(variance + op.epsilon)).astype(x.dtype)
