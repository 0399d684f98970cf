"""Predicts the time of a GEMM on matrix units, in the frame of kernels/portable/chunks.h."""

import math
from typing import NamedTuple

from gpurt.backends.gpu.gemm.problem import Gemm
from gpurt.backends.gpu.gemm.tile import Tile
from gpurt.ir.types import ceil_div, round_up


class MatrixRates(NamedTuple):
    """In nanoseconds of one compute unit, unless they are the device's."""

    multiply: float  # 16 x 16 outputs along 32 bytes of K
    read: float  # a KiB of fragments from shared memory
    stage: float  # a KiB into shared memory, through registers
    copy: float  # the same, asynchronously
    narrow: float  # the share by which those two grow in rows of under 128 bytes
    latency: float  # of a K-tile's loads
    barrier: float  # and all else that a K-tile waits for
    alone: float  # how many times slower one subgroup multiplies than the unit does
    window: float  # finding a KiB of a convolution's taps
    store: float  # a Ki of outputs
    term: float  # each term of their epilogue
    strip: float  # the wait for 16 rows of a subgroup's outputs
    start: float  # a workgroup's, before its first K-tile
    memory: float  # the device's, for a KiB of inputs and outputs
    launch: float  # the device's, for a kernel
    second_launch: float  # split-K's
    partial: float  # the device's, for a KiB of partial sums


class Work(NamedTuple):
    """A tile of a GEMM on a device. These are what the rates multiply."""

    rounds: tuple[
        tuple[int, int], ...
    ]  # how often the busiest unit runs how many workgroups at once
    k_tiles: int
    in_flight: int  # K-tiles copied asynchronously
    products: float  # of a K-tile, as are the next five
    parts: int
    read_kib: float
    staged_kib: float
    is_narrow: bool
    window_kib: float
    outputs: float  # in Ki, of a workgroup
    terms: int
    strips: float
    memory_kib: float
    partial_kib: float


def work_of(gemm: Gemm, tile: Tile, units: int, resident: int, in_flight: int) -> Work:
    k_bytes = gemm.window.taps * round_up(gemm.tap_bytes, 16)
    k_tiles = ceil_div(ceil_div(k_bytes, tile.k), tile.split)
    used = min(tile.k, k_bytes)
    full, rest = divmod(ceil_div(tile.workgroups(gemm), units), resident)
    m, n, epilogue = min(tile.m, gemm.m), min(tile.n, gemm.n), gemm.epilogue
    outputs, whole = gemm.batches * gemm.m * gemm.n, tile.split == 1
    pixels = gemm.m * min(math.prod(gemm.window.strides), gemm.window.taps)
    inputs = gemm.batches * (pixels * gemm.tap_bytes + gemm.n * k_bytes)
    return Work(
        ((full, resident), (rest > 0, rest)),
        k_tiles,
        in_flight,
        tile.m * tile.n * tile.k / 8192,
        tile.parts,
        tile.m * tile.n * tile.k * (1 / tile.sub_m + 1 / tile.sub_n) / 1024,
        ((m + n) * used if in_flight else (tile.m + tile.n) * tile.k) / 1024,
        tile.k < min(128, k_bytes),
        tile.m * tile.k / 1024 * gemm.window.is_padded,
        (
            tile.m * tile.n * tile.k_parts
            + m * n * (2 * epilogue.residuals + 1) * 8 / max(epilogue.vector, 2)
        )
        / 1024,
        epilogue.terms * whole * m * n / 1024,
        tile.sub_m / 16 * (1 + epilogue.residuals * whole),
        (inputs + outputs * epilogue.itemsize * (1 + epilogue.residuals)) / 1024,
        0 if whole else tile.split * outputs / 256,
    )


def nanoseconds(work: Work, r: MatrixRates) -> float:
    """Workgroups that share a unit take turns at its matrix units and at its shared memory, and
    hide each other's waits. Where several limits are near, all count."""
    w = work
    staging = w.staged_kib * (r.copy if w.in_flight else r.stage) * (1 + r.narrow * w.is_narrow)
    multiplying, moving = w.products * r.multiply, w.read_kib * r.read + staging
    finding = w.window_kib * r.window
    own = (
        r.barrier
        + finding
        + multiplying * max(r.alone / w.parts, 1)
        + (0 if w.in_flight else staging)
    )
    waiting = math.hypot(own, r.latency / max(w.in_flight, 1))
    leaving = w.outputs * r.store + w.terms * r.term
    alone = r.start + w.k_tiles * waiting + leaving + w.strips * r.strip
    busy = w.k_tiles * _soft_max(multiplying + finding, moving) + leaving
    units = sum(count * _soft_max(alone, together * busy) for count, together in w.rounds)
    second = r.second_launch + w.partial_kib * r.partial if w.partial_kib else 0
    return r.launch + _soft_max(units, w.memory_kib * r.memory) + second


def _soft_max(a: float, b: float) -> float:
    return float((a**3 + b**3) ** (1 / 3))
