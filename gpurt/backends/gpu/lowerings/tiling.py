"""Tiles for the plain matrix products: kernels/portable/tiles.h says what each number means."""

from typing import NamedTuple

from gpurt.backends.gpu.device import Capabilities
from gpurt.ir.types import ceil_div


class Tile(NamedTuple):
    m: int
    n: int
    k: int
    thread_rows: int
    thread_cols: int

    @property
    def name(self) -> str:
        return f"tile {self.m}x{self.n}"

    @property
    def group_size(self) -> int:
        return (self.m // self.thread_rows) * (self.n // self.thread_cols)

    @property
    def defines(self) -> dict[str, int | str]:
        names = ("TILE_M", "TILE_N", "TILE_K", "THREAD_ROWS", "THREAD_COLS")
        return dict(zip(names, self, strict=True))

    def groups(self, rows: int, cols: int) -> int:
        return ceil_div(rows, self.m) * ceil_div(cols, self.n)


_TILES = (Tile(64, 64, 16, 4, 4), Tile(32, 32, 16, 2, 4), Tile(64, 8, 16, 2, 4))


def best_tile(device: Capabilities, rows: int, cols: int, batch: int) -> Tile:
    """The least padded work on the busiest compute unit, allowing for reloads."""

    def cost(tile: Tile) -> float:
        waves = ceil_div(batch * tile.groups(rows, cols), device.compute_units)
        return waves * (tile.m * tile.n + 16 * (tile.m + tile.n))

    return min(_TILES, key=cost)
