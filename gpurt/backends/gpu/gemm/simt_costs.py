"""Predicts the time of a GEMM whose threads multiply by themselves."""

import math
from typing import NamedTuple

from gpurt.backends.gpu.gemm.problem import Gemm
from gpurt.backends.gpu.gemm.tile import Tile
from gpurt.ir.types import ceil_div

_FMA = 1 / 230e3  # a compute unit's time for each multiply-add, at its peak
_CLEAR_WIN = 1.01  # split-K takes memory, so it must gain this factor


class SimtRates(NamedTuple):
    """In microseconds of one compute unit. These were fitted to timings on an H100."""

    multiply: float = 0.65 * _FMA  # for each output, along one element of K
    stage: float = 11 * _FMA  # for each row of x or column of w that is staged, likewise
    read: float = 1.4 * _FMA  # for each read of shared memory that a multiplication needs
    store: float = 1e-4  # for each output
    latency: float = 0.1  # of a K-tile, which a unit's workgroups hide from each other
    fewest_threads: float = 160  # with fewer, a unit finishes no sooner
    launch: float = 1.0
    second_launch: float = 1.5  # split-K's
    partial: float = 1e-4  # for each partial sum that the second launch adds up


def k_tiles(gemm: Gemm, tile: Tile) -> int:
    return max(ceil_div(gemm.k, tile.k), 1)


def microseconds(gemm: Gemm, tile: Tile, units: int, r: SimtRates) -> float:
    """Of the busiest compute unit."""
    outputs, waves = tile.m * tile.n, ceil_div(tile.workgroups(gemm), units)
    reads = 1 / tile.sub_m + 1 / tile.sub_n
    along_k = outputs * (r.multiply + r.read * reads) + r.stage * (tile.m + tile.n)
    k_tile = max(waves, r.fewest_threads / tile.parts) * along_k * tile.k + r.latency / waves
    own = ceil_div(k_tiles(gemm, tile), tile.split) * k_tile
    own += waves * outputs * math.sqrt(tile.k_parts) * r.store
    if tile.split == 1:
        return r.launch + own
    partials = tile.split * gemm.batches * gemm.m * gemm.n / units
    return r.launch + _CLEAR_WIN * own + r.second_launch + partials * r.partial
