"""Which nodes CUDA's tensor cores take, and the formats in which they need their inputs."""

import math
from typing import NamedTuple

from gpurt.backends.base import StorageFormat
from gpurt.backends.gpu.codegen.scalars import compute_type, factor_defines
from gpurt.backends.gpu.device import Capabilities
from gpurt.backends.gpu.lowering import Target, input_format
from gpurt.backends.gpu.nvidia.shallow_tiles import SHALLOW_DEPTH, shallow_tiles
from gpurt.ir.codecs import NCHW
from gpurt.ir.dims import same
from gpurt.ir.graph import Node, Op
from gpurt.ir.types import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    INT8,
    INT32,
    NARROW_FLOATS,
    UINT8,
    DType,
    Shape,
    is_8_bit,
    is_float,
    is_narrow_float,
    round_up,
)
from gpurt.ops.conv import Conv
from gpurt.ops.matmul import MatMul
from gpurt.tensor.descriptor import Descriptor, Layout

CHUNK_BYTES = 16  # what asynchronous copies move, and must be aligned to
_NARROWEST_TILE = 32
_DEEPEST_BAND = 256  # beyond it, the zeros cost more than wgmma gains
_PTX_FACTORS = {FLOAT16: "f16", BFLOAT16: "bf16", FLOAT32: "tf32", INT8: "s8", UINT8: "u8"}
_PTX_SUMS = {FLOAT32: "f32", INT32: "s32"}
# By element size: the signs of A and B and, for 16 bits, whether they are transposed.
_WGMMA_OPTIONS = {1: '""', 2: '", 1, 1, 0, 0"', 4: '", 1, 1"'}


class Element(NamedTuple):
    """The types that tensor cores multiply, 32 bytes of a row at a time. fp32 stands for tf32."""

    dtype: DType
    weights: DType

    @property
    def sum(self) -> DType:
        return FLOAT32 if is_float(self.dtype) else INT32

    @property
    def ptx_depth(self) -> str:
        return f"k{32 // self.dtype.itemsize}"

    @property
    def ptx_types(self) -> str:
        return f"{_PTX_SUMS[self.sum]}.{_PTX_FACTORS[self.dtype]}.{_PTX_FACTORS[self.weights]}"

    @property
    def defines(self) -> dict[str, int | str]:
        constraint = '"+f"' if self.sum == FLOAT32 else '"+r"'
        return {"SUM": compute_type(self.sum), "SUM_CONSTRAINT": constraint} | factor_defines(
            self.dtype
        )

    @property
    def mma_defines(self) -> dict[str, int | str]:
        """For kernels/cuda/mma.cuh."""
        shape = f"{self.ptx_depth}.row.col.{self.ptx_types}.{_PTX_SUMS[self.sum]}"
        return {**self.defines, "MMA_SHAPE": f'"{shape}"'}

    @property
    def wgmma_defines(self) -> dict[str, int | str]:
        """For kernels/cuda/wgmma.cuh."""
        shape, options = f"{self.ptx_depth}.{self.ptx_types}", _WGMMA_OPTIONS[self.dtype.itemsize]
        return {**self.defines, "MMA_SHAPE": f'"{shape}"', "MMA_OPTIONS": options}


def element_of(op: Op, node: Node, target: Target) -> Element | None:
    """None if the node is not for tensor cores."""
    x, w = node.inputs[:2]
    if target.device.api != "cuda" or target.device.sm < 80 or 0 in (x.size, w.size):
        return None
    precision = None if node.keeps_fp32 else target.options.precision
    if is_narrow_float(x.dtype):
        element = Element(x.dtype, x.dtype)
    elif x.dtype == FLOAT32 and precision in NARROW_FLOATS:
        element = Element(NARROW_FLOATS[precision], NARROW_FLOATS[precision])
    elif x.dtype == FLOAT32 and precision == "tf32":
        element = Element(FLOAT32, FLOAT32)
    elif is_8_bit(x.dtype) and w.is_constant and _has_one_filter_set(op, w.shape):
        element = Element(x.dtype, w.dtype)
    else:
        return None
    if isinstance(op, Conv) and op.groups > 1:
        whole_chunks = w.shape[-1] * element.dtype.itemsize % CHUNK_BYTES == 0
        return element if whole_chunks or band_of(op, node, element, target) else None
    return element


class Band(NamedTuple):
    """Neighbouring conv groups that are computed as one, with zeros between them."""

    cols: int
    depth: int


def band_of(op: Conv, node: Node, element: Element, target: Target) -> Band | None:
    """For wgmma, whose tiles are wider than most conv groups."""
    w = node.inputs[1]
    cols, depth = w.shape[0] // op.groups, w.shape[-1]
    if not has_wgmma(target.device) or op.groups == 1 or depth == 1 or not w.is_constant:
        return None
    joined = _NARROWEST_TILE // math.gcd(cols, _NARROWEST_TILE)
    band = Band(joined * cols, joined * depth)
    aligned = band.depth * element.dtype.itemsize % CHUNK_BYTES == 0
    return band if aligned and (joined == 1 or band.depth <= _DEEPEST_BAND) else None


def _has_one_filter_set(op: Op, shape: Shape) -> bool:
    return op.groups == 1 if isinstance(op, Conv) else math.prod(shape[:-2]) == 1


def in_chunks(x: Descriptor, element: Element, axis: int = -1) -> bool:
    adjacent = same(x.shape[axis], 1) or same(x.strides[axis], 1)
    return x.dtype == element.dtype and adjacent and x.alignment(axis) >= CHUNK_BYTES


def chunked_format(shape: Shape, element: Element, axis: int = -1) -> StorageFormat:
    axis %= len(shape)
    extra = -shape[axis] % (CHUNK_BYTES // element.dtype.itemsize)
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
    chunk = CHUNK_BYTES // element.dtype.itemsize
    depth = round_up(x.shape[-1], chunk // math.gcd(chunk, window.strides[-1]))
    before, after = window.pads[-1]
    after += -(before + x.shape[-2] + after) % (chunk // math.gcd(chunk, depth))
    padding = (*((0, 0),) * (x.rank - 2), (before, after), (0, depth - x.shape[-1]))
    return Layout(tuple(range(x.rank)), padding, zero_padded=True)


@input_format(Conv)
def conv_format(
    op: Conv, node: Node, position: int, given: Descriptor, target: Target
) -> StorageFormat | None:
    element = element_of(op, node, target)
    if element is None or position > 1 or target.options.feature_layout == NCHW:
        return None
    if shallow_tiles(op, node, element.dtype):  # that kernel takes any format
        return None
    if position == 0 and (layout := run_layout(op, node, element)):
        fits = given == layout.describe(element.dtype, given.shape)
        return None if fits else StorageFormat(element.dtype, layout)
    return None if in_chunks(given, element) else chunked_format(given.shape, element)


@input_format(MatMul)
def matmul_format(
    op: MatMul, node: Node, position: int, given: Descriptor, target: Target
) -> StorageFormat | None:
    element = element_of(op, node, target)
    if element is None or position > 1:
        return None
    axis = -1 - position  # the one that is summed over
    return None if in_chunks(given, element, axis) else chunked_format(given.shape, element, axis)


def has_mma(device: Capabilities, dtype: DType) -> bool:
    return device.sm >= 80 or (device.sm == 75 and dtype == FLOAT16)


def has_wgmma(device: Capabilities) -> bool:
    return device.sm == 90
