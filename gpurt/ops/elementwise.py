"""Elementwise expressions, alone or as the epilogue of another op."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpurt.errors import ModelError
from gpurt.ir.graph import Op
from gpurt.ir.types import DType, TensorType
from gpurt.ops.checks import broadcast_shapes, require


class Input(NamedTuple):
    dtype: DType
    position: int


class Literal(NamedTuple):
    dtype: DType
    bits: bytes  # as bytes, so that NaN equals itself and -0.0 differs from 0.0

    @classmethod
    def of(cls, value: Any, dtype: DType) -> "Literal":
        require(np.size(value) == 1, f"expected a single value, got {np.size(value)}")
        return cls(dtype, np.asarray(value, dtype).tobytes())

    @property
    def value(self) -> Any:
        return np.frombuffer(self.bits, self.dtype)[0]


class Call(NamedTuple):
    dtype: DType
    function: str  # "cast", or a key of FUNCTIONS
    arguments: tuple[int, ...]  # positions of earlier terms


Term = Input | Literal | Call
Expression = tuple[Term, ...]  # the last term is the result


def append_expression(terms: list[Term], expression: Expression, inputs: Sequence[int]) -> int:
    """Add `expression`, reading its inputs from the given terms. Returns its result's position."""
    positions: list[int] = []
    for term in expression:
        if isinstance(term, Input):
            positions.append(inputs[term.position])
            continue
        if isinstance(term, Call):
            term = term._replace(arguments=tuple(positions[i] for i in term.arguments))
        positions.append(len(terms))
        terms.append(term)
    return positions[-1]


def _call_count(expression: Expression) -> int:
    return sum(isinstance(term, Call) for term in expression)


@dataclass(frozen=True)
class Elementwise(Op):
    """An expression over inputs that broadcast by numpy's rules."""

    name = "elementwise"
    follows_layout = True
    expression: Expression

    @property
    def function(self) -> str | None:
        """The function's name, if the expression is a single call."""
        result = self.expression[-1]
        single = isinstance(result, Call) and _call_count(self.expression) == 1
        return result.function if single and isinstance(result, Call) else None

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        for term in self.expression:
            if isinstance(term, Input) and inputs[term.position].dtype != term.dtype:
                raise ModelError(f"expected {term.dtype}, got {inputs[term.position].dtype}")
        shape = broadcast_shapes(*(x.shape for x in inputs))
        return [TensorType(self.expression[-1].dtype, shape)]

    def flops(self, *inputs: TensorType) -> int:
        return super().flops(*inputs) * _call_count(self.expression)


@dataclass(frozen=True)
class Fused(Op):
    """`first` on the leading `arity` inputs, then `epilogue` on its result and the other inputs."""

    first: Op
    arity: int
    epilogue: Expression

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.first.name

    @property
    def head(self) -> Op:
        return self.first

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        (result,) = self.first.infer(*inputs[: self.arity])
        (final,) = Elementwise(self.epilogue).infer(result, *inputs[self.arity :])
        require(final.shape == result.shape, "an epilogue cannot broadcast its op's result")
        return [result._replace(dtype=final.dtype)]

    def reduction_length(self, *inputs: TensorType) -> int:
        return self.first.reduction_length(*inputs[: self.arity])

    def flops(self, *inputs: TensorType) -> int:
        elements = math.prod(self.infer(*inputs)[0].shape)
        return self.first.flops(*inputs[: self.arity]) + elements * _call_count(self.epilogue)
