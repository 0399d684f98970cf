"""Element types, domains and quantisation."""

import enum
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

DType = np.dtype[Any]
Shape = tuple[int, ...]

BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT8: DType = np.dtype(np.uint8)
UINT16: DType = np.dtype(np.uint16)
UINT32: DType = np.dtype(np.uint32)
UINT64: DType = np.dtype(np.uint64)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

DTYPES = frozenset(
    {BOOL, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64}
    | {FLOAT16, BFLOAT16, FLOAT32, FLOAT64}
)

# The floats of 16 bits, by the `precision` that asks for them. They are computed in fp32.
NARROW_FLOATS = {"fp16": FLOAT16, "bf16": BFLOAT16}


class Domain(enum.Enum):
    """What the axes of a shape mean."""

    TENSOR = "tensor"  # nothing in particular
    FEATURE = "feature"  # count, spatial axes..., depth
    FILTER = "filter"  # output depth, spatial axes..., input depth of one conv group


class TensorType(NamedTuple):
    dtype: DType
    shape: Shape
    domain: Domain = Domain.TENSOR


@dataclass(frozen=True)
class Quantization:
    """real = scale * (stored - zero_point), with one pair per index of `axis` or one for all."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None


def real_values(stored: np.ndarray, quantization: Quantization | None) -> np.ndarray:
    """What the stored values stand for."""
    if quantization is None:
        return stored
    shape = (-1, *(1,) * (stored.ndim - 1 - (quantization.axis or 0)))
    scales, zero_points = (
        np.reshape(x, shape) for x in (quantization.scales, quantization.zero_points)
    )
    return np.asarray((stored - zero_points) * scales).reshape(stored.shape)


def kind_of(dtype: DType) -> str:
    """numpy's letter for the kind, except that bfloat16 is a float here and a "V" there."""
    return "f" if dtype.type is BFLOAT16.type else dtype.kind


def is_float(dtype: DType) -> bool:
    return kind_of(dtype) == "f"


def is_narrow_float(dtype: DType) -> bool:
    return dtype.itemsize == 2 and is_float(dtype)


def precision_name(narrow: DType) -> str:
    return next(name for name, dtype in NARROW_FLOATS.items() if dtype == narrow)


def computed_in(dtype: DType) -> DType:
    return FLOAT32 if is_narrow_float(dtype) else dtype


def float_limits(dtype: DType) -> "np.finfo[Any]":
    """As numpy.finfo, which need not know bfloat16."""
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def is_8_bit(dtype: DType) -> bool:
    return dtype in (INT8, UINT8)


def sum_dtype(dtype: DType) -> DType:
    """Sums of 8-bit integers, and of their products, are int32."""
    return INT32 if is_8_bit(dtype) else dtype


def format_shape(shape: tuple[int | str | None, ...]) -> str:
    return "x".join("?" if size is None else f"{size}" for size in shape) or "scalar"


def byte_size(dtype: DType, shape: Shape) -> int:
    return dtype.itemsize * math.prod(shape)


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple
