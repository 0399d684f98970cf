"""The tiles of kernels/cuda/wgmma_product.cu, and the registers and shared memory they take."""

import itertools
from collections.abc import Iterator

from gpurt.backends.gpu.device import RESERVED_SHARED_BYTES, Capabilities
from gpurt.backends.gpu.gemm.problem import Gemm
from gpurt.backends.gpu.gemm.tile import Tile
from gpurt.ir.dims import bound, minimum
from gpurt.ir.types import ceil_div, round_up


def _row(
    warpgroups: int, sub_m: int, resident: dict[int, int], teams: int = 1, pair: int = 1
) -> list[Tile]:
    """`resident` is by the tile's N. The GEMM decides the K-tile."""
    tiles = (Tile(warpgroups * sub_m, n, 0, sub_m, n, resident=r) for n, r in resident.items())
    return [tile._replace(teams=teams, pair=pair) for tile in tiles]


_TILES = (
    *_row(1, 64, {32: 4, 64: 4, 96: 3, 128: 3}),
    *_row(1, 128, {32: 4, 64: 3, 96: 2, 128: 2}),
    *_row(2, 64, {64: 2, 96: 2, 128: 1, 160: 1, 192: 1, 256: 1}),
    *_row(2, 128, {64: 1, 96: 1, 128: 1}),
    *_row(3, 64, {192: 1}),
    *_row(1, 128, {64: 1, 96: 1, 128: 1}, teams=2),
    *_row(1, 128, {96: 1, 128: 1}, teams=2, pair=2),
    *_row(1, 192, {128: 1}, teams=2, pair=2),
    *_row(1, 64, {128: 1, 192: 1, 256: 1}, teams=2),
)
_SPLITS = (1, 2, 4, 8)
_MOST_STAGES = 16
_FIXED_BYTES = 16 * (_MOST_STAGES + 2) + 1024  # barriers, and the ones for zero points
_LONG_MICROSECONDS = 3  # a shorter kernel gains more from starting early
_CACHED_BYTES = 8 << 20  # of weights, which stay in L2 while x and y stream past


def halo(gemm: Gemm, tile: Tile) -> int:
    """The rows of x beyond the tile's own that the later taps of a K-tile read."""
    return gemm.window.spans[2] - 1 if tile.taps > 1 else 0


def k_tiles(gemm: Gemm, tile: Tile) -> int:
    return gemm.window.taps // tile.taps * ceil_div(gemm.tap_bytes, tile.k)


def mma_steps(gemm: Gemm, tile: Tile) -> int:
    """The instructions, of 32 bytes along K, that one tap of a K-tile takes."""
    return ceil_div(min(tile.k, gemm.tap_bytes), 32)


def tile_count(gemm: Gemm, tile: Tile) -> int:
    positions = gemm.m + (ceil_div(gemm.m, gemm.width) * halo(gemm, tile) if tile.taps > 1 else 0)
    return round_up(ceil_div(positions, tile.m), tile.pair) * ceil_div(gemm.n, tile.n)


def goes_along_m(gemm: Gemm) -> bool:
    """Each wave of tiles reads all of one operand again, which had better be the smaller."""
    return gemm.is_matrix and gemm.n >= bound(gemm.m) and gemm.n * gemm.tap_bytes > _CACHED_BYTES


def workgroups(gemm: Gemm, tile: Tile, device: Capabilities) -> int:
    most = device.compute_units // tile.pair * tile.pair * tile.resident
    return minimum(tile_count(gemm, tile) * tile.split, most)


def consumer_registers(tile: Tile) -> int:
    """What a consumer thread has once the producer's keep only 40; 0 if it needs no more."""
    if tile.sub_m * tile.n < 64 * 192:
        return 0
    consumers = tile.teams * tile.parts
    each = 512 // (tile.resident * (consumers + 1)) // 8 * 8
    return (each * (consumers + 1) - 40) // consumers // 8 * 8


def vectors_ahead(tile: Tile) -> int:
    """How many vectors of the epilogue's inputs a thread has registers for."""
    if registers := consumer_registers(tile):
        return 8 if registers - tile.sub_m * tile.n // 128 >= 80 else 2
    if tile.resident == 1:
        return 8
    return 2 if (tile.parts, tile.n) == (2, 96) else 4


