"""The tilings of kernels/cuda/wgmma_product.cu, ranked by a model of their time."""

import itertools
from dataclasses import dataclass

from gpurt.backends.gpu.device import Capabilities
from gpurt.backends.gpu.lowering import Target
from gpurt.backends.gpu.lowerings.tensor_cores import Product
from gpurt.ir.types import ceil_div, round_up

# (warpgroups, blocks of 64 rows in each, columns, groups that fit on a unit by their registers)
_SHAPES = (
    (1, 1, 32, 4),
    (1, 1, 64, 4),
    (1, 1, 96, 3),
    (1, 1, 128, 3),
    (1, 2, 32, 4),
    (1, 2, 64, 3),
    (1, 2, 96, 2),
    (1, 2, 128, 2),
    (2, 1, 64, 2),
    (2, 1, 96, 2),
    (2, 1, 128, 1),
    (2, 1, 160, 1),
    (2, 1, 192, 1),
    (2, 1, 256, 1),
    (2, 2, 64, 1),
    (2, 2, 96, 1),
    (2, 2, 128, 1),
)
_SPLITS = (1, 2, 4, 8)
_MOST_STAGES = 16
_FIXED_BYTES = 16 * (_MOST_STAGES + 1) + 1024  # barriers, and the ones for zero points
_RESERVED_BYTES = 1024  # that the driver takes for each group


@dataclass(frozen=True)
class Tiling:
    warpgroups: int
    blocks: int
    n: int
    resident: int
    split: int
    stages: int
    slice_bytes: int
    tiles: int
    groups: int

    @property
    def m(self) -> int:
        return 64 * self.warpgroups * self.blocks

    @property
    def name(self) -> str:
        split = f" split {self.split}" if self.split > 1 else ""
        return f"wgmma {self.warpgroups}x{64 * self.blocks}x{self.n}{split}"

    @property
    def group_size(self) -> int:
        return 128 * self.warpgroups + (128 if self.multiplier_registers else 32)

    @property
    def multiplier_registers(self) -> int:
        """What a multiplying thread has once the loading ones keep only 40; 0 if it needs none."""
        if self.blocks * self.n < 192:
            return 0
        each = 512 // (self.resident * (self.warpgroups + 1)) // 8 * 8
        return (each * (self.warpgroups + 1) - 40) // self.warpgroups // 8 * 8

    @property
    def shared_bytes(self) -> int:
        return _shared_bytes(self.m, self.n, self.split, self.stages, self.slice_bytes)

    @property
    def defines(self) -> dict[str, int | str]:
        cluster: dict[str, int | str] = {"CLUSTER": self.split} if self.split > 1 else {}
        return {
            "WARPGROUPS": self.warpgroups,
            "M_BLOCKS": self.blocks,
            "TILE_N": self.n,
            "RESIDENT_GROUPS": self.resident,
            "SPLIT": self.split,
            "STAGES": self.stages,
            "PERSISTENT": self.groups < self.tiles,
            "MULTIPLIER_REGISTERS": self.multiplier_registers,
            "AHEAD": 2 if (self.warpgroups, self.resident, self.n) == (2, 2, 96) else 4,
            **cluster,
        }


def _shared_bytes(m: int, n: int, split: int, stages: int, slice_bytes: int) -> int:
    inbox = 4 * m * n if split > 1 else 0
    return stages * (m + n) * slice_bytes + inbox + _FIXED_BYTES


def slice_bytes_for(product: Product) -> int:
    """Wide slices take fewer copies and waits; narrow ones waste less past the last channel."""
    row_bytes = product.depth * product.element.dtype.itemsize
    return min((128, 64, 32), key=lambda size: ceil_div(row_bytes, size) * (size + 64))


def tilings(product: Product, target: Target) -> list[Tiling]:
    """The expected fastest first."""
    device, slice_bytes = target.device, slice_bytes_for(product)
    units, rows, cols = device.compute_units, product.rows, product.cols
    slices = product.window.taps * ceil_div(
        product.depth * product.element.dtype.itemsize, slice_bytes
    )
    found = []
    for (warpgroups, blocks, n, resident), split in itertools.product(_SHAPES, _SPLITS):
        m = 64 * warpgroups * blocks
        tiles = ceil_div(rows, m) * ceil_div(cols, n)
        oversized = n > round_up(cols, 32) or m > round_up(rows, 64)
        # Scalar stores of a large tile would take too long to compile.
        if oversized or blocks * n > 32 * product.vector:
            continue
        if split > 1 and (
            blocks > 1 or m * n > 8192 or split > slices or tiles * split > 2 * units
        ):
            continue
        groups = min(tiles * split, units * resident)
        # A short kernel leaves half of a unit's memory free, for the next one to start early in.
        sharing = max(ceil_div(groups, units), min(resident, 2))
        room = (device.shared_bytes + _RESERVED_BYTES) // sharing - _RESERVED_BYTES
        room -= _shared_bytes(m, n, split, 0, slice_bytes)
        needed = ceil_div(slices, split) * ceil_div(tiles * split, groups)
        stages = min(room // ((m + n) * slice_bytes), max(needed, 2), _MOST_STAGES)
        if stages >= 2 and (split == 1 or groups == tiles * split):
            found.append(
                Tiling(warpgroups, blocks, n, resident, split, stages, slice_bytes, tiles, groups)
            )
    return sorted(found, key=lambda tiling: _microseconds(tiling, slices, device))


def _microseconds(tiling: Tiling, slices: int, device: Capabilities) -> float:
    m, n = tiling.m, tiling.n
    waves = ceil_div(tiling.tiles * tiling.split, device.compute_units)
    row_bytes = ceil_div(slices, tiling.split) * tiling.slice_bytes
    cycles = row_bytes * max(m * n / 4096, (m + n) / 48) + m * n / 16
    return waves * cycles / 1700 + (0.5 if tiling.split > 1 else 0)
