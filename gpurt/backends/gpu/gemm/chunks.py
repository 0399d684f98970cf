"""Which nodes matrix units take, and the 16-byte chunks in which they need their inputs."""

import math
from collections.abc import Collection
from typing import NamedTuple

from gpurt.backends.base import StorageFormat
from gpurt.backends.gpu.lowering import Target
from gpurt.ir.codecs import NCHW
from gpurt.ir.dims import same
from gpurt.ir.graph import Node, Op
from gpurt.ir.types import (
    FLOAT32,
    INT32,
    NARROW_FLOATS,
    DType,
    Shape,
    is_8_bit,
    is_float,
    is_narrow_float,
    round_up,
)
from gpurt.ops.conv import Conv
from gpurt.tensor.descriptor import Descriptor, Layout

CHUNK_BYTES = 16  # what one load moves, and must be aligned to
SHALLOW_DEPTH = 4  # an image's channels


class Element(NamedTuple):
    """The types that matrix units multiply. fp32 stands for tf32."""

    dtype: DType
    weights: DType

    @property
    def sum(self) -> DType:
        return FLOAT32 if is_float(self.dtype) else INT32

    @property
    def per_chunk(self) -> int:
        return CHUNK_BYTES // self.dtype.itemsize


def element_among(factors: Collection[DType], op: Op, node: Node, target: Target) -> Element | None:
    """None if the node is not for matrix units that multiply these types."""
    x, w = node.inputs[:2]
    precision = None if node.keeps_fp32 else target.options.precision
    if is_narrow_float(x.dtype) or (x.dtype == FLOAT32 and precision == "tf32"):
        element = Element(x.dtype, x.dtype)
    elif x.dtype == FLOAT32 and precision in NARROW_FLOATS:
        element = Element(NARROW_FLOATS[precision], NARROW_FLOATS[precision])
    elif is_8_bit(x.dtype) and w.is_constant and _has_one_filter_set(op, w.shape):
        element = Element(x.dtype, w.dtype)
    else:
        return None
    return element if element.dtype in factors and 0 not in (x.size, w.size) else None


def has_whole_chunks(op: Op, node: Node, element: Element) -> bool:
    """Whether each conv group starts at a chunk."""
    grouped = isinstance(op, Conv) and op.groups > 1
    return not grouped or node.inputs[1].shape[-1] % element.per_chunk == 0


def _has_one_filter_set(op: Op, shape: Shape) -> bool:
    return op.groups == 1 if isinstance(op, Conv) else math.prod(shape[:-2]) == 1


def in_chunks(x: Descriptor, element: Element, axis: int = -1) -> bool:
    adjacent = same(x.shape[axis], 1) or same(x.strides[axis], 1)
    return x.dtype == element.dtype and adjacent and x.alignment(axis) >= CHUNK_BYTES


def chunked_format(shape: Shape, element: Element, axis: int = -1) -> StorageFormat:
    axis %= len(shape)
    extra = -shape[axis] % element.per_chunk
    padding = tuple((0, extra if i == axis else 0) for i in range(len(shape)))
    order = (*(i for i in range(len(shape)) if i != axis), axis)
    return StorageFormat(element.dtype, Layout(order, None if same(extra, 0) else padding))


def run_layout(op: Conv, node: Node, element: Element) -> Layout | None:
    """For a shallow input: a layout in which a window's row is one aligned run of elements.

    That run then stands in for the channels, which are too few to fill a slice.
    """
    (x, w), window = node.inputs[:2], op.window
    shallow = x.shape[-1] <= SHALLOW_DEPTH and op.groups == 1 and w.is_constant
    if not shallow or window.taps == 1 or window.dilations[-1] > 1:
        return None
    chunk = element.per_chunk
    depth = round_up(x.shape[-1], chunk // math.gcd(chunk, window.strides[-1]))
    before, after = window.pads[-1]
    after += -(before + x.shape[-2] + after) % (chunk // math.gcd(chunk, depth))
    padding = (*((0, 0),) * (x.rank - 2), (before, after), (0, depth - x.shape[-1]))
    return Layout(tuple(range(x.rank)), padding, zero_padded=True)


def gemm_format(
    op: Op, node: Node, position: int, given: Descriptor, target: Target, element: Element | None
) -> StorageFormat | None:
    """For an input of a Conv or a MatMul, unless it is given so."""
    if element is None or position > 1:
        return None
    if not isinstance(op, Conv):
        axis = -1 - position  # the one that is summed over
        return (
            None if in_chunks(given, element, axis) else chunked_format(given.shape, element, axis)
        )
    if target.options.feature_layout == NCHW:
        return None
    if position == 0 and (layout := run_layout(op, node, element)):
        fits = given == layout.describe(element.dtype, given.shape)
        return None if fits else StorageFormat(element.dtype, layout)
    return None if in_chunks(given, element) else chunked_format(given.shape, element)
