"""What CUDA's tensor-core kernels share: which nodes they take, as one kind of product."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gpurt.backends.base import Form
from gpurt.backends.gpu.geometry import as_volume, widest_vector
from gpurt.backends.gpu.launch import Argument, IndexMap, Result
from gpurt.backends.gpu.lowering import Site, Target, input_form, packed
from gpurt.backends.gpu.lowerings.zero_points import zero_point_arguments
from gpurt.backends.gpu.scalars import compute_type
from gpurt.ir.codecs import NCHW
from gpurt.ir.graph import Node, Op
from gpurt.ir.types import FLOAT16, FLOAT32, INT8, INT32, UINT8, DType, Shape, is_8_bit, round_up
from gpurt.ops.conv import Conv
from gpurt.ops.matmul import MatMul
from gpurt.ops.views import coalesce
from gpurt.ops.window import Window
from gpurt.tensor.descriptor import Descriptor, Layout
from gpurt.tensor.tensor import Tensor, TensorView

CHUNK_BYTES = 16  # what asynchronous copies move, and must be aligned to
_SHALLOW_DEPTH = 4  # an image's channels
_PTX_FACTORS = {FLOAT16: "f16", FLOAT32: "tf32", INT8: "s8", UINT8: "u8"}
_PTX_SUMS = {FLOAT32: "f32", INT32: "s32"}
_POINT = Window.over((1, 1, 1), (1, 1, 1))
_ONE_GROUP = IndexMap((), ())


class Element(NamedTuple):
    """The types that tensor cores multiply, 32 bytes of a row at a time. fp32 stands for tf32."""

    dtype: DType
    weights: DType

    @property
    def sum(self) -> DType:
        return FLOAT32 if self.dtype.kind == "f" else INT32

    @property
    def ptx_depth(self) -> str:
        return f"k{32 // self.dtype.itemsize}"

    @property
    def ptx_types(self) -> str:
        return f"{_PTX_SUMS[self.sum]}.{_PTX_FACTORS[self.dtype]}.{_PTX_FACTORS[self.weights]}"

    @property
    def defines(self) -> dict[str, int | str]:
        constraint = '"+f"' if self.sum == FLOAT32 else '"+r"'
        return {"SUM": compute_type(self.sum), "SUM_CONSTRAINT": constraint}

    @property
    def mma_defines(self) -> dict[str, int | str]:
        """For kernels/cuda/mma.cuh."""
        shape = f"{self.ptx_depth}.row.col.{self.ptx_types}.{_PTX_SUMS[self.sum]}"
        return {**self.defines, "MMA_SHAPE": f'"{shape}"'}


def element_of(op: Op, node: Node, target: Target) -> Element | None:
    """None if the node is not for tensor cores."""
    x, w = node.inputs[:2]
    if target.device.api != "cuda" or target.device.sm < 80 or 0 in (x.size, w.size):
        return None
    precision = target.options.precision
    if x.dtype == FLOAT16 or (x.dtype == FLOAT32 and precision == "fp16"):
        element = Element(FLOAT16, FLOAT16)
    elif x.dtype == FLOAT32 and precision == "tf32":
        element = Element(FLOAT32, FLOAT32)
    elif is_8_bit(x.dtype) and w.is_constant and _has_one_filter_set(op, w.shape):
        element = Element(x.dtype, w.dtype)
    else:
        return None
    if (
        isinstance(op, Conv)
        and op.groups > 1
        and w.shape[-1] * element.dtype.itemsize % CHUNK_BYTES
    ):
        return None
    return element


def _has_one_filter_set(op: Op, shape: Shape) -> bool:
    return op.groups == 1 if isinstance(op, Conv) else math.prod(shape[:-2]) == 1


def in_chunks(x: Descriptor, element: Element, axis: int = -1) -> bool:
    adjacent = x.shape[axis] == 1 or x.strides[axis] == 1
    return x.dtype == element.dtype and adjacent and x.alignment(axis) >= CHUNK_BYTES


def chunked_form(shape: Shape, element: Element, axis: int = -1) -> Form:
    axis %= len(shape)
    extra = -shape[axis] % (CHUNK_BYTES // element.dtype.itemsize)
    padding = tuple((0, extra if i == axis else 0) for i in range(len(shape)))
    order = (*(i for i in range(len(shape)) if i != axis), axis)
    return Form(element.dtype, Layout(order, padding if extra else None))


def _run_layout(op: Conv, node: Node, element: Element) -> Layout | None:
    """For a shallow input: a layout in which a window's row is one aligned run of elements.

    That run then stands in for the channels, which are too few to fill a slice.
    """
    (x, w), window = node.inputs[:2], op.window
    if (
        x.shape[-1] > _SHALLOW_DEPTH
        or not w.is_constant
        or op.groups > 1
        or window.dilations[-1] > 1
    ):
        return None
    if window.taps == 1:
        return None
    chunk = CHUNK_BYTES // element.dtype.itemsize
    depth = round_up(x.shape[-1], chunk // math.gcd(chunk, window.strides[-1]))
    before, after = window.pads[-1]
    after += -(before + x.shape[-2] + after) % (chunk // math.gcd(chunk, depth))
    padding = (*((0, 0),) * (x.rank - 2), (before, after), (0, depth - x.shape[-1]))
    return Layout(tuple(range(x.rank)), padding, zero_padded=True)


@input_form(Conv)
def conv_form(
    op: Conv, node: Node, position: int, given: Descriptor, target: Target
) -> Form | None:
    element = element_of(op, node, target)
    if element is None or position > 1 or target.options.feature_layout == NCHW:
        return None
    if position == 0 and (layout := _run_layout(op, node, element)):
        return (
            None
            if given == layout.describe(element.dtype, given.shape)
            else Form(element.dtype, layout)
        )
    return None if in_chunks(given, element) else chunked_form(given.shape, element)


@input_form(MatMul)
def matmul_form(
    op: MatMul, node: Node, position: int, given: Descriptor, target: Target
) -> Form | None:
    element = element_of(op, node, target)
    if element is None or position > 1:
        return None
    axis = -1 - position  # the one that is summed over
    return None if in_chunks(given, element, axis) else chunked_form(given.shape, element, axis)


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
        return self.x.shape[-1]

    @property
    def run(self) -> int:
        """How many neighbouring columns a thread holds: see kernels/cuda/fragments.cuh."""
        return 4 if self.y.tensor.dtype.itemsize >= 4 else 8

    @property
    def vector(self) -> int:
        return math.gcd(widest_vector(self.y.tensor), self.cols, self.run)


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


def _view(x: Tensor, shape: Shape, strides: tuple[int, ...]) -> Tensor:
    return TensorView(x.root, Descriptor(x.dtype, shape, strides, x.descriptor.offset))


def _volume(filters: np.ndarray) -> np.ndarray:
    return filters.reshape(filters.shape[0], *(1,) * (5 - filters.ndim), *filters.shape[1:])


def _rows_as_depth(filters: np.ndarray, depth: int) -> np.ndarray:
    widened = np.pad(filters, [(0, 0)] * 4 + [(0, depth - filters.shape[-1])])
    return widened.reshape(*filters.shape[:3], 1, -1)


def _conv(op: Conv, site: Site, element: Element) -> Product:
    (x, w), missing = site.inputs, 3 - len(op.window.size)
    window = Window(
        size=(1,) * missing + op.window.size,
        strides=(1,) * missing + op.window.strides,
        dilations=(1,) * missing + op.window.dilations,
        pads=((0, 0),) * missing + op.window.pads,
        overhang=(0, 0, 0),
    )
    w = as_volume(w) if w.value is None else packed(w, _volume)
    layout = _run_layout(op, site.node, element)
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
    if not tiled or depth > 1 or window.size[0] > 1 or any(map(any, window.pads)):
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
