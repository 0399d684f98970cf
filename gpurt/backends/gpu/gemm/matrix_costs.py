"""Predicts the time of a GEMM on matrix units, in the frame of kernels/portable/chunks.h."""

import math
from typing import NamedTuple

from gpurt.backends.gpu.gemm.problem import Gemm
from gpurt.backends.gpu.gemm.tile import Tile
from gpurt.ir.types import ceil_div, round_up

_LINE_BYTES = 128


class MatrixRates(NamedTuple):
    """In nanoseconds of one compute unit, unless they are the device's."""

    multiply: float  # 16 x 16 outputs along 32 bytes of K
    read: float  # a KiB of fragments from shared memory
    stage: float  # a KiB into shared memory
    narrow: float  # the share by which that grows where a row is less than a cache line
    latency: float  # of a K-tile's loads
    barrier: float  # and all else that a K-tile waits for
    alone: float  # how many times slower one subgroup multiplies than the unit does
    window: float  # finding a KiB of a convolution's taps
    store: float  # 1,024 outputs
    scatter: float  # more, where a tile has only part of a cache line of each row
    term: float  # each term of their epilogue
    residual: float  # a thread's wait for eight elements of one
    start: float  # a workgroup's, before its first K-tile
    memory: float  # the device's, for a KiB of inputs and outputs
    launch: float  # the device's, for a kernel
    second_launch: float  # split-K's
    partial: float  # the device's, for a KiB of partial sums


def nanoseconds(
    gemm: Gemm, tile: Tile, units: int, resident: int, in_flight: int, r: MatrixRates
) -> float:
    """`in_flight` K-tiles are copied asynchronously. With none, they pass through registers.

    The `resident` workgroups of a unit take turns at its matrix units and its shared memory, and
    hide each other's waits.
    """
    k_bytes, epilogue = gemm.window.taps * round_up(gemm.tap_bytes, 16), gemm.epilogue
    k_tiles, whole = ceil_div(ceil_div(k_bytes, tile.k), tile.split), tile.split == 1
    m, n = min(tile.m, gemm.m), min(tile.n, gemm.n)

    staged = (m + n) * min(tile.k, k_bytes) if in_flight else (tile.m + tile.n) * tile.k
    staging = staged / 1024 * r.stage * (1 + r.narrow * (tile.k < min(_LINE_BYTES, k_bytes)))
    volume = tile.m * tile.n * tile.k
    multiplying = volume / 8192 * r.multiply
    reading = volume * (1 / tile.sub_m + 1 / tile.sub_n) / 1024 * r.read
    finding = tile.m * tile.k / 1024 * r.window * gemm.window.is_padded
    own = r.barrier + finding + multiplying * max(r.alone / tile.parts, 1)
    waiting = math.hypot(own + (0 if in_flight else staging), r.latency / max(in_flight, 1))

    stores = (2 * epilogue.residuals + 1) * 8 / max(epilogue.vector, 2)
    scattered = tile.n < gemm.n and tile.n * epilogue.itemsize < _LINE_BYTES
    each = stores * r.store + scattered * r.scatter + whole * epilogue.terms * r.term
    leaving = (tile.m * tile.n * tile.k_parts * r.store + m * n * each) / 1024
    fetching = whole * epilogue.residuals * tile.sub_m * tile.sub_n / 256 * r.residual

    alone = r.start + k_tiles * waiting + leaving + fetching
    busy = k_tiles * _soft_max(multiplying + finding, reading + staging) + leaving
    rounds, rest = divmod(ceil_div(tile.workgroups(gemm), units), resident)
    busiest = rounds * _soft_max(alone, resident * busy)
    busiest += _soft_max(alone, rest * busy) if rest else 0

    outputs = gemm.batches * gemm.m * gemm.n
    pixels = gemm.m * min(math.prod(gemm.window.strides), gemm.window.taps)
    traffic = gemm.batches * (pixels * gemm.tap_bytes + gemm.n * k_bytes)
    traffic += outputs * epilogue.itemsize * (1 + epilogue.residuals)
    second = 0 if whole else r.second_launch + tile.split * outputs / 256 * r.partial
    return r.launch + _soft_max(busiest, traffic / 1024 * r.memory) + second


def _soft_max(a: float, b: float) -> float:
    """Where two limits are near each other, both count."""
    return float((a**3 + b**3) ** (1 / 3))
