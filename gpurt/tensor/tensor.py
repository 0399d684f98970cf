"""Tensors: a root owns memory; sub-tensors and views are windows on a root."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpurt.errors import ModelError
from gpurt.ir.dims import bound, maximum
from gpurt.ir.types import DType, Shape, byte_size, format_shape
from gpurt.ops import views
from gpurt.tensor.descriptor import Descriptor, Layout


class Tensor(ABC):
    @property
    @abstractmethod
    def root(self) -> "RootTensor": ...

    @property
    @abstractmethod
    def descriptor(self) -> Descriptor: ...

    @property
    def dtype(self) -> DType:
        return self.descriptor.dtype

    @property
    def shape(self) -> Shape:
        return self.descriptor.shape

    @property
    def strides(self) -> tuple[int, ...]:
        return self.descriptor.strides

    @property
    def rank(self) -> int:
        return self.descriptor.rank

    @property
    def size(self) -> int:
        return self.descriptor.size

    @property
    def byte_offset(self) -> int:
        """Of the element at index zero, in the root's buffer."""
        return self.root.start + self.descriptor.offset * self.dtype.itemsize

    @property
    def value(self) -> np.ndarray | None:
        """The elements, if the tensor is a constant."""
        return None

    @property
    def is_constant(self) -> bool:
        """Whether it has a `value`, without making that."""
        return False

    def viewed(self, view: views.View) -> "Tensor | None":
        """None if strides cannot express the view."""
        descriptor = self.descriptor.viewed(view)
        return None if descriptor is None else TensorView(self.root, descriptor)

    def transposed(self, axes: Sequence[int]) -> "Tensor":
        return self._always_viewed(views.Transpose(tuple(axes)))

    def broadcast(self, shape: Shape) -> "Tensor":
        return (
            self
            if views.same_sizes(shape, self.shape)
            else self._always_viewed(views.Broadcast(shape))
        )

    def reshaped(self, shape: Sequence[int]) -> "Tensor":
        """For reshapes that cannot need a copy, such as adding unit axes or splitting one."""
        return self._always_viewed(views.Reshape(tuple(shape)))

    def in_latest_run(self) -> "Tensor":
        descriptor = (own := self.descriptor).in_latest_run()
        return self if descriptor is own else TensorView(self.root, descriptor)

    def as_bits(self) -> "Tensor":
        """The same memory as unsigned integers."""
        unsigned = np.dtype(f"u{self.dtype.itemsize}")
        return TensorView(self.root, replace(self.descriptor, dtype=unsigned))

    def with_padding(self) -> "Tensor":
        return TensorView(self.root, self.descriptor.with_padding())

    def aliases(self, other: "Tensor") -> bool:
        """Whether both are the very same elements."""
        mine, theirs = self.descriptor, other.descriptor
        return (
            self.root is other.root
            and (mine.shape, mine.offset) == (theirs.shape, theirs.offset)
            and views.coalesce(mine.shape, mine.strides)
            == views.coalesce(mine.shape, theirs.strides)
        )

    def _always_viewed(self, view: views.View) -> "Tensor":
        result = self.viewed(view)
        assert result is not None, f"{view} of {self.descriptor} needs a copy"
        return result


class RootTensor(Tensor):
    """Owns a range of one backend's buffer, once the memory planner has given it one."""

    def __init__(
        self, backend: str, dtype: DType, shape: Shape, layout: Layout | None = None
    ) -> None:
        self.backend = backend
        self.layout = layout or Layout.row_major(len(shape))
        self.buffer: Any = None
        self.start = 0  # bytes into the buffer
        self.strides_in_use = False
        self._descriptor = self.layout.describe(dtype, shape)

    @property
    def root(self) -> "RootTensor":
        """Not an attribute: that cycle would hold the buffer until the next garbage collection."""
        return self

    @property
    def descriptor(self) -> Descriptor:
        return self._descriptor

    @property
    def nbytes(self) -> int:
        """With padding, and at the bounds of its size class."""
        return bound(byte_size(self.dtype, self.layout.padded_shape(self.shape)))

    def extend(self, shape: Shape) -> None:
        if self.buffer is not None or self.strides_in_use:
            raise ModelError("a tensor cannot grow once it is allocated or has views")
        self._descriptor = self.layout.describe(self.dtype, tuple(map(maximum, self.shape, shape)))


