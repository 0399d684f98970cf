"""Ranks the wgmma kernel's tilings by a model of their time."""

import functools
from typing import NamedTuple

from gpurt.backends.gpu.device import Capabilities
from gpurt.backends.gpu.lowerings.wgmma_tiles import (
    Problem,
    Tiling,
    all_tilings,
    fits_resident,
    for_any_rows,
)
from gpurt.ir.types import ceil_div

_TYPICAL_ROWS, _TYPICAL_WIDTH = 2048, 32


@functools.lru_cache(maxsize=256)
def tilings(problem: Problem, device: Capabilities) -> list[Tiling]:
    """The expected fastest first."""
    return sorted(
        all_tilings(problem, device), key=lambda tiling: microseconds(problem, tiling, device)
    )


def tiling_for_any_rows(problem: Problem, device: Capabilities) -> Tiling:
    """One whose kernel does not depend on the count of rows, so new shapes compile nothing."""
    typical = tilings(problem._replace(rows=_TYPICAL_ROWS, width=_TYPICAL_WIDTH), device)
    tiling = next(
        tiling
        for tiling in typical
        if tiling.split == 1 and tiling.resident > 1 and fits_resident(tiling, device)
    )
    return for_any_rows(tiling, problem, device)


class Rates(NamedTuple):
    """A compute unit's costs in nanoseconds. docs/performance.md says how they were fitted."""

    launch: float = 742
    product: float = 0.22  # per column and 32 bytes, of 64 rows
    operand: float = 0.11  # per row that a product reads from shared memory
    box_row: float = 0.357  # per row that the copy engine gathers
    loaded_byte: float = 0.00645
    slice: float = 6.69  # what a group cannot overlap between slices
    stored_byte: float = 0.00867
    term: float = 0.00317  # per element and term of the epilogue
    piece: float = 3.45  # per vector that a thread stores
    fetch: float = 251  # per vector of a residual that a thread has to wait for
    tile: float = 125
    cluster: float = 95
    member: float = 23.8  # of a cluster
    sent_element: float = 0.132
    crowding: float = 1090  # if clusters have to double up on units
    memory_byte: float = 0.031  # of the unit's share of what the step reads and writes
    lumpy_byte: float = 0.00148  # added for each vector of a residual in a thread's tile
    shared_product: float = 1.01  # how much of a neighbour's multiplying a group waits for
    shared_load: float = 0.657  # likewise, of its loading
    unhidden: float = 0.548  # how much of a team's storing the other team does not hide
    short_run: float = 1.47  # per row of a tile that is stored
    shallow: float = 30.3  # per slice, divided among the stages
    shallow_byte: float = 0.00511  # likewise, per byte of a stage
    depth: float = 3.61  # how quickly more stages hide those two
    pairing: float = 0.699  # how much of the loading a pair saves, as a power of two
    paired_slice: float = 6.74  # what keeping in step costs it
    softness: float = 2.5  # how nearly the busiest resource alone decides the time


_H100 = Rates()


def microseconds(problem: Problem, tiling: Tiling, device: Capabilities, r: Rates = _H100) -> float:
    """The time of the busiest unit, as a soft maximum over what can hold it up."""
    m, n, split, units = tiling.m, tiling.n, tiling.split, device.compute_units
    slices, elements = ceil_div(tiling.slicing.slices, split), m * n / split
    tiles_per_group = ceil_div(tiling.tiles * split, tiling.groups)
    tiles_per_unit = ceil_div(tiling.tiles * split, units)
    neighbours = ceil_div(tiling.groups, units) - 1

    steps = tiling.slicing.steps * tiling.slicing.across
    multiplying = m / 64 * steps * max(n * r.product, (64 + n) * r.operand)
    loading = m * r.box_row + tiling.stage_bytes * r.loaded_byte / tiling.pair**r.pairing
    storing = (
        elements * (problem.stored_bytes * r.stored_byte + problem.terms * r.term)
        + m * r.short_run / split
    )
    vectors = elements / (128 * tiling.warpgroups * problem.vector)
    finishing = (
        storing + vectors * r.piece + max(vectors - tiling.ahead, 0) * problem.residuals * r.fetch
    )
    waiting = (r.shallow + tiling.stage_bytes * r.shallow_byte) / (tiling.stages - 1) ** r.depth
    alone = max(multiplying + r.slice + (tiling.pair - 1) * r.paired_slice, loading) + waiting
    one_slice = alone + neighbours * (multiplying * r.shared_product + loading * r.shared_load)
    exposed_finishes = 1 + (tiles_per_group - 1) * (r.unhidden if tiling.teams > 1 else 1)
    limits = (
        tiles_per_unit * slices * multiplying,
        tiles_per_unit * slices * loading,
        tiles_per_unit * storing,
        tiles_per_group * slices * one_slice + exposed_finishes * (finishing + r.tile),
        problem.memory_bytes / units * (r.memory_byte + r.lumpy_byte * problem.residuals * vectors),
    )
    total = r.launch + sum(limit**r.softness for limit in limits) ** (1 / r.softness)
    if split > 1:
        total += r.cluster + split * r.member + m * n * r.sent_element
        total += r.crowding * (tiling.groups > 0.9 * units)
    return float(total) / 1000
