"""Running totals."""

import math
from dataclasses import dataclass
from typing import Literal

from gpurt.ir.graph import Op, Operand
from gpurt.ir.types import TensorType
from gpurt.ops.builder import Builder
from gpurt.ops.checks import normalize_axis, require

ScanKind = Literal["sum", "prod", "log_sum_exp"]
IDENTITIES: dict[ScanKind, float] = {"sum": 0, "prod": 1, "log_sum_exp": -math.inf}


@dataclass(frozen=True)
class Scan(Op):
    """Element i combines the elements 0 to i along the axis."""

    name = "scan"
    follows_layout = True
    needs_range = True
    kind: ScanKind
    axis: int

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        (x,) = inputs
        kinds = "f" if self.kind == "log_sum_exp" else "fiu"
        require(x.dtype.kind in kinds, f"there is no running {self.kind} of {x.dtype}")
        return [TensorType(x.dtype, x.shape)]

    def reduction_length(self, *inputs: TensorType) -> int:
        return inputs[0].shape[self.axis]

    def flops(self, *inputs: TensorType) -> int:
        return math.prod(inputs[0].shape)


def scan(
    b: Builder,
    kind: ScanKind,
    x: Operand,
    axis: int,
    exclusive: bool = False,
    reverse: bool = False,
) -> Operand:
    """`exclusive` leaves each element out of its own total, and `reverse` starts at the end."""
    axis = normalize_axis(axis, x.rank)
    steps = range(x.shape[axis])[:: -1 if reverse else 1]
    if exclusive and steps:
        pads = [(int(i == axis), 0) for i in range(x.rank)]
        x = b.pad(b.slice(x, {axis: steps[:-1]}), pads, fill=IDENTITIES[kind])
    else:
        x = b.slice(x, {axis: steps})
    return b.slice(b.apply(Scan(kind, axis), x), {axis: steps})
