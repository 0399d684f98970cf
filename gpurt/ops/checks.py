"""What shape rules share."""

import itertools
from collections.abc import Iterable

import numpy as np

from gpurt.errors import ModelError
from gpurt.ir.dims import same
from gpurt.ir.types import Domain, DType, Shape, TensorType, format_shape, is_8_bit, sum_dtype


def require(condition: object, message: str) -> None:
    if not condition:
        raise ModelError(message)


def require_domain(role: str, operand: TensorType, domain: Domain) -> None:
    if operand.domain is not domain:
        raise ModelError(f"the {role} must be a {domain.value}, got a {operand.domain.value}")


def require_same_dtype(*operands: TensorType) -> None:
    if any(operand.dtype != operands[0].dtype for operand in operands):
        types = ", ".join(str(operand.dtype) for operand in operands)
        raise ModelError(f"the inputs must have one type, got {types}")


def gemm_dtype(a: TensorType, b: TensorType, zero_points: tuple[int, int]) -> DType:
    """The type of a sum of products. Only 8-bit factors may differ in type and have zero points."""
    for factor, zero_point in zip((a, b), zero_points, strict=True):
        fits = is_8_bit(factor.dtype) and 0 <= zero_point - np.iinfo(factor.dtype).min < 256
        if zero_point and not fits:
            raise ModelError(f"{factor.dtype} cannot have the zero point {zero_point}")
    if not (is_8_bit(a.dtype) and is_8_bit(b.dtype)):
        require_same_dtype(a, b)
    return sum_dtype(a.dtype)


def normalize_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def normalize_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    result = tuple(normalize_axis(int(axis), rank) for axis in axes)
    require(len(set(result)) == len(result), f"the axes {result} repeat")
    return result


def broadcast_shapes(*shapes: Shape) -> Shape:
    if all(shape is shapes[0] for shape in shapes):
        return shapes[0]
    result = []
    for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        size = sizes[0]
        for other in sizes[1:]:
            # In this order, sizes that may be 1 get no guard unless it matters.
            if same(size, 1) or not (same(other, 1) or size == other or other == 1):
                if size != 1:
                    listed = " and ".join(map(format_shape, shapes))
                    raise ModelError(f"the shapes {listed} do not broadcast")
                size = other
        result.append(size)
    return tuple(reversed(result))
