"""A model of the wgmma GEMM's time. benchmarks/fit_wgmma.py measures layers and fits its rates."""

from typing import NamedTuple

from gpurt.backends.gpu.device import Capabilities
from gpurt.backends.gpu.gemm.problem import Gemm
from gpurt.backends.gpu.gemm.tile import Tile
from gpurt.backends.gpu.nvidia.sm90 import tiles
from gpurt.ir.types import ceil_div


class Rates(NamedTuple):
    """A multiprocessor's costs on an H100, in nanoseconds."""

    launch: float = 742
    mma: float = 0.22  # per column of a wgmma instruction
    operand: float = 0.11  # per row that the instruction reads from shared memory
    box_row: float = 0.357  # per row that TMA gathers
    loaded_byte: float = 0.00645
    k_tile: float = 6.69  # what a workgroup cannot overlap between K-tiles
    stored_byte: float = 0.00867
    term: float = 0.00317  # per element and term of the epilogue
    piece: float = 3.45  # per vector that a thread stores
    fetch: float = 251  # per vector of a residual that a thread has to wait for
    tile: float = 125
    cluster: float = 95
    member: float = 23.8  # of a cluster
    sent_element: float = 0.132
    crowding: float = 1090  # if clusters have to double up on multiprocessors
    memory_byte: float = 0.031  # of the multiprocessor's part of what the step reads and writes
    lumpy_byte: float = 0.00148  # added for each vector of a residual in a thread's tile
    shared_mma: float = 1.01  # how much of a neighbour's multiplying a workgroup waits for
    shared_load: float = 0.657  # likewise, of its loading
    unhidden: float = 0.548  # how much of a team's storing the other team does not hide
    short_run: float = 1.47  # per row of a tile that is stored
    shallow: float = 30.3  # per K-tile, divided among the stages
    shallow_byte: float = 0.00511  # likewise, per byte of a stage
    depth: float = 3.61  # how quickly more stages hide those two
    pairing: float = 0.699  # how much of the loading multicast saves, as a power of two
    paired_k_tile: float = 6.74  # what keeping in lockstep costs a pair
    softness: float = 2.5  # how nearly the busiest resource alone decides the time


H100 = Rates()


def microseconds(gemm: Gemm, tile: Tile, device: Capabilities, r: Rates = H100) -> float:
    """The time of the busiest multiprocessor, as a soft maximum over what can hold it up."""
    m, n, split, units = tile.m, tile.n, tile.split, device.compute_units
    itemsize, vector, residuals, terms = gemm.epilogue
    jobs, grid = tiles.tile_count(gemm, tile) * split, tiles.workgroups(gemm, tile, device)
    k_tiles, elements = ceil_div(tiles.k_tiles(gemm, tile), split), m * n / split
    per_workgroup, per_unit = ceil_div(jobs, grid), ceil_div(jobs, units)
    neighbours, stage_bytes = ceil_div(grid, units) - 1, tiles.stage_bytes(gemm, tile)
    stored_bytes, bands = itemsize * (1 + residuals), ceil_div(gemm.n, gemm.band_n or gemm.n)
    memory_bytes = gemm.m * (bands * gemm.tap_bytes + gemm.n * stored_bytes)

    steps = tiles.mma_steps(gemm, tile) * tile.taps
    multiplying = m / 64 * steps * max(n * r.mma, (64 + n) * r.operand)
    loading = m * r.box_row + stage_bytes * r.loaded_byte / tile.pair**r.pairing
    storing = elements * (stored_bytes * r.stored_byte + terms * r.term) + m * r.short_run / split
    vectors = elements / (128 * tile.parts * vector)
    late = max(vectors - tiles.vectors_ahead(tile), 0)
    finishing = storing + vectors * r.piece + late * residuals * r.fetch
    waiting = (r.shallow + stage_bytes * r.shallow_byte) / (tile.stages - 1) ** r.depth
    alone = max(multiplying + r.k_tile + (tile.pair - 1) * r.paired_k_tile, loading) + waiting
    one_k_tile = alone + neighbours * (multiplying * r.shared_mma + loading * r.shared_load)
    exposed_finishes = 1 + (per_workgroup - 1) * (r.unhidden if tile.teams > 1 else 1)
    limits = (
        per_unit * k_tiles * multiplying,
        per_unit * k_tiles * loading,
        per_unit * storing,
        per_workgroup * k_tiles * one_k_tile + exposed_finishes * (finishing + r.tile),
        memory_bytes / units * (r.memory_byte + r.lumpy_byte * residuals * vectors),
    )
    total = r.launch + sum(limit**r.softness for limit in limits) ** (1 / r.softness)
    if split > 1:
        total += r.cluster + split * r.member + m * n * r.sent_element
        total += r.crowding * (grid > 0.9 * units)
    return float(total) / 1000
