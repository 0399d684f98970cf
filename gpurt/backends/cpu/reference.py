"""Evaluates ops with numpy."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from gpurt.ir.dims import current
from gpurt.ir.graph import Op
from gpurt.ir.types import FLOAT64, DType, TensorType, computed_in, is_float

_Function = TypeVar("_Function", bound=Callable[..., Any])
_REFERENCES: dict[type, Callable[..., Any]] = {}


def reference(op_type: type) -> Callable[[_Function], _Function]:
    """Registers `function(op, *arrays)`, which gives an array, or a tuple for several outputs.

    Floats arrive as float32 or float64, and it computes in the type that it is given.
    """

    def register(function: _Function) -> _Function:
        _REFERENCES[op_type] = function
        return function

    return register


def compute(op: Op, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
    function = next(_REFERENCES[base] for base in type(op).__mro__ if base in _REFERENCES)
    with np.errstate(all="ignore"):  # infinities and NaN are results like any other
        results = function(current(op), *inputs)
    return tuple(map(np.asarray, results if isinstance(results, tuple) else (results,)))


def evaluate(op: Op, inputs: Sequence[np.ndarray], types: Sequence[TensorType]) -> list[np.ndarray]:
    """The outputs, rounded once to their `types`. They may be views of the inputs."""
    if not op.only_moves:
        inputs = [x.astype(computed_in(x.dtype), copy=False) for x in inputs]
    return _converted(compute(op, *inputs), [output.dtype for output in types])


def evaluate_in_float64(
    op: Op, inputs: Sequence[np.ndarray], types: Sequence[TensorType]
) -> list[np.ndarray]:
    """The outputs with every float, in and out, as float64."""
    wide = [x.astype(_widest(x.dtype), copy=False) for x in inputs]
    return _converted(compute(op, *wide), [_widest(output.dtype) for output in types])


def _widest(dtype: DType) -> DType:
    return FLOAT64 if is_float(dtype) else dtype


def _converted(arrays: Sequence[np.ndarray], dtypes: Sequence[DType]) -> list[np.ndarray]:
    with np.errstate(over="ignore"):
        return [y.astype(dtype, copy=False) for y, dtype in zip(arrays, dtypes, strict=True)]
