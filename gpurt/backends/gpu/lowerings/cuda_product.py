"""Conv and MatMul as the one kind of product that CUDA's tensor-core kernels compute."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from gpurt.backends.gpu.geometry import as_volume, volume_window, widest_vector
from gpurt.backends.gpu.launch import Argument, IndexMap, Result
from gpurt.backends.gpu.lowering import Site, packed
from gpurt.backends.gpu.lowerings.tensor_cores import (
    CHUNK_BYTES,
    Band,
    Element,
    band_of,
    element_of,
    in_chunks,
    run_layout,
)
from gpurt.backends.gpu.lowerings.zero_points import zero_point_arguments
from gpurt.ir.types import FLOAT32, DType, Shape
from gpurt.ops.conv import Conv
from gpurt.ops.matmul import MatMul
from gpurt.ops.views import coalesce
from gpurt.ops.window import Window
from gpurt.tensor.descriptor import Descriptor
from gpurt.tensor.tensor import Tensor, TensorView

_POINT = Window.over((1, 1, 1), (1, 1, 1))
_ONE_GROUP = IndexMap((), ())


@dataclass(frozen=True)
class Product:
    """For each group: y[row, col] = the row's window of x, times w[col]."""

    element: Element
    x: Tensor  # [count, D, H, W, depth] of the first group
    w: Tensor  # [cols, D, H, W, depth] of the first group; if constant, not yet in chunks
    y: Result
    window: Window
    groups: int = 1
    x_groups: IndexMap = _ONE_GROUP
    w_groups: IndexMap = _ONE_GROUP
    groups_are_rows: bool = False  # in y; otherwise they are columns
    band: Band | None = None  # then x has all channels, and w those of each column's band
    filters: Tensor | None = None  # with a band, the op's own
    zero_points: dict[str, Argument] = field(default_factory=lambda: {"w_zero": 0})

    @property
    def defines(self) -> dict[str, int | str]:
        return {**self.element.defines, "HAS_W_ZERO": self.zero_points["w_zero"] != 0}

    @property
    def extent(self) -> Shape:
        return self.window.output_extent(self.x.shape[1:-1])

    @property
    def rows(self) -> int:
        return self.x.shape[0] * math.prod(self.extent)

    @property
    def cols(self) -> int:
        return self.y.shape[-1] // (1 if self.groups_are_rows else self.groups)

    @property
    def depth(self) -> int:
        return self.band.depth if self.band else self.x.shape[-1]


def run_and_vector(y: Result, cols: int) -> tuple[int, int]:
    """How many neighbouring columns a thread holds, and stores at once: see cuda/fragments.cuh."""
    run = 4 if y.tensor.dtype.itemsize >= 4 else 8
    return run, math.gcd(widest_vector(y.tensor), cols, run)


def dealt_columns(count: int, run: int) -> np.ndarray:
    """The true column behind each of the tensor cores' columns: see cuda/fragments.cuh."""
    c = np.arange(count)
    return c // (4 * run) * (4 * run) + c % 8 // 2 * run + c % (4 * run) // 8 * 2 + c % 2


def as_factors(weights: np.ndarray, dtype: DType) -> np.ndarray:
    """A row-major copy that tensor cores can read as it is."""
    with np.errstate(over="ignore"):
        factors = weights.astype(dtype, order="C")
    if dtype == FLOAT32:  # they would cut the 13 extra bits off instead of rounding
        bits = factors.view(np.uint32)
        np.add(bits, 1 << 12, out=bits, where=np.isfinite(factors))
    return factors


def product_of(op: Conv | MatMul, site: Site) -> Product | None:
    """None unless the tensor cores can take the inputs as they lie."""
    element = element_of(op, site.node, site.target)
    if element is None:
        return None
    product = _conv(op, site, element) if isinstance(op, Conv) else _matmul(site, element)
    x, w = product.x, product.w
    chunk = CHUNK_BYTES // element.dtype.itemsize
    steps = [product.x_groups, *([product.w_groups] if w.value is None else [])]
    aligned = all(stride % chunk == 0 for step in steps for _, stride in coalesce(*step))
    weights_fit = (
        w.dtype == element.weights if w.value is not None else in_chunks(w.descriptor, element)
    )
    if not (aligned and weights_fit and in_chunks(x.descriptor, element)):
        return None
    if element.sum == FLOAT32:
        return product
    return None if w.value is None else replace(product, zero_points=zero_point_arguments(op, site))


