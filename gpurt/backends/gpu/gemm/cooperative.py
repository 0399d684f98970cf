"""The 16-bit GEMM on cooperative matrices, outside CUDA: kernels/matrix_units/product.c."""

from collections.abc import Iterable, Iterator

import numpy as np

from gpurt.backends.gpu.codegen.scalars import factor_defines
from gpurt.backends.gpu.device import Capabilities
from gpurt.backends.gpu.gemm.chooser import variants
from gpurt.backends.gpu.gemm.lay_out import made_on_device
from gpurt.backends.gpu.gemm.portable import FMA, SHARED_RATES, PortableFamily, operands_of
from gpurt.backends.gpu.gemm.tile import Tile
from gpurt.backends.gpu.launch import Launch, Result, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering, packed
from gpurt.ir.dims import is_multiple
from gpurt.ops.conv import Conv
from gpurt.ops.matmul import MatMul
from gpurt.tensor.tensor import Tensor

_CHUNK = 8  # elements in a 16-byte load
_TILES = (
    Tile(128, 64, 32, 64, 32),
    Tile(64, 64, 32, 32, 32),
    Tile(64, 32, 64, 32, 16),
    Tile(32, 32, 64, 16, 16),
    Tile(32, 32, 128, 16, 16),
)


def _shared_bytes(tile: Tile) -> int:
    """With the most padding, and the tallest fragments, that any API has."""
    pitch = tile.k // _CHUNK + (4 if tile.k % 64 == 0 else 1)
    return tile.stages * (tile.m + tile.n) * pitch * 16 + 2 * 16 * (tile.n + 8) * 4


class _Cooperative(PortableFamily):
    rates = SHARED_RATES._replace(multiply=0.25 * FMA, store=1 / 8000)

    def name(self, tile: Tile) -> str:
        return "cooperative {}x{}x{}".format(*tile)

    def shapes(self, device: Capabilities) -> Iterable[Tile]:
        assert device.cooperative_matrix is not None
        m, n, k, *_ = device.cooperative_matrix
        # On a CPU, compiling any more than one fragment for each subgroup takes minutes.
        offered = _TILES if device.is_gpu else [Tile(2 * m, 2 * n, k, m, n)]
        return (tile for tile in offered if _shared_bytes(tile) <= device.shared_bytes)


_COOPERATIVE = _Cooperative()


def _k_last(matrices: np.ndarray) -> np.ndarray:
    return matrices.swapaxes(-1, -2)


def with_k_last(w: Tensor) -> Tensor:
    """Constant matrices of [K, N] as [N, K]."""
    packing = packed(w, _k_last, shape=(*w.shape[:-2], w.shape[-1], w.shape[-2]))
    return made_on_device(packing, packed(w, np.transpose)) if w.rank == 2 else packing


@lowering(Conv, priority=10)
@lowering(MatMul, priority=10)
def cooperative_gemm(op: Conv | MatMul, context: LoweringContext) -> Iterator[Variant]:
    fragment, (x, w) = context.device.cooperative_matrix, context.inputs
    if not (fragment and x.dtype == w.dtype and x.dtype in fragment.factors):
        return
    if not x.descriptor.holds_vectors(_CHUNK):
        return
    given = operands_of(op, context)
    if given is None or not is_multiple(given.gemm.channels, _CHUNK):
        return
    w = given.w
    if not w.is_constant:
        w = w.transposed([*range(w.rank - 2), w.rank - 1, w.rank - 2])
    else:
        w = with_k_last(w)
    if not w.descriptor.holds_vectors(_CHUNK):
        return
    operands = given._replace(w=w)
    defines: dict[str, int | str] = {
        "FRAGMENT_M": fragment.m,
        "FRAGMENT_N": fragment.n,
        "FRAGMENT_K": fragment.k,
        **factor_defines(x.dtype),
    }

    def launch(tile: Tile, y: Result) -> Launch:
        threads = tile.parts * fragment.lanes
        return operands.launch("matrix_units/product.c", tile, threads, y, defines)

    yield from variants(_COOPERATIVE, operands.gemm, operands.y, context, launch)
