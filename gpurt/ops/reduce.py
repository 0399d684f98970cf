"""Reductions and softmax."""

import math
from dataclasses import dataclass
from typing import Literal

from gpurt.ir.graph import Op
from gpurt.ir.types import TensorType, is_float, sum_dtype
from gpurt.ops.checks import require

ReduceKind = Literal["sum", "mean", "prod", "max", "min"]


@dataclass(frozen=True)
class Reduce(Op):
    """Reduced axes stay, with size 1. No elements give the kind's identity."""

    name = "reduce"
    takes_epilogue = True
    follows_layout = True
    needs_range = True
    kind: ReduceKind
    axes: tuple[int, ...]

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        (x,) = inputs
        require(self.kind in ("sum", "mean", "prod", "max", "min"), f"unknown {self.kind!r}")
        require(all(0 <= axis < len(x.shape) for axis in self.axes), f"bad axes {self.axes}")
        shape = tuple(1 if axis in self.axes else size for axis, size in enumerate(x.shape))
        return [TensorType(sum_dtype(x.dtype) if self.kind == "sum" else x.dtype, shape)]

    def reduction_length(self, *inputs: TensorType) -> int:
        return math.prod(inputs[0].shape[axis] for axis in self.axes)


@dataclass(frozen=True)
class Softmax(Op):
    name = "softmax"
    follows_layout = True
    axis: int
    log: bool = False

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        (x,) = inputs
        require(is_float(x.dtype), f"softmax needs floats, got {x.dtype}")
        require(0 <= self.axis < len(x.shape), f"bad axis {self.axis}")
        return [TensorType(x.dtype, x.shape)]

    def reduction_length(self, *inputs: TensorType) -> int:
        return inputs[0].shape[self.axis]

    def flops(self, *inputs: TensorType) -> int:
        return 5 * math.prod(inputs[0].shape)
