"""Times steps and transfers, for the measured scheduler, the tuner and profiles."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from gpurt.backends.base import Backend, Task
from gpurt.compiler.plan import Step, Transfer
from gpurt.ir.types import DType, is_float
from gpurt.tensor.tensor import ConstantTensor, RootTensor, Tensor

# A step may take 2 us, and starting a recording takes longer, so a recording repeats its task.
_RECORDING_SECONDS = 500e-6
_MOST_REPEATS = 32
_ROUNDS = 5
_LONG_SECONDS = 0.05  # a run this long needs no second opinion
_HOPELESS = 3  # times slower than the best, in a first run


def time_step(step: Step) -> float:
    """The seconds that a step takes when it runs back to back with others."""
    if isinstance(step.task, Transfer):
        with (
            step.size_class.at(),
            memory_for(step.task.origin, step.inputs),
            memory_for(step.backend, step.outputs),
        ):
            return _host_seconds(step.task.run, step.backend)
    return time_tasks(step, [step.task])[0]


def time_tasks(step: Step, tasks: Sequence[Task]) -> list[float]:
    """The seconds for each of these ways to carry out the step.

    Tensors keep the memory and the values that they have. Those without any borrow some.
    """
    backend = step.backend
    scratch = [root for task in tasks for root in task.scratch]
    backend.prepare(tasks)
    with step.size_class.at(), memory_for(backend, [*step.inputs, *step.outputs, *scratch]):
        singles = [backend.record([task]) for task in tasks]
        for replay in singles:
            backend.time(replay)  # a first run loads code and pages
        seconds = [backend.time(replay) for replay in singles]
        best = max(min(seconds), 1e-9)
        if best > _LONG_SECONDS:
            return seconds
        repeats = min(math.ceil(_RECORDING_SECONDS / best), _MOST_REPEATS)
        contenders = {
            i: backend.record([task] * repeats)
            for i, task in enumerate(tasks)
            if seconds[i] <= _HOPELESS * best + _RECORDING_SECONDS / _MOST_REPEATS
        }
        # In turns, so that a change of clock speed or of load falls on all alike.
        for _ in range(_ROUNDS):
            for i, replay in contenders.items():
                seconds[i] = min(seconds[i], backend.time(replay) / repeats)
    return seconds


def time_upload(backend: Backend, nbytes: int) -> float:
    buffer, data = backend.allocate(nbytes), np.ones(nbytes, np.uint8)
    return _host_seconds(lambda: backend.write_bytes(buffer, 0, data), backend)


def time_download(backend: Backend, nbytes: int) -> float:
    buffer = backend.allocate(nbytes)
    backend.write_bytes(buffer, 0, np.ones(nbytes, np.uint8))
    return _host_seconds(lambda: backend.read_bytes(buffer, 0, nbytes), backend)


def _host_seconds(work: Callable[[], object], backend: Backend) -> float:
    samples = []
    for _ in range(1 + _ROUNDS):
        start = time.perf_counter()
        work()
        backend.finish()
        samples.append(time.perf_counter() - start)
    return min(samples)


@contextlib.contextmanager
def memory_restored(tensors: Iterable[Tensor]) -> Iterator[list[RootTensor]]:
    """Yields the roots that have no memory, weights included, and leaves them with none again."""
    roots = (root for tensor in tensors for root in _with_packings(tensor.root))
    borrowers = [root for root in dict.fromkeys(roots) if root.buffer is None]
    try:
        yield borrowers
    finally:
        for root in borrowers:
            root.buffer = None


@contextlib.contextmanager
def memory_for(backend: Backend, tensors: Iterable[Tensor]) -> Iterator[None]:
    with memory_restored(tensors) as borrowers:
        for root in borrowers:
            if not isinstance(root, ConstantTensor):  # recording uploads those
                root.buffer, root.start = backend.allocate(root.nbytes), 0
                if root.nbytes:
                    values = harmless_array(root.dtype, root.nbytes // root.dtype.itemsize)
                    backend.write_bytes(root.buffer, 0, values.view(np.uint8))
        yield
        backend.finish()


def _with_packings(root: RootTensor) -> Iterator[RootTensor]:
    yield root
    for packing in root.packings.values() if isinstance(root, ConstantTensor) else ():
        yield from _with_packings(packing)


def harmless_array(dtype: DType, size: int) -> np.ndarray:
    """Floats that take no slow path, and integers that are valid as indices."""
    pattern = np.linspace(0.25, 1, 251) if is_float(dtype) else np.zeros(251)
    return np.tile(pattern.astype(dtype), size // pattern.size + 1)[:size]
