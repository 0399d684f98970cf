"""Counting. A range is a constant, or the part of one that a Dim selects."""

import math

import numpy as np

from gpurt.ir.dims import Dim, bound, dims_in, same
from gpurt.ir.graph import Operand
from gpurt.ir.limits import check_folded
from gpurt.ir.ranges import Range
from gpurt.ir.types import INT32, INT64, DType, float_limits, is_float
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.elementwise import Elementwise


def arange(b: Builder, start: Operand, limit: Operand, delta: Operand) -> Operand:
    """As numpy.arange, in the type of `start`."""
    require(start.size == limit.size == delta.size == 1, "a range is given by three scalars")
    if not is_float(start.dtype):
        (first,), (end,), (step,) = map(b.integers_of, (start, limit, delta))
        if step and dims_in((first, end, step)):
            return _counted(b, Range(first, end, step), start.dtype)
    else:
        wholes = tuple(n for x in (start, limit, delta) for n in _whole_number(x))
        if len(wholes) == 3 and dims_in(wholes) and wholes[2]:
            return b.cast(_counted(b, Range(*wholes), INT32), start.dtype)
        first, end, step = (b.value_of(x).item() for x in (start, limit, delta))
    require(step != 0 and math.isfinite(end - first + step), f"cannot count to {end} by {step}")
    check_folded(INT64, (max(math.ceil((end - first) / step), 0),))
    if not is_float(start.dtype):
        return b.constant(np.fromiter(range(first, end, step), start.dtype))
    count = max(math.ceil(float(start.dtype.type(end - first)) / step), 0)
    return b.constant(first + np.arange(count) * step, start.dtype)


def _whole_number(x: Operand) -> tuple[int, ...]:
    """A float as an integer, if it is a whole constant or a size that was cast. Else nothing."""
    node, found = x.definition, None
    if x.value is not None:
        found = int(x.value.item()) if x.value.item().is_integer() else None
    elif node and isinstance(node.op, Elementwise) and node.op.function == "cast":
        (found,) = node.inputs[0].sizes or (None,)
    exact = found is not None and bound(abs(found)) <= 2 ** (
        min(float_limits(x.dtype).nmant, 28) + 1
    )
    return (found,) if found is not None and exact else ()


def _counted(b: Builder, numbers: Range, dtype: DType) -> Operand:
    y = positions(b, numbers.count, dtype=dtype)
    y = y if same(numbers.step, 1) else b.call("mul", y, numbers.step)
    return y if same(numbers.start, 0) else b.call("add", y, numbers.start)


def positions(b: Builder, size: int, axis: int = -1, dtype: DType = INT32) -> Operand:
    """0 to size - 1, shaped to broadcast along `axis`, which counts from the end."""
    check_folded(INT64, (most := bound(size),))
    whole = b.reshape(b.counting(most, dtype), (most, *(1,) * (-1 - axis)))
    return b.slice(whole, {0: Range(0, size)}) if isinstance(size, Dim) else whole
