"""Ways to lay a case's tensors out in memory, with poison all round them."""

from collections.abc import Callable

import numpy as np

from gpurt.backends.base import Backend, Form
from gpurt.ir.types import DType, Shape
from gpurt.tensor.descriptor import ROOT_ALIGNMENT, Layout
from gpurt.tensor.tensor import RootTensor, SubTensor, Tensor

POISON = 0xFF  # a NaN in every float type
_GUARD_BYTES = 4 * ROOT_ALIGNMENT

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


def in_form(backend: str, form: Form, shape: Shape) -> Tensor:
    return RootTensor(backend, form.dtype, shape, form.layout)


class Guarded:
    """Gives a tensor's root a buffer of its own, poisoned everywhere but in the tensor."""

    def __init__(self, backend: Backend, tensor: Tensor, value: np.ndarray | None = None) -> None:
        self._backend, self._tensor, root = backend, tensor, tensor.root
        self._before = np.full(root.nbytes + 2 * _GUARD_BYTES, POISON, np.uint8)
        if tensor.descriptor.zero_padded:
            tensor.descriptor.with_padding().array_in(self._before[_GUARD_BYTES:])[...] = 0
        if value is not None:
            self._elements(self._before)[...] = value
        root.buffer, root.start = backend.allocate(self._before.size), _GUARD_BYTES
        self.reset()

    def reset(self) -> None:
        self._backend.write_bytes(self._tensor.root.buffer, 0, self._before)

    def inspect(self, writable: bool) -> tuple[np.ndarray, bool]:
        """The tensor's elements, and whether all that must not change is as it was."""
        after = self._backend.read_bytes(self._tensor.root.buffer, 0, self._before.size)
        elements = self._elements(after).copy()
        if writable:
            self._elements(after)[...] = self._elements(self._before)
        return elements, bool(np.array_equal(after, self._before))

    def _elements(self, memory: np.ndarray) -> np.ndarray:
        return self._tensor.descriptor.array_in(memory[_GUARD_BYTES:])
