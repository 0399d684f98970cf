"""Reinterpreting bits."""

from dataclasses import dataclass

from gpurt.ir.types import DType, TensorType
from gpurt.ops.checks import require
from gpurt.ops.movement import Movement


@dataclass(frozen=True)
class BitCast(Movement):
    """The same bits, as another type of the same width."""

    name = "bit_cast"
    follows_layout = True
    dtype: DType

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        (x,) = inputs
        require(x.dtype.itemsize == self.dtype.itemsize, f"{x.dtype} cannot fill {self.dtype}")
        return [TensorType(self.dtype, x.shape)]