def stage_bytes(gemm: Gemm, tile: Tile) -> int:
    return (round_up(tile.m + halo(gemm, tile), 8) + tile.taps * tile.n) * tile.k


def shared_bytes(gemm: Gemm, tile: Tile) -> int:
    inbox = 4 * tile.m * tile.n if tile.split > 1 else 0
    return tile.stages * stage_bytes(gemm, tile) + inbox + _FIXED_BYTES


def shared_bytes_each(device: Capabilities, resident: int) -> int:
    """The most that a workgroup may have if so many are to fit on a multiprocessor."""
    return (device.shared_bytes + RESERVED_SHARED_BYTES) // resident - RESERVED_SHARED_BYTES


def spread_out(grid: int, microseconds: float, device: Capabilities) -> int:
    """The shared memory to ask for, so that a kernel takes no more of a unit than its share.

    A kernel that starts early finds most multiprocessors busy, and would crowd into the others.
    """
    if microseconds < _LONG_MICROSECONDS:
        return 0
    crowded = ceil_div(bound(grid), device.compute_units) + 1
    return shared_bytes_each(device, crowded) + RESERVED_SHARED_BYTES


def most_stages(gemm: Gemm, tile: Tile, device: Capabilities, resident: int) -> int:
    room = shared_bytes_each(device, resident) - shared_bytes(gemm, tile._replace(stages=0))
    return min(room // stage_bytes(gemm, tile), _MOST_STAGES)


def all_tiles(gemm: Gemm, device: Capabilities) -> Iterator[Tile]:
    # Wide K-tiles take fewer copies and waits; narrow ones waste less past the last channel.
    best = min((128, 64, 32), key=lambda k: ceil_div(gemm.tap_bytes, k) * (k + 64))
    taps = gemm.window.size[2] if gemm.window.strides[2] == 1 else 1
    # The weights of several taps make a stage large, so a narrower K-tile may be better there.
    sliding = [(k, taps) for k in (best, best // 2) if k >= 32 and taps > 1]
    for (k, taps), shape, split in itertools.product([(best, 1), *sliding], _TILES, _SPLITS):
        if tile := _staged(gemm, shape._replace(k=k, taps=taps, split=split), device):
            yield tile


def _staged(gemm: Gemm, tile: Tile, device: Capabilities) -> Tile | None:
    """With its count of stages, or None if it does not suit the GEMM."""
    m, n, split, units = tile.m, tile.n, tile.split, device.compute_units
    if n > round_up(gemm.n, 32) or m > round_up(gemm.m, 64) or gemm.band_n % n:
        return None
    # Scalar stores of a large tile would take too long to compile.
    if min(tile.sub_m, 128) * n > 64 * 32 * gemm.epilogue.vector:
        return None
    if tile.pair > 1 and not gemm.is_matrix:  # im2col in lockstep measured slower
        return None
    if split > 1 and (tile.sub_m > 64 or m * n > 128 * 128 or split > k_tiles(gemm, tile)):
        return None
    count, grid = tile_count(gemm, tile), workgroups(gemm, tile, device)
    if tile.teams > 1 and (split > 1 or count <= units):
        return None
    if m == 192 and not _suits_a_full_tile(gemm, tile, is_persistent=grid < count):
        return None
    if split > 1 and count * split > min(2 * units, grid):
        return None
    # A short kernel leaves half of the shared memory free, for the next one to start early in.
    most = most_stages(gemm, tile, device, max(ceil_div(grid, units), min(tile.resident, 2)))
    needed = ceil_div(k_tiles(gemm, tile), split) * ceil_div(count * split, grid)
    if most < 2:
        return None
    return tile._replace(stages=min(most, max(needed, 2)), persistent=grid < count)


def _suits_a_full_tile(gemm: Gemm, tile: Tile, is_persistent: bool) -> bool:
    """Its sums leave few registers, so only a short epilogue runs as fast as the model says."""
    _, _, residuals, terms = gemm.epilogue
    if not gemm.is_matrix or gemm.dtype.itemsize != 2:
        return False
    return terms <= 3 and not residuals if tile.teams > 1 else terms <= 5 and not is_persistent
