"""Scalar types and numbers in kernel source."""

import math
from typing import Any

import numpy as np

from gpurt.ir.types import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    INT8,
    INT64,
    UINT8,
    UINT32,
    UINT64,
    DType,
    is_float,
)

# What matrix units multiply, as their kernels name it.
FACTOR_NAMES = {FLOAT16: "f16", BFLOAT16: "bf16", FLOAT32: "tf32", INT8: "s8", UINT8: "u8"}
_WIDE_INTEGERS = {UINT32: "uint", INT64: "int64", UINT64: "uint64"}


def compute_type(dtype: DType) -> str:
    """What a kernel computes in: float for narrow floats, and int for bools and small integers."""
    return "float" if is_float(dtype) else _WIDE_INTEGERS.get(dtype, "int")


def literal(value: Any, type_name: str) -> str:
    if type_name == "float":
        if math.isfinite(value):
            return f"{np.format_float_scientific(np.float32(value), trim='0')}f"
        return f"float_from_bits({np.float32(value).view(np.uint32)}u)"
    value = int(value)
    if type_name == "int":
        return "(-2147483647 - 1)" if value == -(2**31) else str(value)
    if type_name == "uint":
        return f"{value}u"
    bits = value % 2**64
    return f"to_{type_name}((to_uint64({bits >> 32}u) << 32) | to_uint64({bits % 2**32}u))"


def limits(dtype: DType) -> tuple[str, str]:
    """The lowest and the highest value."""
    if is_float(dtype):
        return "(-INFINITY)", "INFINITY"
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return literal(low, compute_type(dtype)), literal(high, compute_type(dtype))


def factor_defines(dtype: DType) -> dict[str, int | str]:
    """For kernels that handle 16-bit factors as bits. They assume fp16 otherwise."""
    return {"BFLOAT_FACTORS": 1} if dtype == BFLOAT16 else {}
