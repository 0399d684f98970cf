"""Conv and MatMul with constant weights through Hopper's wgmma, fed by its copy engine."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpurt.backends.gpu.geometry import window_defines, window_pads
from gpurt.backends.gpu.launch import Launch, TensorMap, Variant
from gpurt.backends.gpu.lowering import Site, lowering, packed
from gpurt.backends.gpu.lowerings.cuda_product import (
    Product,
    as_factors,
    banded_product_of,
    dealt_columns,
    product_of,
    run_and_vector,
)
from gpurt.backends.gpu.lowerings.tensor_cores import CHUNK_BYTES, Band
from gpurt.backends.gpu.lowerings.wgmma_costs import tiling_for_any_rows, tilings
from gpurt.backends.gpu.lowerings.wgmma_tiles import Problem, Tiling
from gpurt.ir.types import DType, ceil_div, round_up
from gpurt.ops.conv import Conv
from gpurt.ops.matmul import MatMul
from gpurt.ops.views import coalesce
from gpurt.tensor.tensor import ConstantTensor, Tensor

# What a tensor map can express.
_LARGEST_STRIDE = 8
_LARGEST_REACH = 127


@lowering(Conv, priority=30)
@lowering(MatMul, priority=30)
def wgmma(op: Conv | MatMul, site: Site) -> Iterator[Variant]:
    if site.device.sm != 90:
        return
    product = banded_product_of(op, site) or product_of(op, site)
    if product is None or product.groups > 1 or product.w.value is None or not _mappable(product):
        return
    problem, static = problem_of(product), site.sizes_are_fixed
    for tiling in (
        tilings(problem, site.device) if static else [tiling_for_any_rows(problem, site.device)]
    ):
        yield Variant(tiling.name, _launch(product, tiling))


def _residuals(product: Product) -> list[Tensor]:
    return [side for side in product.y.sides if not isinstance(side.root, ConstantTensor)]


def problem_of(product: Product) -> Problem:
    y, window = product.y, product.window
    slides = window.strides[2] == 1 and window.size[2] > 1
    return Problem(
        product.rows,
        product.cols,
        window.taps,
        product.depth * product.element.dtype.itemsize,
        run_and_vector(y, product.cols)[1],
        y.tensor.dtype.itemsize,
        len(_residuals(product)),
        len(y.epilogue or ()),
        _is_matrix(product),
        product.band.cols if product.band else 0,
        *((window.size[2], window.spans[2] - 1, product.extent[2]) if slides else ()),
    )


def _is_matrix(product: Product) -> bool:
    """Whether the windows are just the rows of a matrix."""
    x = product.x
    return product.window.is_pointwise and len(coalesce(x.shape[:-1], x.strides[:-1])) <= 1


def _mappable(product: Product) -> bool:
    x, window = product.x, product.window
    if any(stride <= 0 for _, stride in coalesce(x.shape, x.strides)):
        return False
    flat = x.shape[1] == 1 and window.size[0] == 1 and not any(window.pads[0])
    reach = max(*window.spans, *map(max, window.pads))
    fits = max(window.strides) <= _LARGEST_STRIDE and reach <= _LARGEST_REACH
    return _is_matrix(product) or (flat and fits)


def _shared_memory_image(
    filters: np.ndarray, dtype: DType, slice_bytes: int, across: int, run: int
) -> np.ndarray:
    """[slice, tap, column, bytes]: columns dealt out as fragments.cuh says, and chunks swizzled."""
    cols, depth = filters.shape[0], filters.shape[-1]
    padded_depth = round_up(depth, slice_bytes // dtype.itemsize)
    padded = np.zeros((round_up(cols, 32), *filters.shape[1:-1], padded_depth), dtype)
    padded[:cols, ..., :depth] = as_factors(filters, dtype)
    per_slice = slice_bytes // CHUNK_BYTES
    by_tap = padded.reshape(len(padded), -1, across, padded_depth).view(f"V{CHUNK_BYTES}")
    by_slice = by_tap.reshape(*by_tap.shape[:3], -1, per_slice).swapaxes(2, 3)
    chunks = by_slice.reshape(len(padded), -1, per_slice)
    c = np.arange(len(padded))[:, None]
    true_column = dealt_columns(len(padded), run)[:, None]
    swizzled = np.arange(per_slice) ^ (c * slice_bytes // 128 % per_slice)
    image: np.ndarray = np.ascontiguousarray(chunks.transpose(1, 0, 2)[:, true_column, swizzled])
    return image.view(dtype)


def _launch(product: Product, tiling: Tiling) -> Launch:
    element, window = product.element, product.window
    slice_bytes, across, halo, slices, *_ = tiling.slicing
    slices_per_tap = ceil_div(product.depth * element.dtype.itemsize, slice_bytes)
    run, vector = run_and_vector(product.y, product.cols)
    windowed = not _is_matrix(product)
    x = product.x if windowed else product.x.reshaped((product.rows, product.x.shape[-1]))
    loaded = replace(window, size=(*window.size[:2], window.size[2] // across))
    band = product.band or Band(cols=1, depth=0)
    return Launch(
        "cuda/wgmma_product.cu",
        tiling.groups,
        tiling.group_size,
        {
            "x": TensorMap(x, tiling.m + halo, slice_bytes, loaded if windowed else None),
            "w": packed(product.w, _shared_memory_image, element.weights, slice_bytes, across, run),
            "y": product.y,
            "residual": next(iter(_residuals(product)), None),
            "image": product.x if product.band else None,
            "filters": product.filters,
            **product.zero_points,
            "rows": product.rows,
            "cols": product.cols,
            "slices": slices,
            "slices_per_tap": slices_per_tap,
            "out_h": product.extent[1],
            "out_w": product.extent[2],
            **window_pads(window),
        },
        {
            **tiling.defines,
            **product.defines,
            **window_defines(window),
            **element.wgmma_defines,
            "WINDOWED": windowed,
            "BAND_COLS": band.cols,
            "BAND_DEPTH": band.depth,
            "RUN": run,
        },
        vector,
        tiling.shared_bytes,
    )
