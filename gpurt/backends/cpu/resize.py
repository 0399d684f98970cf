"""Resizing, one axis at a time."""

import numpy as np

from gpurt.backends.cpu.reference import reference
from gpurt.ops.resize import Resize


@reference(Resize)
def resize(op: Resize, x: np.ndarray) -> np.ndarray:
    for sampling in op.samplings:
        indices, weights = op.interpolation.taps(sampling, x.shape[sampling.axis])
        rows = np.moveaxis(x, sampling.axis, -1)
        if op.interpolation.kind == "nearest":
            rows = rows[..., indices[:, 0]]
        else:
            rows = (rows[..., indices] * weights.astype(x.dtype)).sum(-1)
        x = np.moveaxis(rows, -1, sampling.axis)
    return x
