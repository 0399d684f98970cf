"""Ranks a kernel family's tiles for a GEMM, and adds split-K's second launch."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from gpurt.backends.gpu.device import Capabilities
from gpurt.backends.gpu.gemm.problem import Gemm
from gpurt.backends.gpu.gemm.tile import Tile
from gpurt.backends.gpu.launch import Launch, Result, Variant
from gpurt.backends.gpu.lowering import LoweringContext
from gpurt.backends.gpu.lowerings.reduce import sum_partials
from gpurt.ir.dims import at_bound, part_way
from gpurt.ir.types import FLOAT32, INT32, ceil_div, is_float

_TYPICAL_SIZES = (0.3, 0.6, 0.9)  # of the way through a size class
_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 32)
_MOST_VARIANTS, _MOST_CPU_VARIANTS = 8, 3  # for a tuner to try


class Family(ABC):
    """The tiles of one kernel file."""

    splits_in_cluster = False  # then the kernel adds up its own partial sums

    @abstractmethod
    def name(self, tile: Tile) -> str:
        """Stored tunings choose a variant by this."""

    @abstractmethod
    def tiles(self, gemm: Gemm, device: Capabilities) -> Iterable[Tile]:
        """Those that can run the GEMM."""

    @abstractmethod
    def cost(self, gemm: Gemm, tile: Tile, device: Capabilities) -> float: ...

    def shortlist(self, tiles: list[Tile], device: Capabilities) -> list[Tile]:
        """Those of the ranked tiles that become variants."""
        return tiles

    def named(self, name: str, gemm: Gemm, device: Capabilities) -> list[Tile]:
        return [tile for tile in self.tiles(gemm, device) if self.name(tile) == name]


class RatedFamily(Family):
    """Its tiles may split K, and its model's rates may be measured on the device."""

    key: str  # of its stored rates

    @abstractmethod
    def shapes(self, gemm: Gemm, device: Capabilities) -> Iterable[Tile]:
        """The tiles that fit the device, before split-K."""

    @abstractmethod
    def k_tiles(self, gemm: Gemm, tile: Tile) -> int: ...

    @abstractmethod
    def guessed_rates(self, device: Capabilities) -> Any:
        """A NamedTuple of positive floats, from what the device reports."""

    @abstractmethod
    def microseconds(self, gemm: Gemm, tile: Tile, device: Capabilities, rates: Any) -> float: ...

    def cost(self, gemm: Gemm, tile: Tile, device: Capabilities) -> float:
        if not device.is_gpu:  # easily filled and slow to compile for, so all get the first tile
            return tile.split
        return self.microseconds(gemm, tile, device, rates_of(self, device))

    def tiles(self, gemm: Gemm, device: Capabilities) -> Iterator[Tile]:
        for tile in self.shapes(gemm, device):
            k_tiles = self.k_tiles(gemm, tile)
            for split in sorted({ceil_div(k_tiles, ceil_div(k_tiles, n)) for n in _SPLITS}):
                yield tile._replace(split=split)

    def shortlist(self, tiles: list[Tile], device: Capabilities) -> list[Tile]:
        return tiles[: _MOST_VARIANTS if device.is_gpu else _MOST_CPU_VARIANTS]

    def named(self, name: str, gemm: Gemm, device: Capabilities) -> list[Tile]:
        shape, _, count = name.partition(" split ")
        split = int(count) if count.isdecimal() else 1
        alike = (tile for tile in self.shapes(gemm, device) if self.name(tile) == shape)
        return [x._replace(split=split) for x in alike if 0 < split <= self.k_tiles(gemm, x)]


@functools.lru_cache(maxsize=64)
def rates_of(family: RatedFamily, device: Capabilities) -> Any:
    guessed = family.guessed_rates(device)
    measured = dict(dict(device.rates).get(family.key, ()))
    return guessed._replace(**measured) if measured.keys() == set(guessed._fields) else guessed


class GemmVariant(Variant):
    """It tells what its time was predicted from."""

    def __init__(
        self, family: Family, gemm: Gemm, tile: Tile, *launches: Launch, scratch: Sequence[Any] = ()
    ) -> None:
        split = f" split {tile.split}" if scratch else ""
        super().__init__(family.name(tile) + split, *launches, scratch=scratch)
        self.family, self.gemm, self.tile = family, gemm, tile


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
    if context.wanted:  # a tuning outlives the ranking that it chose from
        tiles = family.named(context.wanted.rpartition(", ")[2], at_bound(gemm), context.device)
    else:
        tiles = ranked(family, gemm, context.device)
    for tile in tiles:
        if tile.split == 1 or family.splits_in_cluster:
            yield GemmVariant(family, gemm, tile, launch(tile, y))
            continue
        dtype = FLOAT32 if is_float(gemm.dtype) else INT32
        partials = context.scratch(dtype, (tile.split, *y.shape))
        # In y's own rank, because a convolution reads its image's sizes there.
        stacked = partials.reshaped((tile.split * y.shape[0], *y.shape[1:]))
        launches = launch(tile, Result(stacked)), sum_partials(partials, y)
        yield GemmVariant(family, gemm, tile, *launches, scratch=[partials])
