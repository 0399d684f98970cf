"""Constant filters as the wgmma GEMM reads them. The GEMV reads the same copy."""

import math

import numpy as np

from gpurt.backends.gpu.gemm.chunks import CHUNK_BYTES
from gpurt.backends.gpu.gemm.lay_out import made_on_device
from gpurt.backends.gpu.lowering import packed
from gpurt.backends.gpu.nvidia.fragments import as_factors, dealt_columns
from gpurt.ir.types import DType, Shape, ceil_div, round_up
from gpurt.tensor.tensor import Tensor

_PACKED_AT_ONCE = 256  # columns; their temporaries stay in the host's cache


def as_image(w: Tensor, k_bytes: int, taps: int, run: int) -> Tensor:
    shape = _image_shape(w.shape, w.dtype, k_bytes)
    image = packed(w, _shared_memory_image, w.dtype, k_bytes, taps, run, shape=shape)
    return made_on_device(image, w, run) if k_bytes == 128 else image


def _image_shape(filters: Shape, dtype: DType, k_bytes: int) -> Shape:
    k_tile = k_bytes // dtype.itemsize
    k_tiles = math.prod(filters[1:-1]) * ceil_div(filters[-1], k_tile)
    return k_tiles, round_up(filters[0], 32), k_tile


def _shared_memory_image(
    filters: np.ndarray, dtype: DType, k_bytes: int, taps: int, run: int
) -> np.ndarray:
    """[K-tile, tap, column, bytes]: columns dealt out as in fragments.cuh, and chunks swizzled."""
    image = np.empty(_image_shape(filters.shape, dtype, k_bytes), dtype)
    for start in range(0, len(filters), _PACKED_AT_ONCE):
        part = slice(start, start + _PACKED_AT_ONCE)
        image[:, part] = _image_of_columns(filters[part], dtype, k_bytes, taps, run)
    return image


def _image_of_columns(
    filters: np.ndarray, dtype: DType, k_bytes: int, taps: int, run: int
) -> np.ndarray:
    cols, depth = filters.shape[0], filters.shape[-1]
    padded_depth = round_up(depth, k_bytes // dtype.itemsize)
    padded = np.zeros((round_up(cols, 32), *filters.shape[1:-1], padded_depth), dtype)
    padded[:cols, ..., :depth] = as_factors(filters, dtype)
    per_k_tile = k_bytes // CHUNK_BYTES
    by_tap = padded.reshape(len(padded), -1, taps, padded_depth).view(f"V{CHUNK_BYTES}")
    by_k_tile = by_tap.reshape(*by_tap.shape[:3], -1, per_k_tile).swapaxes(2, 3)
    chunks = by_k_tile.reshape(len(padded), -1, per_k_tile)
    c = np.arange(len(padded))[:, None]
    true_column = dealt_columns(len(padded), run)[:, None]
    swizzled = np.arange(per_k_tile) ^ (c * k_bytes // 128 % per_k_tile)
    image: np.ndarray = np.ascontiguousarray(chunks.transpose(1, 0, 2)[:, true_column, swizzled])
    return image.view(dtype)
