"""Ops that compare the elements along an axis."""

from typing import Any

import numpy as np

from gpurt.backends.cpu.reference import reference
from gpurt.ops.ordering import ArgReduce


@reference(ArgReduce)
def arg_reduce(op: ArgReduce, x: np.ndarray) -> Any:
    find = np.argmax if op.kind == "max" else np.argmin
    if op.last:
        return x.shape[op.axis] - 1 - find(np.flip(x, op.axis), op.axis, keepdims=True)
    return find(x, op.axis, keepdims=True)
