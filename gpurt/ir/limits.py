"""Sizes that no real model reaches. Beyond them, it is refused before anything is allocated."""

import math
from collections.abc import Iterable

from gpurt.errors import UnsupportedError
from gpurt.ir.dims import bound
from gpurt.ir.types import DType, Shape, byte_size, format_shape

MAX_RANK = 16
MAX_TENSOR_BYTES = 64 << 30
MAX_FOLDED_BYTES = 2 << 30
MAX_NESTING = 16  # of bodies within bodies
MAX_CALL_DEPTH = 48  # of functions within functions
MAX_CALLS = 100_000  # of a model's own functions, each of which is inlined


def check_tensor(dtype: DType, shape: Shape, what: str = "a tensor") -> None:
    if len(shape) > MAX_RANK:
        raise UnsupportedError(f"{what} has {len(shape)} axes, and the limit is {MAX_RANK}")
    # An empty tensor's other sizes still make strides.
    if dtype.itemsize * math.prod(filter(None, map(bound, shape))) > MAX_TENSOR_BYTES:
        raise UnsupportedError(
            f"{what} of {format_shape(shape)} {dtype} exceeds the limit of "
            f"{MAX_TENSOR_BYTES >> 30} GiB; use smaller inputs"
        )


def check_folded(dtype: DType, shape: Shape, sources: Iterable[Shape] = ()) -> None:
    """For a constant that is computed on the host. Converting a large weight is always allowed."""
    check_tensor(dtype, shape)
    grows = math.prod(shape) > max(map(math.prod, sources), default=0)
    if grows and byte_size(dtype, shape) > MAX_FOLDED_BYTES:
        raise UnsupportedError(
            f"a computed constant of {format_shape(shape)} {dtype} exceeds the limit of "
            f"{MAX_FOLDED_BYTES >> 30} GiB; make it an input of the model"
        )
