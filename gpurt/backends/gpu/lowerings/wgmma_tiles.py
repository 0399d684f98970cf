"""The tilings of kernels/cuda/wgmma_product.cu."""

import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpurt.backends.gpu.device import Capabilities
from gpurt.ir.types import ceil_div, round_up


class Shape(NamedTuple):
    warpgroups: int  # that share a tile
    blocks: int  # of 64 rows, in each
    n: int
    resident: int  # how many groups fit on a unit, by their registers
    teams: int = 1
    pair: int = 1  # groups that share each load of weights


_SHAPES = (
    *(Shape(1, 1, n, resident) for n, resident in ((32, 4), (64, 4), (96, 3), (128, 3))),
    *(Shape(1, 2, n, resident) for n, resident in ((32, 4), (64, 3), (96, 2), (128, 2))),
    *(Shape(2, 1, n, 2 if n < 128 else 1) for n in (64, 96, 128, 160, 192, 256)),
    *(Shape(2, 2, n, 1) for n in (64, 96, 128)),
    *(Shape(1, 2, n, 1, teams=2) for n in (64, 96, 128)),
    *(Shape(1, 2, n, 1, teams=2, pair=2) for n in (96, 128)),
    *(Shape(1, 1, n, 1, teams=2) for n in (128, 192, 256)),
)
_SPLITS = (1, 2, 4, 8)
_MOST_STAGES = 16
_FIXED_BYTES = 16 * (_MOST_STAGES + 2) + 1024  # barriers, and the ones for zero points
_RESERVED_BYTES = 1024  # that the driver takes for each group


class Problem(NamedTuple):
    rows: int
    cols: int
    taps: int
    tap_bytes: int  # of one row
    vector: int  # how many elements a store moves
    element_bytes: int  # of the output
    residuals: int  # inputs of the epilogue that are as large as the output
    terms: int  # of the epilogue
    is_matrix: bool  # whether the windows are just the rows of one
    band_cols: int = 0  # that share their channels, in a grouped convolution
    across: int = 1  # taps along a line whose windows are one pixel apart, and so can share a load
    halo: int = 0  # how far the last of them is from the first
    width: int = 1  # of a line of the output

    @property
    def stored_bytes(self) -> int:
        """What the epilogue moves for each element."""
        return self.element_bytes * (1 + self.residuals)

    @property
    def memory_bytes(self) -> int:
        bands = ceil_div(self.cols, self.band_cols or self.cols)
        return self.rows * (bands * self.tap_bytes + self.cols * self.stored_bytes)


class Slicing(NamedTuple):
    """What one stage of the ring holds."""

    row_bytes: int
    across: int  # taps
    halo: int  # rows beyond the tile's
    slices: int  # in the whole sum
    steps: int  # of 32 bytes, that a row of a slice may have
    positions: int  # the rows that the tiles must cover


