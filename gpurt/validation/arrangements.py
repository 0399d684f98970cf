"""Ways to lay a case's tensors out in memory."""

from collections.abc import Callable

from gpurt.backends.base import StorageFormat
from gpurt.ir.types import DType, Shape
from gpurt.tensor.descriptor import Layout
from gpurt.tensor.tensor import RootTensor, SubTensor, Tensor

# (backend, dtype, shape, is_output) -> a tensor without memory
Arrangement = Callable[[str, DType, Shape, bool], Tensor]


def dense(backend: str, dtype: DType, shape: Shape, is_output: bool) -> Tensor:
    return RootTensor(backend, dtype, shape)


def padded(backend: str, dtype: DType, shape: Shape, is_output: bool) -> Tensor:
    """Odd padding on every axis, and the inputs' axes in the reverse of the outputs' order."""
    order = tuple(range(len(shape)))
    layout = Layout(order if is_output else order[::-1], ((1, 2),) * len(shape))
    return RootTensor(backend, dtype, shape, layout)


def sub_tensor(backend: str, dtype: DType, shape: Shape, is_output: bool) -> Tensor:
    """Nested in a parent that is wider along the last axis, as the parts of a concat are."""
    if not shape:
        return RootTensor(backend, dtype, shape)
    origin = (0,) * (len(shape) - 1) + (16,)
    middle = SubTensor(RootTensor(backend, dtype, shape), origin, shape, extend_parent=True)
    return SubTensor(middle, origin, shape, extend_parent=True)


ARRANGEMENTS: dict[str, Arrangement] = {"dense": dense, "padded": padded, "sub-tensor": sub_tensor}


def in_format(backend: str, storage: StorageFormat, shape: Shape) -> Tensor:
    return RootTensor(backend, storage.dtype, shape, storage.layout)