class ConstantTensor(RootTensor):
    """Weights. They reach the device only if a launch reads them in this very format."""

    def __init__(
        self, backend: str, dtype: DType, value: np.ndarray, layout: Layout | None = None
    ) -> None:
        super().__init__(backend, dtype, value.shape, layout)
        self._value = value
        self.packings: dict[Any, ConstantTensor] = {}

    def maker(self) -> Callable[[], np.ndarray]:
        """Gives the value. A packing that referred to the tensor itself would close a cycle."""
        return self._value.view

    @property
    def value(self) -> np.ndarray:
        return self._value

    @property
    def is_constant(self) -> bool:
        return True


class DeferredConstant(ConstantTensor):
    """A copy of weights, which is made whenever it is read, so that the host does not keep it."""

    def __init__(
        self, backend: str, dtype: DType, shape: Shape, make: Callable[[], np.ndarray]
    ) -> None:
        RootTensor.__init__(self, backend, dtype, shape)
        self._make, self.packings = make, {}
        # Gives a task with which its backend fills such a tensor, sooner than the host would.
        self.on_device: Callable[[Tensor], Any] | None = None

    @property
    def value(self) -> np.ndarray:
        value = self._make()
        assert value.shape == self.shape
        return value

    def maker(self) -> Callable[[], np.ndarray]:
        return self._make


class StateTensor(RootTensor):
    """It lies outside the arena, in a buffer that outlives the run and that grows on demand."""

    def __init__(self, name: str, backend: str, dtype: DType, shape: Shape, layout: Layout) -> None:
        super().__init__(backend, dtype, shape, layout)
        self.name, self.capacity = name, 0

    @property
    def nbytes(self) -> int:
        return min(super().nbytes, self.capacity) if self.capacity else super().nbytes


class SubTensor(Tensor):
    """A box within a parent. Its strides follow the root's, so the root may still grow."""

    def __init__(
        self, parent: Tensor, origin: Shape, shape: Shape, extend_parent: bool = False
    ) -> None:
        self.parent, self.origin, self._shape = parent, origin, shape
        if not len(origin) == len(shape) == parent.rank or any(start < 0 for start in origin):
            raise ModelError(f"{origin} is no origin in {format_shape(parent.shape)}")
        # Placed in the outermost parent, so that nothing recurses through a deep nest.
        self._outermost: Tensor = parent
        self._corner: Shape = origin
        if isinstance(parent, SubTensor):
            self._outermost = parent._outermost
            self._corner = tuple(a + b for a, b in zip(parent._corner, origin, strict=True))
        self._fit(extend_parent)

    @property
    def root(self) -> RootTensor:
        return self._outermost.root

    def _fit(self, extend_parent: bool) -> None:
        end = tuple(start + size for start, size in zip(self.origin, self._shape, strict=True))
        if all(needed <= size for needed, size in zip(end, self.parent.shape, strict=True)):
            return
        if not extend_parent or not isinstance(self.parent, RootTensor | SubTensor):
            raise ModelError(
                f"a sub-tensor of {format_shape(self._shape)} at {self.origin} "
                f"leaves its parent of {format_shape(self.parent.shape)}"
            )
        self.parent.extend(end)

    def extend(self, shape: Shape) -> None:
        self._shape = tuple(map(maximum, self._shape, shape))
        self._fit(extend_parent=True)

    @property
    def descriptor(self) -> Descriptor:
        outer = self._outermost.descriptor
        skipped = sum(a * b for a, b in zip(self._corner, outer.strides, strict=True))
        return Descriptor(outer.dtype, self._shape, outer.strides, outer.offset + skipped)


class TensorView(Tensor):
    """Any strides over a root."""

    def __init__(self, root: RootTensor, descriptor: Descriptor) -> None:
        self._root, self._descriptor = root, descriptor
        root.strides_in_use = True

    @property
    def root(self) -> RootTensor:
        return self._root

    @property
    def descriptor(self) -> Descriptor:
        return self._descriptor
