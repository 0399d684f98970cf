"""Values that follow from sizes alone, which the host can work out for any run."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpurt.ir.graph import Op, Operand
from gpurt.ir.types import TensorType
from gpurt.ops.size_arithmetic import Evaluate

_DEEPEST = 8


class Formula(NamedTuple):
    """`function(*arguments)`. The arguments may be formulas, and may hold Dims."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def value(self) -> Any:
        """Once its Dims are replaced by numbers."""
        return self.function(*(x.value() if isinstance(x, Formula) else x for x in self.arguments))


def formula_of(x: Operand, evaluate: Evaluate, depth: int = _DEEPEST) -> Formula | None:
    """None if the operand depends on data."""
    if x.value is not None:
        return Formula(functools.partial(np.asarray, x.value), ())
    if x.sizes is not None:
        return Formula(np.reshape, (Formula(np.array, (x.sizes, x.dtype)), x.shape))
    if x.definition is None or not depth:
        return None
    node, inputs = x.definition, []
    for given in node.inputs:
        inputs.append(formula_of(given, evaluate, depth - 1))
        if inputs[-1] is None:
            return None
    types = tuple(y.type for y in node.outputs)
    return Formula(_output, (evaluate, node.op, types, node.outputs.index(x), *inputs))


def _output(
    evaluate: Evaluate, op: Op, types: tuple[TensorType, ...], position: int, *inputs: np.ndarray
) -> np.ndarray:
    return evaluate(op, inputs, types)[position]
