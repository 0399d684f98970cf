"""A network's first convolution on CUDA's tensor cores, straight from the image."""

from collections.abc import Iterator

import numpy as np

from gpurt.backends.gpu.gemm.chunks import SHALLOW_DEPTH
from gpurt.backends.gpu.gemm.tile import Tile
from gpurt.backends.gpu.gemm.zero_points import zero_point_arguments
from gpurt.backends.gpu.geometry import run_and_vector, window_defines, window_pads
from gpurt.backends.gpu.launch import Launch, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering, packed
from gpurt.backends.gpu.nvidia.fragments import as_factors, dealt_columns
from gpurt.backends.gpu.nvidia.shallow_tiles import TILE_WIDTH, shallow_tiles
from gpurt.backends.gpu.nvidia.tensor_cores import element_of, mma_defines
from gpurt.ir.dims import bound, minimum
from gpurt.ir.types import DType, ceil_div, round_up
from gpurt.ops.conv import Conv


def _fragments(filters: np.ndarray, dtype: DType, tile_n: int, run: int) -> np.ndarray:
    """In the order in which the threads of kernels/cuda/shallow_conv.cu load them."""
    cols, depth = filters.shape[0], filters.shape[-1]
    pixels = np.pad(filters, [(0, -cols % tile_n), (0, 0), (0, 0), (0, SHALLOW_DEPTH - depth)])
    rows = pixels.reshape(len(pixels), -1)[dealt_columns(len(pixels), run)]
    rows = as_factors(np.pad(rows, [(0, 0), (0, -rows.shape[1] % (32 // dtype.itemsize))]), dtype)
    # Column tile, pair, block, column; step, thread of a column, its 8 bytes.
    pieces = rows.reshape(-1, tile_n // 16, 2, 8, rows[0].nbytes // 32, 4, 8 // dtype.itemsize)
    return np.ascontiguousarray(pieces.transpose(0, 4, 1, 3, 5, 2, 6))


@lowering(Conv, priority=40)
def shallow_conv(op: Conv, context: LoweringContext) -> Iterator[Variant]:
    element = element_of(op, context.node, context.target)
    tiles = {} if element is None else shallow_tiles(op, context.node, element.dtype)
    if element is None or not tiles:
        return
    (x, w), units = context.inputs, context.device.compute_units
    zero_points, y = zero_point_arguments(op, context)
    count, height, width, cols = y.shape
    run, vector = run_and_vector(y, cols)

    def count_of(tile: Tile) -> int:
        return count * ceil_div(height, tile.m // TILE_WIDTH) * ceil_div(width, TILE_WIDTH)

    # Taller tiles load the weights less often, if there are enough to go round.
    for tile in sorted(
        tiles, key=lambda t: t.m > 64 and bound(count_of(t)) < 2 * units * t.resident
    ):
        launch = Launch(
            "cuda/shallow_conv.cu",
            minimum(count_of(tile), units * tile.resident),
            32 * tile.parts,
            {
                "x": x,
                "w": packed(w, _fragments, element.weights, tile.n, run),
                "y": y,
                **zero_points,
                "M": count * height * width,
                "N": cols,
                **window_pads(op.window),
            },
            {
                **mma_defines(element),
                **window_defines(op.window),
                "DEPTH": x.shape[-1],
                "M_BLOCKS": tile.sub_m // 16,
                "WARP_N": tile.n,
                "COL_TILES": round_up(cols, tile.n) // tile.n,
                "RESIDENT_WORKGROUPS": tile.resident,
                "HAS_W_ZERO": zero_points["w_zero"] != 0,
                "RUN": run,
                "AHEAD": 2,
            },
            vector,
            tiles[tile],
        )
        yield Variant(f"shallow {tile.m // TILE_WIDTH}x{TILE_WIDTH}x{tile.n}", launch)
