"""How a kernel shares out a GEMM."""

from typing import NamedTuple

from gpurt.backends.gpu.gemm.problem import Gemm
from gpurt.ir.types import ceil_div


class Tile(NamedTuple):
    """A workgroup makes m x n outputs, and walks K one K-tile at a time."""

    m: int
    n: int
    k: int  # elements; bytes on matrix units, where one tile serves every type
    sub_m: int  # the sub-tile that one thread, warp or warpgroup accumulates
    sub_n: int
    k_parts: int = 1  # sets of them that share out each K-tile
    stages: int = 2  # K-tiles in shared memory
    resident: int = 1  # workgroups that fit in a compute unit's registers
    split: int = 1  # split-K: workgroups that share out K, and each make a partial sum
    # Hopper's: see kernels/cuda/wgmma_product.cu.
    teams: int = 1
    pair: int = 1
    taps: int = 1
    persistent: bool = False

    @property
    def parts(self) -> int:
        """How many threads, warps or warpgroups work on the tile."""
        return (self.m // self.sub_m) * (self.n // self.sub_n) * self.k_parts

    def workgroups(self, gemm: Gemm) -> int:
        return gemm.batches * self.split * ceil_div(gemm.m, self.m) * ceil_div(gemm.n, self.n)
