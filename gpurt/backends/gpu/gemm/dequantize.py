"""Many rows times packed or tied weights: those are laid out in scratch memory, for a GEMM."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from gpurt.backends.gpu.gemm.gemv import Gemv, gemv_of
from gpurt.backends.gpu.gemm.lay_out import lay_out
from gpurt.backends.gpu.launch import Argument, Launch, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.ir.dims import bound
from gpurt.ir.graph import Node, Operand
from gpurt.ir.types import Shape, ceil_div, round_up
from gpurt.ops.elementwise import Fused
from gpurt.ops.linear import FEW_ROWS, Linear
from gpurt.ops.matmul import MatMul
from gpurt.tensor.descriptor import Layout
from gpurt.tensor.tensor import RootTensor, SubTensor, Tensor, TensorView

_MOST_VARIANTS = 4
_WIDEST_SLAB = 8192  # columns; enough to fill a device, and a small part of a vocabulary


def has_many_rows(op: Linear, node: Node) -> bool:
    """Up to a few passes over the weights take less time than widening them does."""
    plain = op.k_last and op.epsilon is None and not op.gated
    return plain and bound(math.prod(node.inputs[0].shape[:-1])) > 4 * FEW_ROWS


class Slab(NamedTuple):
    """Neighbouring columns. All the slabs of a step take turns in one scratch tensor."""

    gemv: Gemv
    context: LoweringContext
    scratch: RootTensor
    first: int
    width: int

    def held(self, shape: Shape) -> Tensor:
        dense = Layout.row_major(len(shape)).describe(self.scratch.dtype, shape)
        return TensorView(self.scratch, dense)

    def as_matmul(self, w: Tensor) -> LoweringContext:
        """The step for these columns, with `w` for its weights."""
        node, x, arity = self.context.node, self.gemv.inputs.x, len(self.context.inputs)
        op = Fused(MatMul(), 2, node.op.epilogue) if isinstance(node.op, Fused) else MatMul()
        weights = Operand("weights", node.inputs[0].dtype, w.shape)
        node = replace(node, op=op, inputs=(node.inputs[0], weights, *node.inputs[arity:]))
        *rows, _ = self.gemv.y.shape
        origin, shape = (*(0 for _ in rows), self.first), (*rows, self.width)
        y = self.gemv.y.viewed(lambda whole: SubTensor(whole, origin, shape))
        return replace(self.context, node=node, all_inputs=(x, w, *y.sides), outputs=(y.tensor,))

    def filling(self, y: Tensor, run: int = 0) -> Launch:
        """`y` is [N, K] or, given a `run`, wgmma's image."""
        gemv = self.gemv
        arguments = dict[str, Argument](zip(("w", "scales", "zeros"), gemv.w, strict=True))
        arguments |= {"first": self.first, "N": self.width, "K": gemv.k, "chunks": gemv.chunks}
        return lay_out(y, run, y.strides[-1] == 1, arguments, **gemv.defines)


def in_slabs(
    op: Linear, context: LoweringContext, multiply: Callable[[Slab], Iterable[Variant]]
) -> Iterator[Variant]:
    gemv = gemv_of(op, context)
    if gemv is None or not has_many_rows(op, context.node):
        return
    dtype, depth = gemv.inputs.x.dtype, round_up(gemv.k, 64)
    widest = min(_WIDEST_SLAB, context.device.max_buffer_bytes // (depth * dtype.itemsize))
    if widest < 256:
        return
    width = round_up(ceil_div(gemv.n, ceil_div(gemv.n, widest // 256 * 256)), 256)
    scratch = context.scratch(dtype, (min(width, round_up(gemv.n, 32)) * depth,))
    slabs = [
        multiply(Slab(gemv, context, scratch, first, min(width, gemv.n - first)))
        for first in range(0, gemv.n, width)
    ]
    for parts in itertools.islice(zip(*slabs, strict=False), _MOST_VARIANTS):
        yield Variant(
            f"dequantize, {parts[0].name}",
            *(launch for part in parts for launch in part.launches),
            scratch=[scratch, *(x for part in parts for x in part.scratch)],
        )


@lowering(Linear, priority=50)
def dequantized_gemm(op: Linear, context: LoweringContext) -> Iterator[Variant]:
    if not context.device.has_own_kernels:  # nvidia/dequantize.py has its own choice of layout
        k_last = context.device.has_matrices_of(context.inputs[0].dtype)
        yield from through_matmul(op, context, k_last)


def through_matmul(op: Linear, context: LoweringContext, k_last: bool) -> Iterator[Variant]:
    def multiply(slab: Slab) -> Iterator[Variant]:
        shape = (slab.gemv.k, slab.width)
        w = slab.held(shape[::-1]).transposed((1, 0)) if k_last else slab.held(shape)
        fill, product = slab.filling(w.transposed((1, 0))), slab.as_matmul(w)
        for lower in lowering.of(MatMul()):
            for gemm in lower(MatMul(), product):
                yield Variant(gemm.name, fill, *gemm.launches, scratch=gemm.scratch)

    return in_slabs(op, context, multiply)
