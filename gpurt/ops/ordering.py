"""Ops that compare the elements along an axis. NaN counts as larger than any number."""

from dataclasses import dataclass
from typing import Literal

from gpurt.ir.graph import Op, Operand
from gpurt.ir.types import INT64, TensorType
from gpurt.ops.builder import Builder
from gpurt.ops.checks import normalize_axis, require

Extreme = Literal["max", "min"]


@dataclass(frozen=True)
class ArgReduce(Op):
    """The position of the first (or `last`) extreme element, or of a NaN if there is one."""

    name = "arg_reduce"
    follows_layout = True
    kind: Extreme
    axis: int
    last: bool = False

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        (x,) = inputs
        shape = (*x.shape[: self.axis], 1, *x.shape[self.axis + 1 :])
        require(x.shape[self.axis] or 0 in shape, f"an empty axis has no {self.kind}")
        return [TensorType(INT64, shape)]

    def reduction_length(self, *inputs: TensorType) -> int:
        return inputs[0].shape[self.axis]


@dataclass(frozen=True)
class Sort(Op):
    """The first `kept` elements in order, and their positions. Equal elements keep their order."""

    name = "sort"
    axis: int
    kept: int
    descending: bool = False

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        (x,) = inputs
        length = x.shape[self.axis]
        require(0 <= self.kept <= length, f"cannot take {self.kept} of {length} elements")
        shape = (*x.shape[: self.axis], self.kept, *x.shape[self.axis + 1 :])
        return [TensorType(x.dtype, shape), TensorType(INT64, shape)]


def sort(
    b: Builder, x: Operand, axis: int = -1, descending: bool = False, kept: int | None = None
) -> tuple[Operand, Operand]:
    """The values and their int64 positions. With `kept`, this is top-k."""
    axis = normalize_axis(axis, x.rank)
    values, order = b.add(Sort(axis, x.shape[axis] if kept is None else kept, descending), x)
    return values, order


def arg_reduce(
    b: Builder, kind: Extreme, x: Operand, axis: int, keep_axis: bool = False, last: bool = False
) -> Operand:
    """As numpy.argmax or numpy.argmin. The result is int64."""
    axis = normalize_axis(axis, x.rank)
    y = b.apply(ArgReduce(kind, axis, last), x)
    return y if keep_axis else b.reshape(y, x.shape[:axis] + x.shape[axis + 1 :])