def slicings(problem: Problem) -> list[Slicing]:
    def slicing(size: int, across: int, halo: int) -> Slicing:
        count = problem.taps // across * ceil_div(problem.tap_bytes, size)
        positions = ceil_div(problem.rows, problem.width) * halo + problem.rows
        steps = ceil_div(min(size, problem.tap_bytes), 32)
        return Slicing(size, across, halo, count, steps, positions)

    # Wide slices take fewer copies and waits; narrow ones waste less past the last channel.
    best = min((128, 64, 32), key=lambda size: ceil_div(problem.tap_bytes, size) * (size + 64))
    # The weights of several taps make a stage large, so narrower ones may be better there.
    sizes = [size for size in (best, best // 2) if size >= 32 and problem.across > 1]
    return [slicing(best, 1, 0), *(slicing(size, problem.across, problem.halo) for size in sizes)]


@dataclass(frozen=True)
class Tiling:
    warpgroups: int
    blocks: int
    n: int
    resident: int
    teams: int
    pair: int
    split: int
    slicing: Slicing
    stages: int
    tiles: int
    groups: int
    persistent: bool  # whether a group may have to make several tiles

    @property
    def m(self) -> int:
        return 64 * self.warpgroups * self.blocks

    @property
    def name(self) -> str:
        split = f" split {self.split}" if self.split > 1 else ""
        turns = " in turns" if self.teams > 1 else ""
        pairs = " in pairs" if self.pair > 1 else ""
        sliding = f" sliding {self.slicing.row_bytes}" if self.slicing.across > 1 else ""
        shape = f"{self.warpgroups}x{64 * self.blocks}x{self.n}"
        return f"wgmma {shape}{split}{turns}{pairs}{sliding}"

    @property
    def group_size(self) -> int:
        return 128 * self.teams * self.warpgroups + (128 if self.multiplier_registers else 32)

    @property
    def multiplier_registers(self) -> int:
        """What a multiplying thread has once the loading ones keep only 40; 0 if it needs none."""
        if self.blocks * self.n < 192:
            return 0
        multiplying = self.teams * self.warpgroups
        each = 512 // (self.resident * (multiplying + 1)) // 8 * 8
        return (each * (multiplying + 1) - 40) // multiplying // 8 * 8

    @property
    def ahead(self) -> int:
        """How many vectors of the epilogue's inputs a thread has registers for."""
        if self.multiplier_registers or self.resident == 1:
            return 8
        return 2 if (self.warpgroups, self.n) == (2, 96) else 4

    @property
    def stage_bytes(self) -> int:
        row_bytes, across, halo, *_ = self.slicing
        return (round_up(self.m + halo, 8) + across * self.n) * row_bytes

    @property
    def shared_bytes(self) -> int:
        inbox = 4 * self.m * self.n if self.split > 1 else 0
        return self.stages * self.stage_bytes + inbox + _FIXED_BYTES

    @property
    def defines(self) -> dict[str, int | str]:
        members = self.split * self.pair
        cluster: dict[str, int | str] = {"CLUSTER": members} if members > 1 else {}
        return {
            "WARPGROUPS": self.warpgroups,
            "TEAMS": self.teams,
            "M_BLOCKS": self.blocks,
            "TILE_N": self.n,
            "RESIDENT_GROUPS": self.resident,
            "SPLIT": self.split,
            "PAIR": self.pair,
            "SLICE_BYTES": self.slicing.row_bytes,
            "ACROSS": self.slicing.across,
            "STEPS": self.slicing.steps,
            "STAGES": self.stages,
            "PERSISTENT": self.persistent,
            "MULTIPLIER_REGISTERS": self.multiplier_registers,
            "AHEAD": self.ahead,
            **cluster,
        }


def all_tilings(problem: Problem, device: Capabilities) -> list[Tiling]:
    choices = itertools.product(slicings(problem), _SHAPES, _SPLITS)
    return list(filter(None, (_tiling(problem, device, *choice) for choice in choices)))


def fits_resident(tiling: Tiling, device: Capabilities) -> bool:
    """Whether shared memory holds as many groups as the registers do."""
    return _most_stages(tiling, device, sharing=tiling.resident) >= 2


def for_any_rows(tiling: Tiling, problem: Problem, device: Capabilities) -> Tiling:
    """The same shape of tile, in a kernel that does not depend on the count of rows."""
    slicing = next(s for s in slicings(problem) if s[:2] == tiling.slicing[:2])
    tiles = ceil_div(slicing.positions, tiling.m) * ceil_div(problem.cols, tiling.n)
    stages = _most_stages(tiling, device, sharing=tiling.resident)
    groups = min(tiles, device.compute_units * tiling.resident)
    return replace(
        tiling, slicing=slicing, stages=stages, tiles=tiles, groups=groups, persistent=True
    )


def _tiling(
    problem: Problem, device: Capabilities, slicing: Slicing, shape: Shape, split: int
) -> Tiling | None:
    warpgroups, blocks, n, resident, teams, pair = shape
    m, units = 64 * warpgroups * blocks, device.compute_units
    tiles = round_up(ceil_div(slicing.positions, m), pair) * ceil_div(problem.cols, n)
    oversized = n > round_up(problem.cols, 32) or m > round_up(problem.rows, 64)
    if problem.band_cols % n:
        return None
    if teams > 1 and (split > 1 or tiles <= units):
        return None
    if pair > 1 and not problem.is_matrix:  # gathering windows in step measured slower
        return None
    # Scalar stores of a large tile would take too long to compile.
    if oversized or blocks * n > 32 * problem.vector:
        return None
    if split > 1 and (
        blocks > 1 or m * n > 8192 or split > slicing.slices or tiles * split > 2 * units
    ):
        return None
    groups = min(tiles * split, units // pair * pair * resident)
    tiling = Tiling(*shape, split, slicing, 0, tiles, groups, groups < tiles)
    # A short kernel leaves half of a unit's memory free, for the next one to start early in.
    most = _most_stages(tiling, device, sharing=max(ceil_div(groups, units), min(resident, 2)))
    needed = ceil_div(slicing.slices, split) * ceil_div(tiles * split, groups)
    if most < 2 or (split > 1 and groups < tiles * split):
        return None
    return replace(tiling, stages=min(most, max(needed, 2)))


def shared_bytes_each(device: Capabilities, groups: int) -> int:
    """The most that a group may have if so many are to fit on a unit."""
    return (device.shared_bytes + _RESERVED_BYTES) // groups - _RESERVED_BYTES


def _most_stages(tiling: Tiling, device: Capabilities, sharing: int) -> int:
    room = shared_bytes_each(device, sharing) - replace(tiling, stages=0).shared_bytes
    return min(room // tiling.stage_bytes, _MOST_STAGES)
