"""Products of few rows with constant weights, on every API: kernels/portable/gemv.c."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpurt.backends.gpu.codegen.scalars import factor_defines
from gpurt.backends.gpu.device import Capabilities
from gpurt.backends.gpu.gemm.operands import with_k_last
from gpurt.backends.gpu.launch import Argument, Launch, Result, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.ir.dims import bound
from gpurt.ir.types import FLOAT32, ceil_div, is_float, is_narrow_float
from gpurt.ops.linear import CHUNK_BYTES, FEW_ROWS, Inputs, Linear, Weights
from gpurt.ops.matmul import MatMul
from gpurt.tensor.tensor import Tensor

# From here on, a plain MatMul of few rows is faster as a GEMV. In fp32 it must have fewer rows.
_FEWEST_WEIGHTS = 1 << 18
_FEW_FP32_ROWS = 2
_MOST_ROWS = 4  # of a workgroup
_MANY_COLUMNS = 256  # for each compute unit


class Gemv(NamedTuple):
    op: Linear
    inputs: Inputs[Tensor]
    y: Result

    @property
    def m(self) -> int:
        return math.prod(self.y.shape[:-1])

    @property
    def n(self) -> int:
        return self.y.shape[-1]

    @property
    def k(self) -> int:
        return int(self.inputs.x.shape[-1])

    @property
    def w(self) -> Weights[Tensor]:
        return self.inputs.weights[0]

    @property
    def bits(self) -> int:
        return self.op.bits or 8 * self.w.values.dtype.itemsize

    @property
    def chunks(self) -> int:
        """In the weights of one column."""
        nbytes = self.w.values.shape[1] if self.op.bits else self.k * self.bits // 8
        return nbytes // CHUNK_BYTES

    @property
    def defines(self) -> dict[str, int | str]:
        """For kernels/portable/weights.h."""
        whole = self.w.zeros is None or self.w.zeros.dtype.itemsize == 1
        floats = factor_defines(self.w.values.dtype)
        return {"BITS": self.bits, "BLOCK": self.op.block, "WHOLE_ZEROS": whole, **floats}

    def arguments(self, pack: Callable[[Tensor], Tensor]) -> dict[str, Argument]:
        """`pack` lays out float weights. Codes and tied tables are read as the file has them."""
        x, weights, gain = self.inputs
        arguments: dict[str, Argument] = {"x": x, "gain": gain, "y": self.y, "chunks": self.chunks}
        arguments |= {"M": self.m, "N": self.n, "K": self.k, "epsilon": self.op.epsilon or 0.0}
        names = ("w", "scales", "zeros"), ("up", "up_scales", "up_zeros")
        for own, w in zip(names, weights, strict=False):
            laid_out = w if self.op.k_last else Weights(pack(w.values))
            arguments |= zip(own, laid_out, strict=True)
        return arguments


def gemv_of(op: Linear | MatMul, context: LoweringContext) -> Gemv | None:
    """None for a MatMul that is better off as a GEMM."""
    if isinstance(op, Linear):
        x, weights, gain = op.split(context.inputs)
        whole = [w._replace(values=_dense(w.values, context)) for w in weights]
        return Gemv(op, Inputs(x, whole, gain), context.result)
    x, w = context.inputs
    if not (w.is_constant and w.rank == 2 and is_float(w.dtype) and w.size >= _FEWEST_WEIGHTS):
        return None
    gemv = Gemv(Linear(), Inputs(x, [Weights(w)]), context.result)
    most = FEW_ROWS if is_narrow_float(w.dtype) else _FEW_FP32_ROWS
    in_tf32 = w.dtype == FLOAT32 and context.target.options.precision == "tf32"
    return gemv if bound(gemv.m) <= most and gemv.k % 8 == 0 and not in_tf32 else None


def _dense(w: Tensor, context: LoweringContext) -> Tensor:
    """A constant whose elements repeat arrives as a broadcast."""
    if w.is_constant:
        return w
    assert w.root.value is not None
    return context.table(np.broadcast_to(w.root.value, w.shape).astype(w.dtype))


class _Tile(NamedTuple):
    threads: int
    team: int  # threads that share out K
    cols: int  # of a team
    depth: int  # pieces along K that a thread loads at once


def _tiles(gemv: Gemv, k_last: bool, device: Capabilities) -> list[_Tile]:
    cols = 4 // (1 + gemv.op.gated) if k_last else 8 * CHUNK_BYTES // gemv.bits
    if not device.is_gpu:  # where compiling takes the time
        return [_Tile(64, 16, min(cols, 2) if k_last else cols, 1)]
    if not k_last:
        return [_Tile(256, team, cols, 2) for team in (64, 32)]
    if (
        gemv.op.bits
    ):  # widening codes takes much code, and a short kernel spends its time fetching it
        if gemv.chunks >= 256:
            return [_Tile(64, 64, cols, 1), _Tile(128, 64, cols // 2, 1)]
        depth = min(ceil_div(gemv.chunks, 32), 2)
        tiles = [_Tile(256, 32, cols // 2, depth), _Tile(128, 32, cols, depth)]
        return tiles[::-1] if gemv.n >= _MANY_COLUMNS * device.compute_units else tiles
    if gemv.chunks >= 256:
        return [_Tile(threads, 128, cols, 2) for threads in (128, 256)]
    team = 64 if gemv.chunks >= 64 else 32
    return [_Tile(256, team, cols, depth) for depth in (2, 1) if depth == 1 or gemv.chunks > team]


@lowering(Linear)
@lowering(MatMul, priority=35)
def portable_gemv(op: Linear | MatMul, context: LoweringContext) -> Iterator[Variant]:
    gemv, device = gemv_of(op, context), context.device
    if gemv is None:
        return
    per_chunk = 8 * CHUNK_BYTES // gemv.bits
    # Float weights lie as this device's GEMM has them, so that prompts and tokens share one copy.
    on_tensor_cores = device.has_matrices_of(gemv.w.values.dtype)
    k_last = bool(gemv.op.k_last or on_tensor_cores or gemv.n % per_chunk)
    arguments = gemv.arguments(with_k_last if k_last else lambda w: w)
    arguments["pieces"] = gemv.chunks if k_last else gemv.k // 4
    for tile in _tiles(gemv, k_last, device):
        width = tile.threads // tile.team * tile.cols
        staged = (per_chunk if k_last else 4) * tile.team * tile.depth + 32
        sums = (len(gemv.inputs.weights) * tile.cols + 1) * tile.threads * 18 // 16
        room = device.static_shared_bytes // (4 * (staged + sums))
        room = min(room, tile.threads // width, _MOST_ROWS)
        rows = ceil_div(bound(gemv.m), ceil_div(bound(gemv.m), room)) if room else 0
        if not rows:
            continue
        defines = {"TEAM": tile.team, "COLS": tile.cols, "DEPTH": tile.depth, "ROWS": rows}
        launch = Launch(
            "portable/gemv.c",
            ceil_div(gemv.m, rows) * ceil_div(gemv.n, width),
            tile.threads,
            arguments,
            {**gemv.defines, **defines, "K_LAST": k_last},
        )
        yield Variant("gemv {} {}x{}x{}".format(*tile), launch)
