"""The tilings of kernels/cuda/wgmma_product.cu, ranked by a model of their time."""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpurt.backends.gpu.device import Capabilities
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
_TYPICAL_ROWS = 2048
_FIXED_BYTES = 16 * (_MOST_STAGES + 1) + 1024  # barriers, and the ones for zero points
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

    @property
    def slice_bytes(self) -> int:
        """Wide slices take fewer copies and waits; narrow ones waste less past the last channel."""
        return min((128, 64, 32), key=lambda size: ceil_div(self.tap_bytes, size) * (size + 64))

    @property
    def slices(self) -> int:
        return self.taps * ceil_div(self.tap_bytes, self.slice_bytes)

    @property
    def stored_bytes(self) -> int:
        """What the epilogue moves for each element."""
        return self.element_bytes * (1 + self.residuals)

    @property
    def memory_bytes(self) -> int:
        return self.rows * (self.tap_bytes + self.cols * self.stored_bytes)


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
    persistent: bool  # whether a group may have to make several tiles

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
    def ahead(self) -> int:
        """How many vectors of the epilogue's inputs a thread has registers for."""
        if self.multiplier_registers or self.resident == 1:
            return 8
        return 2 if (self.warpgroups, self.n) == (2, 96) else 4

    @property
    def stage_bytes(self) -> int:
        return (self.m + self.n) * self.slice_bytes

    @property
    def shared_bytes(self) -> int:
        inbox = 4 * self.m * self.n if self.split > 1 else 0
        return self.stages * self.stage_bytes + inbox + _FIXED_BYTES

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
            "PERSISTENT": self.persistent,
            "MULTIPLIER_REGISTERS": self.multiplier_registers,
            "AHEAD": self.ahead,
            **cluster,
        }


@functools.lru_cache(maxsize=256)
def tilings(problem: Problem, device: Capabilities) -> list[Tiling]:
    """The expected fastest first."""
    found = (_tiling(problem, device, shape, split) for shape in _SHAPES for split in _SPLITS)
    return sorted(filter(None, found), key=lambda tiling: microseconds(problem, tiling, device))


def tiling_for_any_rows(problem: Problem, device: Capabilities) -> Tiling:
    """One whose kernel does not depend on the count of rows, so new shapes compile nothing."""
    typical = tilings(problem._replace(rows=_TYPICAL_ROWS), device)
    tiling = next(tiling for tiling in typical if tiling.split == 1 and tiling.resident > 1)
    tiles = ceil_div(problem.rows, tiling.m) * ceil_div(problem.cols, tiling.n)
    stages = _most_stages(tiling, device, sharing=tiling.resident)
    groups = min(tiles, device.compute_units * tiling.resident)
    return replace(tiling, stages=stages, tiles=tiles, groups=groups, persistent=True)


def _tiling(
    problem: Problem, device: Capabilities, shape: tuple[int, ...], split: int
) -> Tiling | None:
    warpgroups, blocks, n, resident = shape
    m, units = 64 * warpgroups * blocks, device.compute_units
    tiles = ceil_div(problem.rows, m) * ceil_div(problem.cols, n)
    oversized = n > round_up(problem.cols, 32) or m > round_up(problem.rows, 64)
    # Scalar stores of a large tile would take too long to compile.
    if oversized or blocks * n > 32 * problem.vector:
        return None
    if split > 1 and (
        blocks > 1 or m * n > 8192 or split > problem.slices or tiles * split > 2 * units
    ):
        return None
    groups = min(tiles * split, units * resident)
    tiling = Tiling(
        warpgroups,
        blocks,
        n,
        resident,
        split,
        0,
        problem.slice_bytes,
        tiles,
        groups,
        groups < tiles,
    )
    # A short kernel leaves half of a unit's memory free, for the next one to start early in.
    most = _most_stages(tiling, device, sharing=max(ceil_div(groups, units), min(resident, 2)))
    needed = ceil_div(problem.slices, split) * ceil_div(tiles * split, groups)
    if most < 2 or (split > 1 and groups < tiles * split):
        return None
    return replace(tiling, stages=min(most, max(needed, 2)))


def _most_stages(tiling: Tiling, device: Capabilities, sharing: int) -> int:
    room = (device.shared_bytes + _RESERVED_BYTES) // sharing - _RESERVED_BYTES
    room -= replace(tiling, stages=0).shared_bytes
    return min(room // tiling.stage_bytes, _MOST_STAGES)


class Rates(NamedTuple):
    """A compute unit's costs in nanoseconds, fitted by least squares to timings on an H100."""

    launch: float = 1020
    product: float = 0.127  # per column and 32 bytes, of 64 rows
    operand: float = 0.0841  # per row of A or B that a product reads from shared memory
    box_row: float = 0.151  # per row that the copy engine gathers
    loaded_byte: float = 0.00607
    slice: float = 64.3  # what one group cannot overlap between slices
    round_trip: float = 278  # from emptying a stage to finding it filled
    stored_byte: float = 0.008
    term: float = 0.002  # per element and term of the epilogue
    piece: float = 7.11  # per vector that one thread stores
    fetch: float = 51.6  # per vector that one thread reads for the epilogue
    tile: float = 62.7
    cluster: float = 110
    member: float = 12  # of a cluster
    sent_element: float = 0.124
    crowding: float = 599  # if clusters have to double up on units
    memory_byte: float = 0.038  # of the unit's share of what the step reads and writes
    lumpy_byte: float = (
        0.000982  # added for each vector of a residual that a thread reads in one go
    )
    softness: float = 1.85  # how nearly the busiest resource alone decides the time


_H100 = Rates()


def microseconds(problem: Problem, tiling: Tiling, device: Capabilities, r: Rates = _H100) -> float:
    """The time of the busiest unit, as a soft maximum over what can hold it up."""
    m, n, split, units = tiling.m, tiling.n, tiling.split, device.compute_units
    slices, elements = ceil_div(problem.slices, split), m * n / split
    tiles_per_unit = ceil_div(tiling.tiles * split, units)
    tiles_per_group = ceil_div(tiling.tiles * split, tiling.groups)

    multiplying = m / 64 * tiling.slice_bytes / 32 * max(n * r.product, (64 + n) * r.operand)
    loading = m * r.box_row + tiling.stage_bytes * r.loaded_byte
    storing = elements * (problem.stored_bytes * r.stored_byte + problem.terms * r.term)
    vectors = elements / (128 * tiling.warpgroups * problem.vector)
    finishing = (
        storing + vectors * r.piece + max(vectors - tiling.ahead, 0) * problem.residuals * r.fetch
    )
    one_slice = max(multiplying + r.slice, loading, r.round_trip / (tiling.stages - 1))
    limits = (
        tiles_per_unit * slices * multiplying,
        tiles_per_unit * slices * loading,
        tiles_per_unit * storing,
        tiles_per_group * (slices * one_slice + finishing + r.tile),
        problem.memory_bytes / units * (r.memory_byte + r.lumpy_byte * problem.residuals * vectors),
    )
    total = r.launch + sum(limit**r.softness for limit in limits) ** (1 / r.softness)
    if split > 1:
        total += r.cluster + split * r.member + m * n * r.sent_element
        total += r.crowding * (tiling.groups > 0.9 * units)
    return float(total) / 1000
