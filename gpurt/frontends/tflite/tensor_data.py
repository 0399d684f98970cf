"""Turns a tensor's stored bytes into an array: plain, packed in 4 bits, in blocks, or sparse."""

import math
from typing import Any

import numpy as np
import tflite

from gpurt.errors import ModelError
from gpurt.frontends.tflite.model import Tensor
from gpurt.ir import types
from gpurt.ir.codecs import inverse_permutation
from gpurt.ir.types import FLOAT32, INT8, UINT8, Shape, format_shape
from gpurt.ops.block_scaled import BlockScaled
from gpurt.ops.checks import require

DTYPES = {dtype.name.upper(): dtype for dtype in types.DTYPES} | {"INT4": INT8}

_INDEX_VECTORS = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}
_LARGEST_SPARSE_TENSOR = 2**28  # elements; a few bytes of a damaged file could ask for any number


def integers(table: Any, field: str) -> tuple[int, ...]:
    present = getattr(table, f"{field}Length")()
    return tuple(getattr(table, f"{field}AsNumpy")().tolist()) if present else ()


def decode(
    name: str, stored: memoryview, type_name: str, shape: Shape, sparsity: Any
) -> np.ndarray:
    dtype, count = DTYPES[type_name], math.prod(shape)
    if type_name == "INT4":
        pairs = np.frombuffer(stored, INT8)
        values = np.stack([pairs << 4 >> 4, pairs >> 4], axis=1).reshape(-1)
    else:
        values = np.frombuffer(stored, dtype, len(stored) // dtype.itemsize)
    if dtype.kind == "b":
        values = values.view(UINT8) != 0
    if sparsity is not None:
        try:
            return _dense(values, shape, sparsity)
        except (LookupError, ValueError, ZeroDivisionError, AttributeError):
            raise ModelError(f"the sparse tensor {name!r} has indices that do not fit it") from None
    require(
        values.size >= count,
        f"the tensor {name!r} is {format_shape(shape)}, but has data for {values.size} elements",
    )
    # Flatbuffers align vectors of bytes to 4 at most, and numpy is slow on unaligned data.
    return np.require(values[:count].reshape(shape), requirements="A")


def from_blocks(
    tensor: Tensor, block: list[int], scales: Tensor, zeros: Tensor | None
) -> BlockScaled:
    """The real values, where each block has a scale and perhaps a zero point."""
    shape, name = tensor.shape, tensor.name
    fits = len(block) == len(shape) and min(block) > 0 and not np.remainder(shape, block).any()
    require(fits, f"blocks of {block} do not tile the tensor {name!r}")
    counts = [size // length for size, length in zip(shape, block, strict=True)]

    def per_block(given: Tensor) -> np.ndarray:
        if (value := given.value) is None or value.size not in (1, math.prod(counts)):
            raise ModelError(f"{given.name!r} has no constant for each block of {name!r}")
        return value.reshape(counts if value.size != 1 else ())

    assert tensor.data is not None
    offsets = np.zeros((), INT8) if zeros is None else per_block(zeros)
    return BlockScaled(name, FLOAT32, tensor.data, per_block(scales), offsets, block)


def _dense(values: np.ndarray, shape: Shape, sparsity: Any) -> np.ndarray:
    """Each stored level, dense or compressed, is an axis of the tensor or of its blocks."""
    require(math.prod(shape) <= _LARGEST_SPARSE_TENSOR, "a sparse tensor is too large")
    order, blocked = integers(sparsity, "TraversalOrder"), integers(sparsity, "BlockMap")
    levels = [sparsity.DimMetadata(i) for i in range(len(order))]
    block = {
        axis: levels[order.index(len(shape) + i)].DenseSize() for i, axis in enumerate(blocked)
    }
    sizes = [size // block.get(axis, 1) for axis, size in enumerate(shape)] + list(block.values())
    require(min(sizes) > 0 and math.prod(sizes) == math.prod(shape), "sparse blocks do not fit")
    positions = np.zeros(1, np.int64)  # of what is stored so far, in the traversal's order
    for axis, level in zip(order, levels, strict=True):
        if level.Format() == tflite.DimensionType.DENSE:
            positions = np.add.outer(positions * sizes[axis], np.arange(sizes[axis])).reshape(-1)
        else:
            counts = np.diff(_indices(level.ArraySegmentsType(), level.ArraySegments()))
            indices = _indices(level.ArrayIndicesType(), level.ArrayIndices())
            require(counts.sum() == indices.size, "a sparse tensor's segments miss its indices")
            positions = np.repeat(positions * sizes[axis], counts) + indices
    traversed = np.zeros([sizes[axis] for axis in order], values.dtype)
    traversed.reshape(-1)[positions] = values[: positions.size]
    within = {axis: [len(shape) + i] for i, axis in enumerate(blocked)}
    axes = [part for axis in range(len(shape)) for part in (axis, *within.get(axis, ()))]
    return traversed.transpose(inverse_permutation(order)).transpose(axes).reshape(shape)


def _indices(kind: int, stored: Any) -> np.ndarray:
    vector = _INDEX_VECTORS[kind]()
    vector.Init(stored.Bytes, stored.Pos)
    return np.array(integers(vector, "Values"), np.int64)
