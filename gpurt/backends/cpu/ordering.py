"""Ops that compare the elements along an axis."""

from typing import Any

import numpy as np

from gpurt.backends.cpu.reference import reference
from gpurt.ops.ordering import ArgReduce, Sort


@reference(ArgReduce)
def arg_reduce(op: ArgReduce, x: np.ndarray) -> Any:
    if not x.shape[op.axis]:  # then the result is empty too
        return x.sum(op.axis, keepdims=True)
    find = np.argmax if op.kind == "max" else np.argmin
    if op.last:
        return x.shape[op.axis] - 1 - find(np.flip(x, op.axis), op.axis, keepdims=True)
    return find(x, op.axis, keepdims=True)


@reference(Sort)
def sort(op: Sort, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if op.descending:
        backwards = np.argsort(np.flip(x, op.axis), op.axis, kind="stable")
        order = x.shape[op.axis] - 1 - np.flip(backwards, op.axis)
    else:
        order = np.argsort(x, op.axis, kind="stable")
    order = order.take(np.arange(op.kept), op.axis)
    return np.take_along_axis(x, order, op.axis), order
