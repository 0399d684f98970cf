"""Softmax of 8-bit integers, in the fixed-point arithmetic of LiteRT's reference kernel."""

import math
from dataclasses import dataclass

from gpurt.ir.graph import Op
from gpurt.ir.types import INT32, TensorType, is_8_bit
from gpurt.ops.checks import require


@dataclass(frozen=True)
class FixedSoftmax(Op):
    """Along the last axis. It gives int32 probabilities with `bits` fractional bits.

    Its second input has, for each distance below a row's largest value, the exponential with 31
    fractional bits. Their sum keeps 19 of those, and saturates.
    """

    name = "softmax"
    takes_epilogue = True
    bits: int

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        x, powers = inputs
        require(is_8_bit(x.dtype) and x.shape, f"expected rows of 8-bit values, got {x.dtype}")
        require(powers[:2] == (INT32, (256,)), "expected a table of 256 int32 powers")
        require(self.bits in (8, 16), f"cannot give probabilities in {self.bits} bits")
        return [TensorType(INT32, x.shape)]

    def reduction_length(self, *inputs: TensorType) -> int:
        return inputs[0].shape[-1]

    def flops(self, *inputs: TensorType) -> int:
        return 5 * math.prod(inputs[0].shape)