def banded_product_of(op: Conv | MatMul, site: Site) -> Product | None:
    """A grouped convolution as a product of a single group."""
    element = element_of(op, site.node, site.target)
    band = isinstance(op, Conv) and element and band_of(op, site.node, element, site.target)
    if not (isinstance(op, Conv) and element and band):
        return None
    x, w = as_volume(site.inputs[0]), site.inputs[1]
    if w.dtype != element.weights or not in_chunks(x.descriptor, element):
        return None
    filters = packed(w, _volume)
    w = packed(filters, _block_diagonal, op.groups, band.depth)
    window = volume_window(op.window)
    return Product(element, x, w, site.result, window, band=band, filters=filters)


def _block_diagonal(filters: np.ndarray, groups: int, band_depth: int) -> np.ndarray:
    depth = filters.shape[-1]
    widened = np.zeros((*filters.shape[:-1], band_depth), filters.dtype)
    for group, (part, own) in enumerate(
        zip(*(np.split(a, groups) for a in (widened, filters)), strict=True)
    ):
        start = group * depth % band_depth
        part[..., start : start + depth] = own
    return widened


def _view(x: Tensor, shape: Shape, strides: tuple[int, ...]) -> Tensor:
    return TensorView(x.root, Descriptor(x.dtype, shape, strides, x.descriptor.offset))


def _volume(filters: np.ndarray) -> np.ndarray:
    return filters.reshape(filters.shape[0], *(1,) * (5 - filters.ndim), *filters.shape[1:])


def _rows_as_depth(filters: np.ndarray, depth: int) -> np.ndarray:
    widened = np.pad(filters, [(0, 0)] * 4 + [(0, depth - filters.shape[-1])])
    return widened.reshape(*filters.shape[:3], 1, -1)


def _conv(op: Conv, site: Site, element: Element) -> Product:
    (x, w), window = site.inputs, volume_window(op.window)
    w = as_volume(w) if w.value is None else packed(w, _volume)
    layout = run_layout(op, site.node, element)
    if layout and w.value is not None and x.descriptor == layout.describe(element.dtype, x.shape):
        x = as_volume(x.with_padding())
        depth, width = x.shape[-1], site.result.shape[-2]
        x = _view(
            x,
            (*x.shape[:3], width, window.size[2] * depth),
            (*x.strides[:3], window.strides[2] * depth, 1),
        )
        window = replace(
            window,
            size=(*window.size[:2], 1),
            strides=(*window.strides[:2], 1),
            pads=(*window.pads[:2], (0, 0)),
        )
        x, window = _as_strips(x, window)
        return Product(element, x, packed(w, _rows_as_depth, depth), site.result, window)
    x, depth, cols = as_volume(x), w.shape[-1], w.shape[0] // op.groups
    return Product(
        element,
        _view(x, (*x.shape[:-1], depth), x.strides),
        w,
        site.result,
        window,
        op.groups,
        IndexMap((op.groups,), (depth * x.strides[-1],)),
        IndexMap((op.groups,), (cols * w.strides[0],)),
    )


def _as_strips(x: Tensor, window: Window) -> tuple[Tensor, Window]:
    """Windows that tile the height, as patches do, make each strip an image, and need no stride."""
    (count, depth, height, *rest), strip = x.shape, window.size[1]
    tiled = strip == window.spans[1] == window.strides[1] and height % strip == 0
    if not tiled or depth > 1 or window.size[0] > 1 or window.is_padded:
        return x, window
    return x.reshaped((count * height // strip, 1, strip, *rest)), replace(
        window, strides=(1, 1, 1)
    )


def _columns_as_filters(matrix: np.ndarray) -> np.ndarray:
    return matrix.reshape(matrix.shape[-2:]).T[:, None, None, None, :]


def _matmul(site: Site, element: Element) -> Product:
    y, (a, weights) = site.result, site.inputs
    a, b = (x.broadcast((*y.shape[:-2], *x.shape[-2:])) for x in (a, weights))
    batch, depth = range(a.rank - 2), a.shape[-1]
    shared = not any(stride for _, stride in coalesce(*IndexMap.over(b, batch)))
    if shared and weights.value is not None:
        w = packed(weights, _columns_as_filters)
    else:
        w = _view(b, (b.shape[-1], 1, 1, 1, depth), (b.strides[-1], 0, 0, 0, b.strides[-2]))
    runs = coalesce(a.shape[:-1], a.strides[:-1])
    if shared and len(runs) <= 4:
        sizes, strides = zip(*([(1, 0)] * (4 - len(runs)) + runs), strict=True)
        return Product(element, _view(a, (*sizes, depth), (*strides, a.strides[-1])), w, y, _POINT)
    x = _view(a, (1, 1, 1, *a.shape[-2:]), (0, 0, 0, *a.strides[-2:]))
    groups = math.prod(a.shape[:-2])
    maps = (IndexMap.over(a, batch), IndexMap.over(b, batch))
    return Product(element, x, w, y, _POINT, groups, *maps, groups_are_rows=True)
