"""Kernels that do nothing but multiply and add, in each way that a device offers."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gpurt.backends.gpu.device import Capabilities, CooperativeMatrix
from gpurt.backends.gpu.gemm.chunks import Element
from gpurt.backends.gpu.gemm.cooperative import fragment_defines
from gpurt.backends.gpu.launch import Argument, Launch
from gpurt.backends.gpu.nvidia.tensor_cores import has_mma, has_wgmma, mma_defines, wgmma_defines
from gpurt.ir.types import FLOAT16, FLOAT32, INT8, NARROW_FLOATS, DType
from gpurt.tensor.tensor import RootTensor

_FACTORS = {**NARROW_FLOATS, "tf32": FLOAT32, "int8": INT8}
_BITS = 0x3C003C00  # ones in fp16, and ordinary numbers in every other type
_WARP, _WARPGROUP = 32, 128


class Peak(NamedTuple):
    launch: Launch
    flops: int


def peaks(device: Capabilities, arithmetic: str) -> Iterator[Peak]:
    """Those with matrix instructions for that kind of arithmetic. Each takes about 1 ms."""
    dtype, fragment = _FACTORS.get(arithmetic), device.cooperative_matrix
    if dtype is None:
        return
    if has_mma(device):
        yield _mma(device, Element(dtype, dtype))
    if has_wgmma(device):
        yield _wgmma(device, Element(dtype, dtype))
    if fragment and dtype != FLOAT32:  # matrix units are at least as fast in 8 bits as in fp16
        yield _cooperative(device, fragment, dtype if dtype in fragment.factors else FLOAT16)


def multiply_adds(device: Capabilities) -> Peak:
    workgroups, rounds = (32 * device.compute_units, 256) if device.is_gpu else (64, 32)
    return _multiply_adds(workgroups, 256, rounds)


def spin() -> Launch:
    """Keeps a GPU busy for about 0.1 ms, and leaves its caches alone."""
    return _multiply_adds(1, _WARP, 1024).launch


def _multiply_adds(workgroups: int, threads: int, rounds: int) -> Peak:
    chains, passes = 32, 4
    defines = {"CHAINS": chains, "PASSES": passes}
    launch = _launch("portable/peak_arithmetic.c", workgroups, threads, rounds, defines)
    return Peak(launch, 2 * workgroups * threads * rounds * chains * passes)


def _mma(device: Capabilities, element: Element) -> Peak:
    workgroups, threads, rounds, chains = 8 * device.compute_units, 256, 1024, 8
    defines = {**mma_defines(element), "CHAINS": chains}
    launch = _launch("cuda/peak_mma.cu", workgroups, threads, rounds, defines)
    instructions = workgroups * threads // _WARP * rounds * chains
    return Peak(launch, instructions * 2 * 16 * 8 * (32 // element.dtype.itemsize))


def _wgmma(device: Capabilities, element: Element) -> Peak:
    workgroups, threads, rounds, n, k_bytes = device.compute_units, 2 * _WARPGROUP, 2048, 256, 128
    defines = {**wgmma_defines(element), "TILE_N": n, "K_TILE_BYTES": k_bytes}
    launch = _launch("cuda/peak_wgmma.cu", workgroups, threads, rounds, defines)
    k_tiles = workgroups * threads // _WARPGROUP * rounds
    return Peak(launch, k_tiles * 2 * 64 * n * (k_bytes // element.dtype.itemsize))


def _cooperative(device: Capabilities, fragment: CooperativeMatrix, dtype: DType) -> Peak:
    workgroups, rounds = (16 * device.compute_units, 512) if device.is_gpu else (4, 8)
    subgroups, rows, cols = 4, 2, 4 if device.is_gpu else 1
    m, n, k, lanes = fragment.m, fragment.n, fragment.k, fragment.lanes
    defines = fragment_defines(fragment, dtype)
    defines |= {"ROWS": rows, "COLS": cols, "SUBGROUPS": subgroups}
    launch = _launch("matrix_units/peak.c", workgroups, subgroups * lanes, rounds, defines)
    return Peak(launch, workgroups * subgroups * rounds * rows * cols * 2 * m * n * k)


def _launch(
    file: str, workgroups: int, threads: int, rounds: int, defines: Mapping[str, int | str]
) -> Launch:
    y = RootTensor("", FLOAT32, (workgroups * threads,))
    arguments: dict[str, Argument] = {"y": y, "rounds": rounds, "bits": _BITS}
    return Launch(file, workgroups, threads, arguments, dict(defines))
