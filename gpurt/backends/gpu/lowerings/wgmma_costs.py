"""Ranks the wgmma kernel's tilings by a model of their time."""

import functools
from typing import NamedTuple

from gpurt.backends.gpu.device import Capabilities
from gpurt.backends.gpu.lowerings.wgmma_tiles import Problem, Tiling, all_tilings, for_any_rows
from gpurt.ir.types import ceil_div

_TYPICAL_ROWS = 2048


@functools.lru_cache(maxsize=256)
def tilings(problem: Problem, device: Capabilities) -> list[Tiling]:
    """The expected fastest first."""
    return sorted(
        all_tilings(problem, device), key=lambda tiling: microseconds(problem, tiling, device)
    )


def tiling_for_any_rows(problem: Problem, device: Capabilities) -> Tiling:
    """One whose kernel does not depend on the count of rows, so new shapes compile nothing."""
    typical = tilings(problem._replace(rows=_TYPICAL_ROWS), device)
    tiling = next(tiling for tiling in typical if tiling.split == 1 and tiling.resident > 1)
    return for_any_rows(tiling, problem, device)


class Rates(NamedTuple):
    """A compute unit's costs in nanoseconds, fitted by least squares to timings on an H100."""

    launch: float = 987
    product: float = 0.0898  # per column and 32 bytes, of 64 rows
    operand: float = 0.0601  # per row of A or B that a product reads from shared memory
    box_row: float = 0.0384  # per row that the copy engine gathers
    loaded_byte: float = 0.00478
    slice: float = 63.1  # what one group cannot overlap between slices
    stored_byte: float = 0.00424
    term: float = 0.00185  # per element and term of the epilogue
    piece: float = 5.89  # per vector that one thread stores
    fetch: float = 56.9  # per vector that one thread reads for the epilogue
    tile: float = 58.8
    cluster: float = 84.3
    member: float = 22.2  # of a cluster
    sent_element: float = 0.128
    crowding: float = 560  # if clusters have to double up on units
    memory_byte: float = 0.0368  # of the unit's share of what the step reads and writes
    lumpy_byte: float = (
        0.000982  # added for each vector of a residual that a thread reads in one go
    )
    unevenness: float = 0.0811
    unhidden: float = (
        0.4  # the share of a team's storing that the other's multiplying does not hide
    )
    short_run: float = (
        0.428  # per row of a tile, whose bytes are written apart from their neighbours
    )
    shallow: float = 50.3  # per slice, shared among the stages
    softness: float = 1.5  # how nearly the busiest resource alone decides the time


_H100 = Rates()


def microseconds(problem: Problem, tiling: Tiling, device: Capabilities, r: Rates = _H100) -> float:
    """The time of the busiest unit, as a soft maximum over what can hold it up."""
    m, n, split, units = tiling.m, tiling.n, tiling.split, device.compute_units
    slices, elements = ceil_div(problem.slices, split), m * n / split
    tiles_per_group = ceil_div(tiling.tiles * split, tiling.groups)
    even = ceil_div(tiling.tiles * split, units)
    # Groups start wherever the last kernel leaves room, so several of the busiest may share a unit.
    worst = tiles_per_group * min(tiling.resident, ceil_div(tiling.groups, units) + 1)
    tiles_per_unit = even + r.unevenness * (worst - even)

    multiplying = m / 64 * tiling.slice_bytes / 32 * max(n * r.product, (64 + n) * r.operand)
    loading = m * r.box_row + tiling.stage_bytes * r.loaded_byte
    storing = (
        elements * (problem.stored_bytes * r.stored_byte + problem.terms * r.term)
        + m * r.short_run / split
    )
    vectors = elements / (128 * tiling.warpgroups * problem.vector)
    finishing = (
        storing + vectors * r.piece + max(vectors - tiling.ahead, 0) * problem.residuals * r.fetch
    )
    one_slice = max(multiplying + r.slice, loading) + r.shallow / (tiling.stages - 1)
    limits = (
        tiles_per_unit * slices * multiplying,
        tiles_per_unit * slices * loading,
        tiles_per_unit * storing,
        tiles_per_group * slices * one_slice
        + (1 + (tiles_per_group - 1) * (r.unhidden if tiling.teams > 1 else 1))
        * (finishing + r.tile),
        problem.memory_bytes / units * (r.memory_byte + r.lumpy_byte * problem.residuals * vectors),
    )
    total = r.launch + sum(limit**r.softness for limit in limits) ** (1 / r.softness)
    if split > 1:
        total += r.cluster + split * r.member + m * n * r.sent_element
        total += r.crowding * (tiling.groups > 0.9 * units)
    return float(total) / 1000
