"""Conv and MatMul through mma.sync, for every NVIDIA GPU from sm_80 on."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpurt.backends.gpu import geometry
from gpurt.backends.gpu.launch import Launch, Result, Variant
from gpurt.backends.gpu.lowering import Site, lowering, packed
from gpurt.backends.gpu.lowerings.cuda_product import Product, product_of, run_and_vector
from gpurt.backends.gpu.lowerings.reduce import sum_shares
from gpurt.backends.gpu.lowerings.tensor_cores import CHUNK_BYTES
from gpurt.ir.types import ceil_div
from gpurt.ops.conv import Conv
from gpurt.ops.matmul import MatMul

_SPLITS = (1, 4, 16)
_FEWEST_SLICES_PER_SPLIT = 4


class Tile(NamedTuple):
    m: int
    n: int
    warps_m: int
    warps_n: int
    chunks: int  # of 16 bytes, in a slice's row
    stages: int

    @property
    def shared_bytes(self) -> int:
        return self.stages * (self.m + self.n) * self.chunks * CHUNK_BYTES


_TILES = (
    Tile(128, 128, 2, 2, 4, 4),
    Tile(128, 64, 2, 2, 4, 4),
    Tile(64, 64, 2, 2, 8, 4),
    Tile(64, 32, 4, 1, 8, 4),
)


@lowering(Conv, priority=20)
@lowering(MatMul, priority=20)
def mma(op: Conv | MatMul, site: Site) -> Iterator[Variant]:
    product = product_of(op, site)
    if product is None:
        return
    # The count of splits follows the shape, and would make new shapes compile new kernels.
    splits = _SPLITS if site.sizes_are_fixed else (1,)
    choices = [
        (tile, split)
        for tile in _TILES
        for split in splits
        if split == 1
        or (tile.m == 64 and _slices(product, tile) >= split * _FEWEST_SLICES_PER_SPLIT)
    ]
    units = site.device.compute_units
    for tile, split in sorted(choices, key=lambda c: _cost(product, c[0], c[1], units)):
        name = f"mma {tile.m}x{tile.n}"
        if split == 1:
            yield Variant(name, _launch(product, tile, product.y, 1))
            continue
        shares = site.scratch(product.element.sum, (split, *product.y.shape))
        launches = (
            _launch(product, tile, Result(shares), split),
            sum_shares(shares, product.y),
        )
        yield Variant(f"{name} split {split}", *launches, scratch=[shares])


def _slices(product: Product, tile: Tile) -> int:
    chunks = ceil_div(product.depth * product.element.dtype.itemsize, CHUNK_BYTES)
    return ceil_div(product.window.taps * chunks, tile.chunks)


def _groups(product: Product, tile: Tile, split: int) -> int:
    return product.groups * split * ceil_div(product.rows, tile.m) * ceil_div(product.cols, tile.n)


def _cost(product: Product, tile: Tile, split: int, units: int) -> float:
    """About the cycles of the busiest compute unit."""
    chunks = ceil_div(_slices(product, tile), split) * tile.chunks
    per_chunk = tile.m * tile.n / 200 + (tile.m + tile.n) / 4
    waves = ceil_div(_groups(product, tile, split), units)
    return waves * (chunks * per_chunk + tile.m * tile.n / 16) + (split > 1) * 4000


def _in_whole_chunks(filters: np.ndarray, chunk: int) -> np.ndarray:
    return np.pad(filters, [(0, 0)] * 4 + [(0, -filters.shape[-1] % chunk)])


def _launch(product: Product, tile: Tile, y: Result, splits: int) -> Launch:
    element, w = product.element, product.w
    if w.value is not None:
        w = packed(w, _in_whole_chunks, CHUNK_BYTES // element.dtype.itemsize)
    run, vector = run_and_vector(y, product.cols)
    out_d, out_h, out_w = product.extent
    names = ("TILE_M", "TILE_N", "WARPS_M", "WARPS_N", "CHUNKS", "STAGES")
    return Launch(
        "cuda/mma_product.cu",
        _groups(product, tile, splits),
        32 * tile.warps_m * tile.warps_n,
        {
            "x": product.x,
            "w": w,
            "y": y,
            **product.zero_points,
            "x_group": product.x_groups,
            "w_group": product.w_groups,
            "rows": product.rows,
            "cols": product.cols,
            "depth": product.depth,
            "splits": splits,
            "rows_per_split": math.prod(product.y.shape[:-1]),
            "rows_per_group": product.rows * product.groups_are_rows,
            "cols_per_group": product.cols * (not product.groups_are_rows),
            "out_d": out_d,
            "out_h": out_h,
            "out_w": out_w,
            **geometry.window_pads(product.window),
        },
        {
            **dict(zip(names, tile, strict=True)),
            **product.defines,
            **element.mma_defines,
            **geometry.window_defines(product.window),
            "PADDED": product.window.is_padded,
            "RUN": run,
            "AHEAD": 4,
        },
        vector,
        tile.shared_bytes,
    )
