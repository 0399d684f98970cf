"""The work that touches a device. It knows nothing of references, so a worker can carry it out."""

import contextlib
import functools
import math
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from gpurt.backends.base import BackendOptions, Replay
from gpurt.backends.gpu.backend import GpuBackend
from gpurt.backends.gpu.launch import Variant
from gpurt.backends.gpu.lowerings.dense import zero_launch
from gpurt.backends.gpu.native import NativeKernel, NativeLaunch, Parameter
from gpurt.backends.registry import open_backend
from gpurt.errors import Error
from gpurt.ir.types import UINT32
from gpurt.tensor.tensor import RootTensor, Tensor
from gpurt.validation.trial import Run, Trial

_FLUSH_BYTES = 256 << 20  # several times any GPU's last cache
_RECORDING_SECONDS = 1e-3  # starting a recording takes longer than a small kernel does
_MOST_REPEATS = 100
_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 31
_SECONDS_FOR_EACH = 0.1


class Place(NamedTuple):
    backend: str
    version: str  # of the kernel's file, which a backend reads only once


class Job(NamedTuple):
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    values: Sequence[np.ndarray]


def opened_anew(place: Place) -> GpuBackend:
    backend = open_backend(place.backend, BackendOptions())
    assert isinstance(backend, GpuBackend)
    return backend


opened = functools.lru_cache(maxsize=4)(opened_anew)


def compile_all(place: Place, tasks: Sequence[Variant]) -> None:
    """In parallel. Those that fail will fail again when they are run."""
    backend = opened(place)

    def build(task: Variant) -> None:
        with contextlib.suppress(Error):
            _native_kernels(backend, task)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(build, tasks))
    with contextlib.suppress(Error):
        backend.prepare(tasks)


def _native_kernels(backend: GpuBackend, task: Variant) -> list[tuple[NativeKernel, NativeLaunch]]:
    own = (x for x in task.launches if isinstance(x, NativeLaunch))
    return [(backend.device.build_native(launch.program), launch) for launch in own]


def compile_one(place: Place, task: Variant) -> None:
    """Raises what keeps it from being launched, as far as that can be known beforehand."""
    backend = opened(place)
    backend.prepare([task])
    for kernel, launch in _native_kernels(backend, task):
        kernel.check(launch)


def device_of(place: Place) -> tuple[str, bool]:
    """Its name, and whether it is a GPU."""
    info = opened(place).info
    return f"{place.backend} ({info.name})", info.is_gpu


def parameters(place: Place, launch: NativeLaunch) -> list[Parameter]:
    return opened(place).device.build_native(launch.program).parameters


def guarded(place: Place, task: Variant, job: Job, once: bool) -> Run:
    backend = opened(place)
    return Trial({backend.name: backend}, job.inputs, job.values, job.outputs).run(
        backend, task, once
    )


def house(backend: GpuBackend, tasks: Sequence[Variant], job: Job) -> None:
    for x in (*job.inputs, *job.outputs, *(root for task in tasks for root in task.scratch)):
        x.root.buffer = backend.allocate(x.root.nbytes)


def timed(place: Place, tasks: Sequence[Variant], job: Job, flushed: bool) -> np.ndarray:
    """Seconds, by [round, task]. They take turns, so that a change of clock speed falls on all."""
    backend = opened(place)
    house(backend, tasks, job)
    for x, value in zip(job.inputs, job.values, strict=True):
        backend.write(x, value)
    flush = _flush(backend) if flushed else None
    timers = [_timer(backend, task, flush) for task in tasks]
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + _SECONDS_FOR_EACH * len(tasks)
    while len(rounds) < (_MOST_ROUNDS if time.perf_counter() < deadline else _FEWEST_ROUNDS):
        rounds.append([timer() for timer in timers])
    return np.array(rounds)


def _timer(backend: GpuBackend, task: Variant, flush: Replay | None) -> Callable[[], float]:
    replay, repeats = backend.record([task]), 1
    first = min(backend.time(replay) for _ in range(2))  # one run loads code and pages
    if flush is None:
        repeats = min(math.ceil(_RECORDING_SECONDS / max(first, 1e-9)), _MOST_REPEATS)
        replay = backend.record([task] * repeats)

    def seconds() -> float:
        # Either keeps the device busy, so that its clock does not count the host's time to launch.
        (flush or replay)()
        return backend.time(replay) / repeats

    return seconds


def _flush(backend: GpuBackend) -> Replay:
    nbytes = min(_FLUSH_BYTES, backend.max_buffer_bytes, backend.info.memory_bytes // 8)
    junk = RootTensor(backend.name, UINT32, (nbytes // 16 * 4,))
    junk.buffer = backend.allocate(junk.nbytes)
    return backend.record([Variant("flush", zero_launch(junk))])
