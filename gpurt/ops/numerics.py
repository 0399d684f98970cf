"""Rare numerical ops. They have no kernels, so they run on `cpu`."""

import math
from dataclasses import dataclass

from gpurt.ir.graph import Op
from gpurt.ir.types import TensorType, format_shape, is_float
from gpurt.ops.checks import require


@dataclass(frozen=True)
class Determinant(Op):
    name = "determinant"

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        (x,) = inputs
        require(
            len(x.shape) >= 2 and x.shape[-1] == x.shape[-2] and is_float(x.dtype),
            f"expected square matrices of floats, got {format_shape(x.shape)} of {x.dtype}",
        )
        return [TensorType(x.dtype, x.shape[:-2])]

    def reduction_length(self, *inputs: TensorType) -> int:
        return math.prod(inputs[0].shape[-2:])


@dataclass(frozen=True)
class Fourier(Op):
    """The DFT of `length` points along an axis. The last axis is (real,) or (real, imaginary).

    `one_sided` says that the signal is real, and that only half its spectrum is stored.
    """

    name = "fourier"
    axis: int
    length: int
    inverse: bool = False
    one_sided: bool = False

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        (x,) = inputs
        require(
            self.axis < len(x.shape) - 1 and x.shape[-1] in (1, 2) and self.length > 0,
            f"cannot transform {self.length} points on axis {self.axis} of {format_shape(x.shape)}",
        )
        shape = [*x.shape[:-1], 1 if self.one_sided and self.inverse else 2]
        halved = self.one_sided and not self.inverse
        shape[self.axis] = self.length // 2 + 1 if halved else self.length
        return [TensorType(x.dtype, tuple(shape))]

    def reduction_length(self, *inputs: TensorType) -> int:
        return self.length
