"""Counting. Ranges are constants of a plan, because their length is part of a shape."""

import math

import numpy as np

from gpurt.ir.graph import Operand
from gpurt.ir.limits import check_folded
from gpurt.ir.types import INT32, INT64, DType
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require


def arange(b: Builder, start: Operand, limit: Operand, delta: Operand) -> Operand:
    """As numpy.arange, in the type of `start`."""
    require(start.size == limit.size == delta.size == 1, "a range is given by three scalars")
    first, end, step = (b.value_of(x).item() for x in (start, limit, delta))
    require(step != 0 and math.isfinite(end - first + step), f"cannot count to {end} by {step}")
    check_folded(INT64, (max(math.ceil((end - first) / step), 0),))
    if start.dtype.kind != "f":
        return b.constant(np.fromiter(range(first, end, step), start.dtype))
    count = max(math.ceil(float(start.dtype.type(end - first)) / step), 0)
    return b.constant(first + np.arange(count) * step, start.dtype)


def positions(b: Builder, size: int, axis: int = -1, dtype: DType = INT32) -> Operand:
    """0 to size - 1, shaped to broadcast along `axis`, which counts from the end."""
    check_folded(INT64, (size,))
    return b.constant(np.arange(size).reshape(size, *(1,) * (-1 - axis)), dtype)
