"""Conv and MatMul through kernels/portable/product.c, the fast kernel of every API."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpurt.backends.gpu.device import Capabilities
from gpurt.backends.gpu.launch import Launch, Result, Variant
from gpurt.backends.gpu.lowering import Site, lowering, packed
from gpurt.backends.gpu.lowerings.products import Work, product_of, variants
from gpurt.backends.gpu.scalars import compute_type
from gpurt.ops.conv import Conv
from gpurt.ops.matmul import MatMul

_QUAD_BYTES = 16
_FEWEST_BUSY_THREADS = 160  # with fewer, a compute unit finishes no sooner


class Tile(NamedTuple):
    m: int
    n: int
    k: int
    thread_rows: int
    thread_cols: int
    slices: int

    @property
    def name(self) -> str:
        return "quads {}x{}x{} {}x{} {}".format(*self)

    @property
    def size(self) -> tuple[int, int, int]:
        return self.m, self.n, self.k

    @property
    def group_size(self) -> int:
        return self.slices * (self.m // self.thread_rows) * (self.n // self.thread_cols)

    @property
    def shared_bytes(self) -> int:
        stage = (self.m + self.n) * self.k // 4 + max(self.k // 4, 8)
        return _QUAD_BYTES * max(2 * stage, (self.slices - 1) * self.m * self.n // 4)

    @property
    def resident_groups(self) -> int:
        """How many should fit a compute unit's registers."""
        return (384 if self.thread_cols > 4 else 512) // self.group_size

    def step_microseconds(self, groups: int) -> float:
        reads = 1 / self.thread_rows + 1 / self.thread_cols  # of shared memory, for each product
        per_term = self.m * self.n * (0.65 + 1.4 * reads) + 11 * (self.m + self.n)
        return max(groups, _FEWEST_BUSY_THREADS / self.group_size) * per_term * self.k / 230e3

    @property
    def ending_microseconds(self) -> float:
        return self.m * self.n * math.sqrt(self.slices) / 10_000


_TILES = (
    Tile(128, 64, 16, 8, 8, 1),
    Tile(64, 128, 16, 8, 8, 1),
    Tile(64, 64, 16, 8, 8, 1),
    Tile(128, 32, 16, 8, 4, 1),
    Tile(64, 64, 16, 8, 4, 1),
    Tile(64, 32, 32, 4, 4, 2),
    Tile(32, 32, 64, 4, 4, 4),
    Tile(32, 32, 32, 4, 4, 2),
    Tile(16, 32, 64, 4, 4, 8),
    Tile(8, 32, 64, 4, 4, 16),
)
# On a CPU it is compiling that takes the time, and that grows with what a thread does in a step.
_CPU_TILES = (Tile(32, 32, 8, 4, 4, 1), Tile(8, 16, 8, 4, 4, 2))


def _tiles_for(device: Capabilities) -> Iterator[Tile]:
    for tile in _TILES if device.is_gpu else _CPU_TILES:
        # Vulkan gains nothing from 64 sums for a thread, and may fail to keep them in registers.
        too_wide = device.api == "vulkan" and tile.thread_cols > 4
        if tile.shared_bytes <= device.shared_bytes and not too_wide:
            yield tile


def _in_whole_quads(matrices: np.ndarray) -> np.ndarray:
    return np.pad(matrices, [*[(0, 0)] * (matrices.ndim - 1), (0, -matrices.shape[-1] % 4)])


@lowering(Conv, priority=1)
@lowering(MatMul, priority=1)
def quad_product(op: Conv | MatMul, site: Site) -> Iterator[Variant]:
    type_name = compute_type(site.inputs[0].dtype)
    if isinstance(op, Conv) and op.groups > 1 and site.inputs[1].shape[-1] == 1:
        return  # depthwise
    product = product_of(op, site) if type_name in ("float", "int") else None
    if product is None or (product.cols % 4 and product.w.value is None):
        return

    def launch(tile: Tile, work: Work, y: Result) -> Launch:
        w = packed(product.w, _in_whole_quads) if product.cols % 4 else product.w
        defines: dict[str, int | str] = {
            "THREAD_ROWS": tile.thread_rows,
            "THREAD_COLS": tile.thread_cols,
            "SLICES": tile.slices,
            "X_RUN": 1 if product.depth % 4 else 4,
            "Quad": f"{type_name}4",
            "RESIDENT_GROUPS": tile.resident_groups,
        }
        return work.launch("portable/product.c", tile.group_size, w, y, defines)

    yield from variants(product, site, _tiles_for(site.device), launch)
