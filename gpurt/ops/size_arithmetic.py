"""Evaluates ops on short lists of sizes, so that arithmetic on shapes stays symbolic."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpurt.ir import dims
from gpurt.ir.graph import Op, Operand
from gpurt.ir.types import DType, TensorType
from gpurt.ops.elementwise import Call, Elementwise, Input, Literal
from gpurt.ops.movement import Concat
from gpurt.ops.reduce import Reduce
from gpurt.ops.views import View

Entries = tuple[Any, ...]  # row-major: ints, Dims, and None for what depends on data
Evaluate = Callable[[Op, Sequence[np.ndarray], Sequence[TensorType]], Sequence[np.ndarray]]

_LONGEST = 64


def _truncated(a: int, b: int) -> int:
    return a // b if (a >= 0) == (b > 0) else -(-a // b)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "mod")},
    "div": _truncated,
    "rem": lambda a, b: a - b * _truncated(a, b),
    "min": dims.minimum,
    "max": dims.maximum,
    "equal": operator.eq,
    "less": operator.lt,
    "less_equal": operator.le,
    "where": lambda condition, a, b: a if condition else b,
    "cast": lambda a: a,
}
_JOINS = {"sum": "add", "prod": "mul", "min": "min", "max": "max"}


def is_size_list(x: TensorType) -> bool:
    fixed = not any(isinstance(size, dims.Dim) for size in x.shape)
    return x.dtype.kind in "iub" and fixed and math.prod(x.shape) <= _LONGEST


def entries_of(x: Operand) -> Entries | None:
    """If all of them are known."""
    if x.value is not None and is_size_list(x.type):
        return tuple(map(int, x.value.flat))
    return x.sizes


def result_entries(
    op: Op, inputs: Sequence[Operand], entries: Sequence[Entries], y: TensorType, evaluate: Evaluate
) -> Entries | None:
    """None if the op is no arithmetic on sizes."""
    listed = [entry for own in entries for entry in own]
    ends = np.cumsum([len(own) for own in entries])
    places = [
        np.arange(end - x.size, end).reshape(x.shape) for x, end in zip(inputs, ends, strict=True)
    ]
    if isinstance(op, View | Concat):
        (chosen,) = evaluate(op, places, [y._replace(dtype=places[0].dtype)])
        return tuple(listed[place] for place in chosen.flat)
    if op.name == "gather" and inputs[1].value is not None:
        (chosen,) = evaluate(op, [places[0], inputs[1].value], [y._replace(dtype=places[0].dtype)])
        return tuple(listed[place] for place in chosen.flat)
    if isinstance(op, Reduce) and op.kind in _JOINS and listed and math.prod(y.shape) == 1:
        if y.dtype.kind == "b" or any(entry is None for entry in listed):
            return None
        total = functools.reduce(_FUNCTIONS[_JOINS[op.kind]], listed)
        return (total,) if _fits(total, y.dtype) else None
    if not isinstance(op, Elementwise) or not all(
        term.dtype.kind in "iub" and (not isinstance(term, Call) or term.function in _FUNCTIONS)
        for term in op.expression
    ):
        return None
    columns = [np.broadcast_to(own, y.shape).flat for own in places]
    try:
        return tuple(_value(op, [listed[i] for i in row]) for row in zip(*columns, strict=True))
    except ArithmeticError:  # the kernels say what that gives
        return None


def _value(op: Elementwise, inputs: Sequence[Any]) -> Any:
    values: list[Any] = []
    for term in op.expression:
        if isinstance(term, Input | Literal):
            values.append(inputs[term.position] if isinstance(term, Input) else int(term.value))
        elif any(values[i] is None for i in term.arguments):
            return None
        else:
            result = _FUNCTIONS[term.function](*(values[i] for i in term.arguments))
            values.append(_within(result, term.dtype))
    return values[-1]


def _within(value: int, dtype: DType) -> int:
    if dtype.kind == "b":
        return int(bool(value))
    if not _fits(value, dtype):
        raise OverflowError
    return value


def _fits(value: int, dtype: DType) -> bool:
    low, high = dims.interval(value)
    return bool(np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max)
