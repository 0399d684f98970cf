"""Pooling."""

from dataclasses import dataclass
from typing import Literal

from gpurt.ir.graph import Op
from gpurt.ir.types import Domain, TensorType, is_float, sum_dtype
from gpurt.ops.checks import require, require_domain
from gpurt.ops.window import Window

PoolKind = Literal["max", "average", "sum"]


@dataclass(frozen=True)
class Pool(Op):
    """Padding never takes part; an average may count it in its divisor."""

    name = "pool"
    takes_epilogue = True
    kind: PoolKind
    window: Window
    count_pads: bool = False

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        (x,) = inputs
        require_domain("input", x, Domain.FEATURE)
        require(self.kind in ("max", "average", "sum"), f"unknown pool {self.kind!r}")
        require(self.kind != "average" or is_float(x.dtype), f"cannot average {x.dtype}")
        extent = self.window.output_extent(x.shape[1:-1])
        dtype = sum_dtype(x.dtype) if self.kind == "sum" else x.dtype
        return [x._replace(dtype=dtype, shape=(x.shape[0], *extent, x.shape[-1]))]

    def reduction_length(self, *inputs: TensorType) -> int:
        return self.window.taps
