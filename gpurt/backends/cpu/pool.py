"""Pooling."""

import functools

import numpy as np

from gpurt.backends.cpu.reduce import lowest
from gpurt.backends.cpu.reference import reference
from gpurt.backends.cpu.window import taps
from gpurt.ir.types import sum_dtype
from gpurt.ops.pool import Pool


@reference(Pool)
def pool(op: Pool, x: np.ndarray) -> np.ndarray:
    if op.kind == "max":
        floor = lowest(x.dtype)
        return functools.reduce(np.maximum, (seen for _, seen in taps(op.window, x, floor, floor)))
    x = x.astype(sum_dtype(x.dtype), copy=False)
    total: np.ndarray = functools.reduce(np.add, (seen for _, seen in taps(op.window, x, 0, 0)))
    if op.kind == "sum":
        return total
    ones = np.ones((1, *x.shape[1:-1], 1), x.dtype)
    counted = taps(op.window, ones, pad=int(op.count_pads), overhang=0)
    average: np.ndarray = total / functools.reduce(np.add, (seen for _, seen in counted))
    return average
