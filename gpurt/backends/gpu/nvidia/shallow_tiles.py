"""The tiles of kernels/cuda/shallow_conv.cu, and the convolutions that have any."""

import math

from gpurt.backends.gpu.gemm.chunks import SHALLOW_DEPTH
from gpurt.backends.gpu.gemm.tile import Tile
from gpurt.ir.graph import Node
from gpurt.ir.types import DType, round_up
from gpurt.ops.conv import Conv

TILE_WIDTH = 16  # pixels, so a tile is m / 16 rows of the output image
_MOST_SHARED_BYTES = 72 << 10  # so that three workgroups fit on a multiprocessor
_LARGEST_PATCH = 1536  # pixels, which pass through the threads' registers
_TILES = (
    Tile(128, 64, 32, 32, 64, resident=4),
    Tile(64, 64, 32, 16, 64, resident=5),
    Tile(128, 32, 32, 32, 32, resident=5),
    Tile(64, 32, 32, 16, 32, resident=5),
)


def shallow_tiles(op: Conv, node: Node, factors: DType) -> dict[Tile, int]:
    """The tallest first, each with its bytes of shared memory."""
    (x, w), window = node.inputs[:2], op.window
    image = x.rank == 4 and x.shape[-1] <= SHALLOW_DEPTH
    if not image or op.groups > 1 or not w.is_constant:
        return {}
    n = 64 if round_up(w.shape[0], 32) % 64 == 0 else 32
    pixel_bytes = SHALLOW_DEPTH * factors.itemsize
    weight_bytes = round_up(w.shape[0], n) * round_up(window.taps * pixel_bytes, 32)
    fitting = {}
    for tile in _TILES:
        extent = (tile.m // TILE_WIDTH, TILE_WIDTH)
        reaches = zip(extent, window.strides, window.spans, strict=True)
        patch = math.prod((size - 1) * stride + span for size, stride, span in reaches)
        shared_bytes = weight_bytes + patch * pixel_bytes
        if tile.n == n and patch <= _LARGEST_PATCH and shared_bytes <= _MOST_SHARED_BYTES:
            fitting[tile] = shared_bytes
    return fitting
