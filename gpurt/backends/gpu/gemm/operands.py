"""Views the inputs of a Conv or a MatMul as the GEMMs on matrix units read them."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpurt.backends.gpu.gemm.chunks import CHUNK_BYTES, Element, in_chunks, run_layout
from gpurt.backends.gpu.gemm.lay_out import made_on_device
from gpurt.backends.gpu.gemm.problem import POINT, Gemm
from gpurt.backends.gpu.gemm.tile import Tile
from gpurt.backends.gpu.gemm.zero_points import zero_point_arguments
from gpurt.backends.gpu.geometry import as_volume, volume_window, window_defines, window_pads
from gpurt.backends.gpu.launch import Argument, IndexMap, Result
from gpurt.backends.gpu.lowering import LoweringContext, packed
from gpurt.ir.dims import is_multiple
from gpurt.ir.types import FLOAT32, Shape, round_up
from gpurt.ops.conv import Conv
from gpurt.ops.matmul import MatMul
from gpurt.ops.views import coalesce
from gpurt.ops.window import Window
from gpurt.tensor.descriptor import Descriptor
from gpurt.tensor.tensor import Tensor, TensorView


class Operands(NamedTuple):
    gemm: Gemm
    x: Tensor  # [count, D, H, W, channels] of the first batch
    w: Tensor  # [N, D, H, W, channels] of the first batch; if constant, not yet in chunks
    y: Result
    x_batch: IndexMap = IndexMap((), ())
    w_batch: IndexMap = IndexMap((), ())
    filters: Tensor | None = None  # the op's own, where w holds bands of them
    zero_points: dict[str, Argument] = {"w_zero": 0}  # noqa: RUF012 (never changed)

    @property
    def element(self) -> Element:
        return Element(self.x.dtype, self.w.dtype)

    @property
    def extent(self) -> Shape:
        return self.gemm.window.output_extent(self.x.shape[1:-1])

    def frame(self, tile: Tile, y: Result) -> tuple[dict[str, Argument], dict[str, int | str]]:
        """The arguments and the defines of kernels/portable/chunks.h."""
        gemm, (out_d, out_h, out_w) = self.gemm, self.extent
        arguments: dict[str, Argument] = {
            "x": self.x,
            "w": in_whole_chunks(self.w) if self.w.is_constant else self.w,
            "y": y,
            **self.zero_points,
            "x_batch": self.x_batch,
            "w_batch": self.w_batch,
            "M": gemm.m,
            "N": gemm.n,
            "channels": gemm.channels,
            "batches": gemm.batches,
            "splits": tile.split,
            "rows_per_split": math.prod(self.y.shape[:-1]),
            "rows_per_batch": 0 if gemm.batches_along_n else gemm.m,
            "cols_per_batch": gemm.n if gemm.batches_along_n else 0,
            "out_d": out_d,
            "out_h": out_h,
            "out_w": out_w,
            **window_pads(gemm.window),
        }
        return arguments, {
            "TILE_M": tile.m,
            "TILE_N": tile.n,
            "SUB_M": tile.sub_m,
            "SUB_N": tile.sub_n,
            "K_PARTS": tile.k_parts,
            "CHUNK": self.element.per_chunk,
            "CHUNKS": tile.k // CHUNK_BYTES,
            "STAGES": tile.stages,
            "RESIDENT_WORKGROUPS": tile.resident,
            "HAS_W_ZERO": self.zero_points["w_zero"] != 0,
            "PADDED": gemm.window.is_padded,
            **window_defines(gemm.window),
        }


def windowed(
    x: Tensor, w: Tensor, y: Result, window: Window, batches: int = 1, along_n: bool = True
) -> Operands:
    gemm = Gemm.into(y, x.shape[-1], x.dtype, window, batches, along_n)
    is_matrix = window.is_pointwise and len(coalesce(x.shape[:-1], x.strides[:-1])) <= 1
    width = 1 if window.size[2] == 1 else window.output_extent(x.shape[1:-1])[2]
    return Operands(replace(gemm, is_matrix=is_matrix, width=width), x, w, y)


def operands_of(
    op: Conv | MatMul, context: LoweringContext, element: Element | None
) -> Operands | None:
    """None unless matrix units can take the inputs as they lie."""
    if element is None:
        return None
    operands = _conv(op, context, element) if isinstance(op, Conv) else _matmul(context)
    x, w = operands.x, operands.w
    chunk = element.per_chunk
    steps = [operands.x_batch, *([operands.w_batch] if w.value is None else [])]
    aligned = all(is_multiple(stride, chunk) for step in steps for _, stride in coalesce(*step))
    weights_fit = (
        w.dtype == element.weights if w.value is not None else in_chunks(w.descriptor, element)
    )
    if not (aligned and weights_fit and in_chunks(x.descriptor, element)):
        return None
    if element.sum == FLOAT32:
        return operands
    if w.value is None:
        return None
    zero_points, y = zero_point_arguments(op, context)
    return operands._replace(zero_points=zero_points, y=y)


def _view(x: Tensor, shape: Shape, strides: tuple[int, ...]) -> Tensor:
    return TensorView(x.root, Descriptor(x.dtype, shape, strides, x.descriptor.offset))


def as_volumes(filters: np.ndarray) -> np.ndarray:
    return filters.reshape(filters.shape[0], *(1,) * (5 - filters.ndim), *filters.shape[1:])


def _rows_as_depth(filters: np.ndarray, depth: int) -> np.ndarray:
    widened = np.pad(filters, [(0, 0)] * 4 + [(0, depth - filters.shape[-1])])
    return widened.reshape(*filters.shape[:3], 1, -1)


def _conv(op: Conv, context: LoweringContext, element: Element) -> Operands:
    (x, w), window = context.inputs, volume_window(op.window)
    w = as_volume(w) if w.value is None else packed(w, as_volumes)
    layout = run_layout(op, context.node, element)
    if layout and w.value is not None and x.descriptor == layout.describe(element.dtype, x.shape):
        x = as_volume(x.with_padding())
        depth, width = x.shape[-1], context.result.shape[-2]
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
        return windowed(x, packed(w, _rows_as_depth, depth), context.result, window)
    x, channels, n = as_volume(x), w.shape[-1], w.shape[0] // op.groups
    first = _view(x, (*x.shape[:-1], channels), x.strides)
    return windowed(first, w, context.result, window, op.groups)._replace(
        x_batch=IndexMap((op.groups,), (channels * x.strides[-1],)),
        w_batch=IndexMap((op.groups,), (n * w.strides[0],)),
    )


def _as_strips(x: Tensor, window: Window) -> tuple[Tensor, Window]:
    """Windows that tile the height, as patches do, make each strip an image, and need no stride."""
    (count, depth, height, *rest), strip = x.shape, window.size[1]
    tiled = strip == window.spans[1] == window.strides[1] and is_multiple(height, strip)
    if not tiled or depth > 1 or window.size[0] > 1 or window.is_padded:
        return x, window
    return x.reshaped((count * height // strip, 1, strip, *rest)), replace(
        window, strides=(1, 1, 1)
    )


def columns_as_filters(matrix: np.ndarray) -> np.ndarray:
    return matrix.reshape(matrix.shape[-2:]).T[:, None, None, None, :]


def _matmul(context: LoweringContext) -> Operands:
    y, (a, weights) = context.result, context.inputs
    a, b = (x.broadcast((*y.shape[:-2], *x.shape[-2:])) for x in (a, weights))
    batch, depth = range(a.rank - 2), a.shape[-1]
    shared = not any(stride for _, stride in coalesce(*IndexMap.over(b, batch)))
    if shared and weights.value is not None:
        w = packed(weights, columns_as_filters)
    else:
        w = _view(b, (b.shape[-1], 1, 1, 1, depth), (b.strides[-1], 0, 0, 0, b.strides[-2]))
    runs = coalesce(a.shape[:-1], a.strides[:-1])
    if shared and len(runs) <= 4:
        sizes, strides = zip(*([(1, 0)] * (4 - len(runs)) + runs), strict=True)
        return windowed(_view(a, (*sizes, depth), (*strides, a.strides[-1])), w, y, POINT)
    x = _view(a, (1, 1, 1, *a.shape[-2:]), (0, 0, 0, *a.strides[-2:]))
    operands = windowed(x, w, y, POINT, math.prod(a.shape[:-2]), along_n=False)
    return operands._replace(x_batch=IndexMap.over(a, batch), w_batch=IndexMap.over(b, batch))


def in_whole_chunks(w: Tensor) -> Tensor:
    chunk = CHUNK_BYTES // w.dtype.itemsize
    shape = (*w.shape[:-1], round_up(w.shape[-1], chunk))
    return made_on_device(packed(w, _padded, chunk, shape=shape), w)


def _padded(filters: np.ndarray, chunk: int) -> np.ndarray:
    return np.pad(filters, [(0, 0)] * 4 + [(0, -filters.shape[-1] % chunk)])


def with_k_last(w: Tensor) -> Tensor:
    """A constant [K, N] as [N, K], in the copy that the GEMM reads. K must fill whole chunks."""
    return in_whole_chunks(packed(w, columns_as_filters)).reshaped(w.shape[::-1])
