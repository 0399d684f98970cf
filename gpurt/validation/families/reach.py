"""What the model's own constants and producers allow an operand to hold, by interval arithmetic."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpurt.backends.cpu.elementwise import FUNCTIONS
from gpurt.ir.dims import bound
from gpurt.ir.graph import Node, Operand
from gpurt.ir.types import DType, float_limits, is_float
from gpurt.ops.conv import Conv
from gpurt.ops.elementwise import Call, Elementwise, Expression, Input, Literal
from gpurt.ops.indexing import Gather
from gpurt.ops.matmul import MatMul
from gpurt.ops.movement import Concat, Pad, Permute
from gpurt.ops.norm import Norm
from gpurt.ops.ordering import ArgReduce, Sort
from gpurt.ops.pool import Pool
from gpurt.ops.reduce import Reduce, Softmax
from gpurt.ops.views import View
from gpurt.validation.definitions import defining_nodes
from gpurt.validation.families.values import FIXED, InputDomain

# Their extremes lie where each argument is at an end of its range, or at zero.
_MONOTONIC = {
    *("add", "sub", "mul", "strict_mul", "neg", "abs", "sign", "min", "max", "cast"),
    *("exp", "expm1", "log", "log1p", "sqrt", "sigmoid", "tanh", "erf", "softplus", "atan"),
    *("floor", "ceil", "round", "trunc", "round_away"),
}
_DIVISIONS = ("div", "strict_div", "reciprocal")


class Span(NamedTuple):
    low: float = -math.inf
    high: float = math.inf
    nan: bool = True

    @property
    def size(self) -> float:
        return max(-self.low, self.high)


class Reach:
    """It remembers what it has worked out."""

    def __init__(self) -> None:
        self._spans: dict[Operand, Span] = {}
        self._of_sizes: set[Operand] = set()  # those that follow from a run's shapes alone

    def narrowed(self, domain: InputDomain, x: Operand) -> InputDomain:
        """The part of an op's domain that the operand can reach."""
        if x.is_constant or not domain.families:
            return FIXED
        span = self.of(x)
        if x in self._of_sizes:
            return FIXED
        low, high = max(domain.low, span.low), min(domain.high, span.high)
        return replace(domain, low=low, high=high, nan=domain.nan and span.nan)

    def of(self, x: Operand) -> Span:
        for node in defining_nodes([x], _KnownOrInput(self._spans)) or ():
            with np.errstate(all="ignore"):
                spans = self._of_node(node)
            typed = (_in_type(span, y.dtype) for span, y in zip(spans, node.outputs, strict=True))
            self._spans.update(zip(node.outputs, typed, strict=True))
            if all(y.is_constant or y.fed or y in self._of_sizes for y in node.inputs):
                self._of_sizes.update(node.outputs)
        if x not in self._spans:
            self._spans[x] = _in_type(Span(), x.dtype) if x.value is None else _of_values(x.value)
            self._of_sizes.update([x] if x.fed else ())
        return self._spans[x]

    def _of_node(self, node: Node) -> list[Span]:
        op, inputs = node.op, node.inputs
        if isinstance(op, Elementwise):
            return [_of_expression(op.expression, list(map(self.of, inputs)))]
        if isinstance(op, View | Concat | Permute):
            return [_hull(map(self.of, inputs))]
        if not isinstance(op, Gather | Pad | Pool | Reduce | Conv | MatMul | Norm | Softmax):
            if isinstance(op, ArgReduce | Sort):
                places = Span(0, bound(inputs[0].shape[op.axis]) - 1, False)
                return [self.of(inputs[0]), places][-len(node.outputs) :]
            return [Span()] * len(node.outputs)
        x, terms = self.of(inputs[0]), bound(op.reduction_length(*node.input_types))
        undefined = x.nan or x.size == math.inf
        match op:
            case Gather():
                return [x]
            case Pad():
                return [_hull([x, _of_values(op.fill.value)]) if op.mode == "constant" else x]
            case Softmax():
                return [Span(-math.inf, 0, undefined) if op.log else Span(0, 1, undefined)]
            case Norm():
                return [Span(-math.sqrt(terms), math.sqrt(terms), undefined or op.epsilon <= 0)]
            case Pool() | Reduce() if op.kind != "prod" and bound(inputs[0].size):
                if op.kind in ("max", "min"):
                    return [x]
                times = terms if op.kind == "sum" else 1
                return [Span(min(x.low, 0) * times, max(x.high, 0) * times, undefined)]
            case Conv() | MatMul() if x.size < math.inf:
                w = self.of(inputs[1])
                size = terms * (x.size + abs(op.zero_points[0])) * (w.size + abs(op.zero_points[1]))
                return [Span(-size, size, x.nan or w.nan) if size < math.inf else Span()]
        return [Span()]


class _KnownOrInput:
    def __init__(self, spans: dict[Operand, Span]) -> None:
        self._spans = spans

    def __contains__(self, x: object) -> bool:
        return x in self._spans or (isinstance(x, Operand) and x.definition is None)


def _hull(spans: Iterable[Span]) -> Span:
    lows, highs, nans = zip(*spans, strict=True)
    return Span(min(lows), max(highs), any(nans))


def _of_values(values: np.ndarray) -> Span:
    if not np.size(values):
        return Span(0, 0, False)
    low, high = np.min(values), np.max(values)
    return Span() if low != low else Span(low.item(), high.item(), False)


def _in_type(span: Span, dtype: DType) -> Span:
    """Floats overflow, and integers wrap."""
    if is_float(dtype):
        largest = float(float_limits(dtype).max)
        low = -math.inf if span.low < -largest else min(span.low, largest)
        return Span(low, math.inf if span.high > largest else max(span.high, -largest), span.nan)
    if dtype.kind == "b":
        return Span(0, 1, False)
    limits = np.iinfo(dtype)
    if span.low < limits.min or span.high > limits.max:
        return Span(limits.min, limits.max, False)
    return Span(int(span.low), int(span.high), False)


def _of_expression(expression: Expression, inputs: Sequence[Span]) -> Span:
    spans: list[Span] = []
    for term in expression:
        if isinstance(term, Input):
            spans.append(inputs[term.position])
        elif isinstance(term, Literal):
            spans.append(_of_values(term.value))
        else:
            spans.append(_in_type(_of_call(term, [spans[i] for i in term.arguments]), term.dtype))
    return spans[-1]


def _of_call(call: Call, arguments: Sequence[Span]) -> Span:
    name, last = call.function, arguments[-1]
    nan = any(x.nan for x in arguments)
    if name == "where":
        return _hull(arguments[1:])
    if name in ("sin", "cos"):
        return Span(-1, 1, nan or last.size == math.inf)
    if name == "mod" and last.low > 0:
        return Span(0, last.high, nan or arguments[0].size == math.inf)
    if name not in _MONOTONIC and (name not in _DIVISIONS or last.low <= 0 <= last.high):
        return Span()
    points = (np.array([x.low, x.high, min(max(x.low, 0), x.high)], float) for x in arguments)
    corners = np.array(list(itertools.product(*points))).T
    results = corners[0] if name == "cast" else FUNCTIONS[name](*corners)
    if np.isnan(results).all() or (np.isnan(results).any() and name == "log1p"):
        return Span()
    return Span(
        float(np.nanmin(results)), float(np.nanmax(results)), nan or bool(np.isnan(results).any())
    )
