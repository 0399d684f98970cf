"""Normalisation by a tensor's own statistics."""

import math
from dataclasses import dataclass

from gpurt.ir.graph import Op
from gpurt.ir.types import TensorType, is_float
from gpurt.ops.checks import require


@dataclass(frozen=True)
class Norm(Op):
    """(x - mean) / sqrt(variance + epsilon) over `axes`. A scale and a bias are its epilogue."""

    name = "norm"
    takes_epilogue = True
    follows_layout = True
    axes: tuple[int, ...]
    epsilon: float
    centred: bool = True  # otherwise the mean counts as 0, which gives the RMS norm

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        (x,) = inputs
        require(is_float(x.dtype), f"a norm needs floats, got {x.dtype}")
        require(
            self.axes and all(0 <= axis < len(x.shape) for axis in self.axes),
            f"cannot normalise the axes {self.axes} of a tensor of rank {len(x.shape)}",
        )
        return [TensorType(x.dtype, x.shape)]

    def reduction_length(self, *inputs: TensorType) -> int:
        return math.prod(inputs[0].shape[axis] for axis in self.axes)

    def flops(self, *inputs: TensorType) -> int:
        return 5 * math.prod(inputs[0].shape)
