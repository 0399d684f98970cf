"""Resizing images."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpurt.frontends.tflite.fixed_point import round_away
from gpurt.frontends.tflite.operator import TfliteNode, operator, quantized_operator
from gpurt.ir.graph import Operand
from gpurt.ir.types import FLOAT32, INT16, INT32, INT64, UINT8, DType
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.indexing import Gather, gather
from gpurt.ops.resize import Interpolation, LateSampling, Sampling, resize

_ONE = 1 << 10  # in the positions of the fixed-point kernel
_LARGEST_SIZE = 1 << 16


class _Axis(NamedTuple):
    length: int
    size: int  # of the output
    align_corners: bool
    half_pixel: bool

    @property
    def step(self) -> tuple[int, int]:
        """As a fraction."""
        ends = int(self.align_corners and self.size > 1)
        return self.length - ends, self.size - ends

    def scaled(self) -> np.ndarray:
        """Where each output, or its centre, lies in the input, in fp32 as LiteRT has it."""
        step = FLOAT32.type(self.step[0]) / self.step[1]
        return np.asarray((np.arange(self.size, dtype=FLOAT32) + 0.5 * self.half_pixel) * step)

    def nearest(self) -> np.ndarray:
        rounded = round_away(self.scaled()) if self.align_corners else np.floor(self.scaled())
        return np.asarray(np.minimum(rounded, self.length - 1), INT32)

    def sampling(self, axis: int) -> Sampling:
        step = self.step[0] / self.step[1]
        return Sampling(axis, self.size, (step - 1) / 2 * self.half_pixel, step)

    def taps(self, in_floats: bool, column: int) -> np.ndarray:
        """The input below each output, the one above, or the weight of either."""
        if in_floats:
            one, positions = 1, self.scaled() - 0.5 * self.half_pixel
        else:
            step = (_ONE * self.step[0] + self.step[1] // 2) // self.step[1]
            start = step // 2 - _ONE // 2 if self.half_pixel else 0
            one, positions = _ONE, (start + step * np.arange(self.size)).astype(INT32)
        below = np.clip(positions // one, 0, self.length - 1)
        above = np.clip(-(-positions // one), 0, self.length - 1)
        weight = positions - below * one
        return np.asarray((below, above, one - weight, weight)[column])

    def table(self, b: Builder, dtype: DType, compute: Callable[..., Any], *more: Any) -> Operand:
        return b.tabulated(dtype, (self.size,), compute, self, *more)

    def neighbours(self, b: Builder, dtype: DType) -> list[tuple[Operand, Operand]]:
        """The inputs below and above each output, each with its weights."""
        below, above, *weights = (
            self.table(b, own, _Axis.taps, dtype == FLOAT32, column)
            for column, own in enumerate((INT32, INT32, dtype, dtype))
        )
        return list(zip((below, above), weights, strict=True))


def _axes(b: Builder, node: TfliteNode) -> list[_Axis]:
    extent, sizes = node.ranked(0, 4).shape[1:3], node.integers(b, 1, 2)
    fits = all(extent) and all(0 < size <= _LARGEST_SIZE for size in sizes)
    require(fits, f"cannot resize to {sizes}")
    rule = node.option("align_corners", False), node.option("half_pixel_centers", False)
    return [_Axis(length, size, *rule) for length, size in zip(extent, sizes, strict=True)]


def _picked(b: Builder, x: Operand, rows: Operand, columns: Operand) -> Operand:
    if rows.value is None or columns.value is None:  # a table of all pixels is too dear for a run
        return gather(b, gather(b, x, rows, 1), columns, 2)
    pixels = np.stack(np.meshgrid(rows.value, columns.value, indexing="ij"), axis=-1)
    return b.apply(Gather((1, 2)), x, b.constant(pixels[None, :, :, None], INT32))


@operator("RESIZE_NEAREST_NEIGHBOR", data_input=None)
def nearest(b: Builder, node: TfliteNode) -> Operand:
    return _picked(b, node[0], *(axis.table(b, INT32, _Axis.nearest) for axis in _axes(b, node)))


@operator("RESIZE_BILINEAR")
def bilinear(b: Builder, node: TfliteNode) -> Operand:
    samplings = [
        LateSampling(position, axis.size, _Axis.sampling, (axis, position)).made()
        for position, axis in enumerate(_axes(b, node), start=1)
    ]
    return resize(b, node[0], Interpolation("linear"), samplings)


@quantized_operator("RESIZE_BILINEAR")
def quantized_bilinear(b: Builder, node: TfliteNode) -> Operand:
    """uint8 is weighted in fp32 and others in fixed point. The order of the terms matters."""
    x, in_floats = node[0], node[0].dtype == UINT8
    dtype = FLOAT32 if in_floats else INT64 if x.dtype == INT16 else INT32
    times = "strict_mul" if in_floats else "mul"
    down, across = (axis.neighbours(b, dtype) for axis in _axes(b, node))
    total = None
    for columns, column_weights in across:
        for rows, row_weights in down:
            term = b.cast(_picked(b, x, rows, columns), dtype)
            term = b.call(times, term, b.reshape(row_weights, (-1, 1, 1)))
            term = b.call(times, term, b.reshape(column_weights, (-1, 1)))
            total = term if total is None else b.call("add", total, term)
    assert total is not None
    if in_floats:
        return b.cast(b.call("add", total, 0.5), x.dtype)
    half = b.call("add", b.cast(b.call("less_equal", 0, total), dtype), 2**19 - 1)  # away from zero
    return b.cast(b.call("shift_right", b.call("add", total, half), 20), x.dtype)
