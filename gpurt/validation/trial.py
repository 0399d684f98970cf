"""Runs one task alone, in poisoned memory, to see what it does besides computing its result.

The task keeps its kernels, strides and offsets. Only its roots move, each into a guarded buffer.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from gpurt.backends.base import Backend, Task
from gpurt.compiler.plan import Transfer
from gpurt.errors import DeviceError
from gpurt.ir.dims import current
from gpurt.ir.types import round_up
from gpurt.tensor.descriptor import Descriptor
from gpurt.tensor.tensor import ConstantTensor, RootTensor, Tensor
from gpurt.validation.tolerance import Fault, count_of, index_of_largest

# A NaN in every float type, then a large number, which a maximum cannot ignore as it may a NaN.
_POISONS = (0xFF, 0x7B)
_SMALLEST_GUARD, _LARGEST_GUARD = 16 << 10, 256 << 10  # bytes on each side of a root


class KernelCrashError(DeviceError):
    """A kernel faulted, and its device is lost to this process."""


class Run(NamedTuple):
    outputs: list[np.ndarray]
    fault: Fault | None


class Trial:
    def __init__(
        self,
        backends: Mapping[str, Backend],
        inputs: Sequence[Tensor],
        values: Sequence[np.ndarray],
        outputs: Sequence[Tensor],
    ) -> None:
        self._backends, self._outputs = backends, outputs
        pairs = zip(inputs, values, strict=True)
        self._given = [(x, value) for x, value in pairs if not isinstance(x.root, ConstantTensor)]

    def run(self, backend: Backend, task: Task, once: bool = False) -> Run:
        """`once` will do for a task that has passed on other values."""
        tensors = [*(x for x, _ in self._given), *self._outputs, *task.scratch]
        with _Quarters(self._backends, tensors) as quarters:
            replay = task.run if isinstance(task, Transfer) else backend.record([task])

            def attempt(poison: int) -> Run:
                before = quarters.fill(poison, self._given)
                try:
                    replay()
                    after = quarters.read()
                except DeviceError as error:
                    files = ", ".join(task.kernel_files) or task.name
                    raise KernelCrashError(f"{files} stopped the device: {error}") from None
                return self._inspect(task, before, after, quarters)

            if once:
                return attempt(_POISONS[-1])
            first, second = map(attempt, _POISONS)
            if fault := first.fault or second.fault or _unwritten(first, second):
                return Run(first.outputs, fault)
            if (changed := _changed(first, second)) is None or not task.is_repeatable:
                return first
            at = index_of_largest(changed)
            which = f"{count_of(changed)}, first {list(at)},"
            if all(_changed(first, attempt(_POISONS[0])) is None for _ in range(3)):
                message = (
                    f"{which} depend on memory outside its inputs, or on what was there before"
                )
                return Run(first.outputs, Fault("reads padding", message, at))
            message = f"{which} change from run to run on the same inputs"
            return Run(first.outputs, Fault("unstable", message, at))

    def _inspect(self, task: Task, before: "_Images", after: "_Images", at: "_Quarters") -> Run:
        outputs = [at.elements(after, y.root, y.descriptor).copy() for y in self._outputs]
        for y in (*self._outputs, *task.scratch):
            # A transfer fills its whole root, with zeros for any padding.
            owned = y.descriptor.with_padding() if isinstance(task, Transfer) else _owned(y)
            at.elements(before, y.root, owned)[...] = 0
            at.elements(after, y.root, y.descriptor)[...] = 0
            if isinstance(task, Transfer):  # likewise for the room that larger sizes would take
                used = y.root.start + owned.extent.stop * y.dtype.itemsize
                room = slice(used, y.root.start + y.root.nbytes)
                before[y.root][room] = after[y.root][room]
        for root, image in after.items():
            if np.array_equal(image, before[root]):
                continue
            strays = np.flatnonzero(image != before[root])
            position = (int(strays[0]) - root.start) // root.dtype.itemsize
            whose = "output" if any(y.root is root for y in self._outputs) else "input or scratch"
            message = (
                f"{strays.size:,} bytes outside its output are not as they should be, first at "
                f"element {position:,} of its {whose}'s buffer of "
                f"{root.nbytes // root.dtype.itemsize:,}"
            )
            return Run(outputs, Fault("stray write", message))
        return Run(outputs, None)


_Images = dict[RootTensor, np.ndarray]  # the bytes of each root's buffer


class _Quarters:
    """Gives roots buffers of their own, and their places back afterwards."""

    def __init__(self, backends: Mapping[str, Backend], tensors: Sequence[Tensor]) -> None:
        self._backends = backends
        self._homes: dict[RootTensor, tuple[Any, int]] = {
            x.root: (x.root.buffer, x.root.start) for x in tensors
        }
        self._sizes: dict[RootTensor, int] = {}

    def __enter__(self) -> Self:
        buffers = {}
        for root in self._homes:
            backend = self._backends[root.backend]
            guard = min(max(root.nbytes, _SMALLEST_GUARD), _LARGEST_GUARD)
            guard = round_up(guard, backend.root_alignment)
            if root.nbytes + 2 * guard > backend.max_buffer_bytes:
                guard = 0
            self._sizes[root] = max(root.nbytes + 2 * guard, 1)
            buffers[root] = (backend.allocate(self._sizes[root]), guard)
        for root, place in buffers.items():
            root.buffer, root.start = place
        return self

    def __exit__(self, *exception: object) -> None:
        for root, home in self._homes.items():
            root.buffer, root.start = home

    def fill(self, poison: int, given: Sequence[tuple[Tensor, np.ndarray]]) -> _Images:
        images = {root: np.full(size, poison, np.uint8) for root, size in self._sizes.items()}
        for x, _ in given:
            if x.descriptor.zero_padded:
                self.elements(images, x.root, _owned(x))[...] = 0
        for x, value in given:
            self.elements(images, x.root, x.descriptor)[...] = value
        for root, image in images.items():
            self._backends[root.backend].write_bytes(root.buffer, 0, image)
        return images

    def read(self) -> _Images:
        return {
            root: self._backends[root.backend].read_bytes(root.buffer, 0, size)
            for root, size in self._sizes.items()
        }

    @staticmethod
    def elements(images: _Images, root: RootTensor, descriptor: Descriptor) -> np.ndarray:
        return descriptor.array_in(images[root][root.start :])


def as_stored(inputs: Sequence[Tensor], values: Sequence[np.ndarray]) -> list[np.ndarray]:
    """What the tensors hold once the values are written: some may overlap, or be broadcast."""
    stored, roots = list(values), Counter(x.root for x in inputs)
    images: dict[RootTensor, np.ndarray] = {}
    for position, x in enumerate(inputs):
        if not isinstance(x.root, ConstantTensor) and (
            roots[x.root] > 1 or 0 in current(x.strides)
        ):
            image = images.setdefault(x.root, np.empty(x.root.nbytes, np.uint8))
            stored[position] = x.descriptor.array_in(image)
            stored[position][...] = values[position]
    return stored


def _owned(tensor: Tensor) -> Descriptor:
    """The elements, and the padding if it must hold zeros."""
    descriptor = tensor.descriptor
    return descriptor.with_padding() if descriptor.zero_padded else descriptor


def bits(array: np.ndarray) -> np.ndarray:
    """So that a NaN equals itself."""
    return array.view(f"u{array.itemsize}")


def _unwritten(*runs: Run) -> Fault | None:
    for results in zip(*(run.outputs for run in runs), strict=True):
        left = np.logical_and.reduce(
            [
                bits(y) == int.from_bytes(bytes([poison]) * y.itemsize)
                for y, poison in zip(results, _POISONS, strict=True)
            ]
        )
        if left.any():
            at = index_of_largest(left)
            return Fault("unwritten", f"{count_of(left)} were not written, first {list(at)}", at)
    return None


def _changed(first: Run, second: Run) -> np.ndarray | None:
    masks = (bits(a) != bits(b) for a, b in zip(first.outputs, second.outputs, strict=True))
    return next((mask for mask in masks if mask.any()), None)
