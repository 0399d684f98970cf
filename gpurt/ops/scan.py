"""Running totals."""

import math
from dataclasses import dataclass
from typing import Literal

from gpurt.ir.dims import bound
from gpurt.ir.graph import Op, Operand
from gpurt.ir.ranges import Range
from gpurt.ir.types import TensorType, ceil_div, is_narrow_float, kind_of
from gpurt.ops.builder import Builder
from gpurt.ops.checks import normalize_axis, require

ScanKind = Literal["sum", "prod", "log_sum_exp"]
IDENTITIES: dict[ScanKind, float] = {"sum": 0, "prod": 1, "log_sum_exp": -math.inf}
_LONGEST_LINE = 16384
_BLOCK = 256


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
        require(kind_of(x.dtype) in kinds, f"there is no running {self.kind} of {x.dtype}")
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
    length = x.shape[axis]
    steps = Range.within(length, None, None, -1 if reverse else 1)
    if exclusive and length:
        pads = [(int(i == axis), 0) for i in range(x.rank)]
        but_last = Range(steps.start, steps.stop - steps.step, steps.step)
        x = b.pad(b.slice(x, {axis: but_last}), pads, fill=IDENTITIES[kind])
    else:
        x = b.slice(x, {axis: steps})
    is_long = bound(length) > _LONGEST_LINE and kind == "sum" and not is_narrow_float(x.dtype)
    y = _sum_in_blocks(b, x, axis) if is_long else b.apply(Scan(kind, axis), x)
    return b.slice(y, {axis: steps})


def _sum_in_blocks(b: Builder, x: Operand, axis: int) -> Operand:
    """A kernel gives each row one workgroup, which leaves a device idle on a long one."""
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    padded = b.pad(x, [(0, -length % _BLOCK if i == axis else 0) for i in range(x.rank)])
    blocks = b.reshape(padded, (*before, ceil_div(length, _BLOCK), _BLOCK, *after))
    within = b.apply(Scan("sum", axis + 1), blocks)
    totals = b.slice(within, {axis + 1: range(_BLOCK - 1, _BLOCK)})
    y = b.call("add", within, scan(b, "sum", totals, axis, exclusive=True))
    return b.slice(b.reshape(y, padded.shape), {axis: Range(0, length)})
