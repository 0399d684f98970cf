"""Ranks a kernel family's tiles for a GEMM, and adds split-K's second launch."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from gpurt.backends.gpu.device import Capabilities
from gpurt.backends.gpu.gemm.problem import Gemm
from gpurt.backends.gpu.gemm.tile import Tile
from gpurt.backends.gpu.launch import Launch, Result, Variant
from gpurt.backends.gpu.lowering import LoweringContext
from gpurt.backends.gpu.lowerings.reduce import sum_partials
from gpurt.ir.dims import at_bound, part_way
from gpurt.ir.types import FLOAT32, INT32, ceil_div, is_float

_TYPICAL_SIZES = (0.3, 0.6, 0.9)  # of the way through a size class


class Rates(NamedTuple):
    """A compute unit's costs, in any one unit of time."""

    multiply: float  # for each output, along one unit of K
    stage: float  # for each row of x or column of w that is staged in shared memory, likewise
    read: float = 0  # for each read of shared memory that a multiplication needs
    store: float = 0  # for each output
    latency: float = 0  # of a K-tile, which a unit's workgroups hide from each other
    fewest_threads: int = 0  # with fewer, a unit finishes no sooner
    second_launch: Mapping[str, float] = {}  # of split-K, by API
    partial: float = 0  # for each partial sum that the second launch adds up
    clear_win: float = 1  # split-K takes memory, so it must gain this factor


class Family(ABC):
    """The tiles of one kernel file."""

    rates: Rates
    splits_in_cluster = False  # then the kernel adds up its own partial sums

    @abstractmethod
    def name(self, tile: Tile) -> str:
        """Stored tunings choose a variant by this."""

    @abstractmethod
    def tiles(self, gemm: Gemm, device: Capabilities) -> Iterable[Tile]:
        """Those that can run the GEMM."""

    def k_tiles(self, gemm: Gemm, tile: Tile) -> int:
        return max(ceil_div(gemm.k, tile.k), 1)

    def shortlist(self, tiles: list[Tile], device: Capabilities) -> list[Tile]:
        """Those of the ranked tiles that become variants."""
        return tiles

    def cost(self, gemm: Gemm, tile: Tile, device: Capabilities) -> float:
        """The time of the busiest compute unit."""
        r, outputs = self.rates, tile.m * tile.n
        waves = ceil_div(tile.workgroups(gemm), device.compute_units)
        reads = 1 / tile.sub_m + 1 / tile.sub_n
        along_k = outputs * (r.multiply + r.read * reads) + r.stage * (tile.m + tile.n)
        k_tile = max(waves, r.fewest_threads / tile.parts) * along_k * tile.k + r.latency / waves
        own = ceil_div(self.k_tiles(gemm, tile), tile.split) * k_tile
        own += waves * outputs * math.sqrt(tile.k_parts) * r.store
        if tile.split == 1:
            return own
        partials = tile.split * gemm.batches * gemm.m * gemm.n / device.compute_units
        return r.clear_win * own + r.second_launch[device.api] + partials * r.partial


def ranked(family: Family, gemm: Gemm, device: Capabilities) -> list[Tile]:
    """The expected fastest first. Tiles must fit a size class's bound, and serve all of it well."""
    largest = at_bound(gemm)
    typical = (gemm,) if largest is gemm else tuple(part_way(gemm, x) for x in _TYPICAL_SIZES)
    return _ranked(family, largest, typical, device)


@functools.lru_cache(maxsize=256)  # a model's layers repeat
def _ranked(
    family: Family, largest: Gemm, typical: tuple[Gemm, ...], device: Capabilities
) -> list[Tile]:
    def cost(tile: Tile) -> float:
        return math.prod(family.cost(gemm, tile, device) for gemm in typical)

    return family.shortlist(sorted(family.tiles(largest, device), key=cost), device)


def variants(
    family: Family,
    gemm: Gemm,
    y: Result,
    context: LoweringContext,
    launch: Callable[[Tile, Result], Launch],
) -> Iterator[Variant]:
    for tile in ranked(family, gemm, context.device):
        name = family.name(tile)
        if tile.split == 1 or family.splits_in_cluster:
            yield Variant(name, launch(tile, y))
            continue
        dtype = FLOAT32 if is_float(gemm.dtype) else INT32
        partials = context.scratch(dtype, (tile.split, *y.shape))
        # In y's own rank, because a convolution reads its image's sizes there.
        stacked = partials.reshaped((tile.split * y.shape[0], *y.shape[1:]))
        launches = launch(tile, Result(stacked)), sum_partials(partials, y)
        yield Variant(f"{name} split {tile.split}", *launches, scratch=[partials])
