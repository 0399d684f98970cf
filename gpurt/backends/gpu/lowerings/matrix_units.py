"""Conv and MatMul of halves on the matrix units of Vulkan and OpenCL devices."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpurt.backends.gpu.launch import Launch, Result, Variant
from gpurt.backends.gpu.lowering import Site, lowering, packed
from gpurt.backends.gpu.lowerings.products import Work, product_of, variants
from gpurt.ir.types import FLOAT16
from gpurt.ops.conv import Conv
from gpurt.ops.matmul import MatMul

_CHUNK = 8  # halves
_SUBGROUPS = 4


class Tile(NamedTuple):
    m: int
    n: int
    k: int

    @property
    def name(self) -> str:
        return "matrix units {}x{}x{}".format(*self)

    @property
    def size(self) -> tuple[int, int, int]:
        return self.m, self.n, self.k

    @property
    def shared_bytes(self) -> int:
        """With the most padding, and the tallest fragments, that any API has."""
        pitch = self.k // _CHUNK + (4 if self.k % 64 == 0 else 1)
        return 2 * (self.m + self.n) * pitch * 16 + 2 * 16 * (self.n + 8) * 4

    def step_microseconds(self, groups: int) -> float:
        return groups * (0.25 * self.m * self.n + 11 * (self.m + self.n)) * self.k / 230e3

    @property
    def ending_microseconds(self) -> float:
        return self.m * self.n / 8000


_TILES = (
    Tile(128, 64, 32),
    Tile(64, 64, 32),
    Tile(64, 32, 64),
    Tile(32, 32, 64),
    Tile(32, 32, 128),
)


def _terms_last(matrices: np.ndarray) -> np.ndarray:
    return matrices.swapaxes(-1, -2)


@lowering(Conv, priority=10)
@lowering(MatMul, priority=10)
def matrix_units(op: Conv | MatMul, site: Site) -> Iterator[Variant]:
    units, (x, w) = site.device.matrix_units, site.inputs
    if units is None or not x.dtype == w.dtype == FLOAT16 or not x.descriptor.holds_vectors(_CHUNK):
        return
    product = product_of(op, site)
    if product is None or product.depth % _CHUNK:
        return
    w = product.w
    if w.value is None:
        w = w.transposed([*range(w.rank - 2), w.rank - 1, w.rank - 2])
    else:
        w = packed(w, _terms_last)
    if not w.descriptor.holds_vectors(_CHUNK):
        return
    defines: dict[str, int | str] = {
        "FRAGMENT_M": units.m,
        "FRAGMENT_N": units.n,
        "FRAGMENT_K": units.k,
    }

    def launch(tile: Tile, work: Work, y: Result) -> Launch:
        return work.launch("matrix_units/product.c", _SUBGROUPS * units.lanes, w, y, defines)

    # On a CPU, compiling any more than one fragment for each subgroup takes minutes.
    offered = _TILES if site.device.is_gpu else [Tile(2 * units.m, 2 * units.n, units.k)]
    tiles = (tile for tile in offered if tile.shared_bytes <= site.device.shared_bytes)
    yield from variants(product, site, tiles, launch)
