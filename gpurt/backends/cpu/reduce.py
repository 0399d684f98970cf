"""Reductions and softmax."""

import math
from typing import Any

import numpy as np

from gpurt.backends.cpu.reference import reference
from gpurt.ir.types import DType, is_float, sum_dtype
from gpurt.ops.reduce import Reduce, Softmax


def lowest(dtype: DType) -> Any:
    if is_float(dtype):
        return -np.inf
    return False if dtype.kind == "b" else np.iinfo(dtype).min


def highest(dtype: DType) -> Any:
    if is_float(dtype):
        return np.inf
    return True if dtype.kind == "b" else np.iinfo(dtype).max


@reference(Reduce)
def reduce(op: Reduce, x: np.ndarray) -> Any:
    if op.kind == "max":
        return x.max(op.axes, keepdims=True, initial=lowest(x.dtype))
    if op.kind == "min":
        return x.min(op.axes, keepdims=True, initial=highest(x.dtype))
    if op.kind == "prod":
        return x.prod(op.axes, x.dtype, keepdims=True)
    # numpy sums pairwise only along the innermost axis; float64 keeps the others as accurate.
    total = x.sum(op.axes, np.float64 if is_float(x.dtype) else sum_dtype(x.dtype), keepdims=True)
    if op.kind == "sum":
        return total
    count = math.prod(x.shape[axis] for axis in op.axes)
    return total / count if is_float(x.dtype) else (total - np.fmod(total, count)) // count


@reference(Softmax)
def softmax(op: Softmax, x: np.ndarray) -> Any:
    shifted = x - x.max(op.axis, keepdims=True, initial=-np.inf)
    terms = np.exp(shifted)
    if not op.log:
        return terms / terms.sum(op.axis, keepdims=True)
    # Adding the largest term, 1, would round the small ones away.
    others = terms.sum(op.axis, keepdims=True, where=shifted != 0)
    return shifted - np.log1p(others + ((shifted == 0).sum(op.axis, keepdims=True) - 1))
