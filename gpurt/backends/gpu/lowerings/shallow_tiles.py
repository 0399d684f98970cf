"""The tiles of kernels/cuda/shallow_conv.cu, and the convolutions that have any."""

import math
from dataclasses import dataclass
from typing import ClassVar

from gpurt.ir.graph import Node
from gpurt.ir.types import DType, round_up
from gpurt.ops.conv import Conv

SHALLOW_DEPTH = 4  # an image's channels
_MOST_SHARED_BYTES = 72 << 10  # so that three groups fit on a unit
_LARGEST_PATCH = 1536  # pixels, which pass through the threads' registers


@dataclass(frozen=True)
class ShallowTile:
    WIDTH: ClassVar[int] = 16
    GROUP_SIZE: ClassVar[int] = 128

    blocks: int  # lines of pixels that a warp makes
    n: int  # channels that it makes at once
    shared_bytes: int = 0

    @property
    def height(self) -> int:
        return self.GROUP_SIZE // 32 * self.blocks

    @property
    def resident(self) -> int:
        """How many groups fit on a unit, by their registers."""
        return 4 if self.blocks * self.n > 64 else 5


def shallow_tiles(op: Conv, node: Node, factors: DType) -> list[ShallowTile]:
    """The tallest first."""
    (x, w), window = node.inputs[:2], op.window
    image = x.rank == 4 and x.shape[-1] <= SHALLOW_DEPTH and factors.kind == "f"
    if not image or op.groups > 1 or not w.is_constant:
        return []
    n = 64 if round_up(w.shape[0], 32) % 64 == 0 else 32
    pixel_bytes = SHALLOW_DEPTH * factors.itemsize
    weight_bytes = round_up(w.shape[0], n) * round_up(window.taps * pixel_bytes, 32)
    tiles = []
    for blocks in (2, 1):
        extent = (ShallowTile(blocks, n).height, ShallowTile.WIDTH)
        reaches = zip(extent, window.strides, window.spans, strict=True)
        patch = math.prod((size - 1) * stride + span for size, stride, span in reaches)
        shared_bytes = weight_bytes + patch * pixel_bytes
        if patch <= _LARGEST_PATCH and shared_bytes <= _MOST_SHARED_BYTES:
            tiles.append(ShallowTile(blocks, n, shared_bytes))
    return tiles
