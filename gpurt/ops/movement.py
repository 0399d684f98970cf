"""Ops that move elements and compute nothing."""

import itertools
from dataclasses import dataclass
from typing import Literal as OneOf

from gpurt.ir.graph import Op
from gpurt.ir.types import Shape, TensorType, format_shape
from gpurt.ops.checks import require, require_same_dtype
from gpurt.ops.elementwise import Literal
from gpurt.ops.window import Pads

PadMode = OneOf["constant", "edge", "reflect", "symmetric", "wrap"]


class Movement(Op):
    only_moves = True


@dataclass(frozen=True)
class Permute(Movement):
    """The same values in another layout, storage type or backend. Only the compiler makes these."""

    name = "permute"

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        return [inputs[0]]


@dataclass(frozen=True)
class Concat(Movement):
    name = "concat"
    follows_layout = True
    axis: int

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        require_same_dtype(*inputs)
        axis, first = self.axis, inputs[0].shape
        require(
            all(
                len(x.shape) == len(first) > axis
                and x.shape[:axis] + x.shape[axis + 1 :] == first[:axis] + first[axis + 1 :]
                for x in inputs
            ),
            f"cannot join {', '.join(format_shape(x.shape) for x in inputs)} on axis {axis}",
        )
        total = sum(x.shape[axis] for x in inputs)
        return [TensorType(inputs[0].dtype, (*first[:axis], total, *first[axis + 1 :]))]

    def origins(self, shapes: list[Shape]) -> list[Shape]:
        """Where each input starts in the output."""
        starts = itertools.accumulate((shape[self.axis] for shape in shapes[:-1]), initial=0)
        after = len(shapes[0]) - self.axis - 1
        return [(0,) * self.axis + (start,) + (0,) * after for start in starts]


@dataclass(frozen=True)
class Pad(Movement):
    name = "pad"
    follows_layout = True
    pads: Pads
    mode: PadMode
    fill: Literal

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        (x,) = inputs
        require(len(self.pads) == len(x.shape), f"expected pads for {len(x.shape)} axes")
        for size, pads in zip(x.shape, self.pads, strict=True):
            require(all(pad >= 0 for pad in pads), f"pads cannot be negative, got {pads}")
            require(size or not any(pads) or self.mode == "constant", "cannot repeat an empty axis")
        shape = tuple(size + sum(pads) for size, pads in zip(x.shape, self.pads, strict=True))
        return [TensorType(x.dtype, shape)]
