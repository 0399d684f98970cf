"""Times work on a GPU without the gaps in which it would wait for the host.

CUDA's first event passes while Python still launches, and OpenCL takes longer to queue a small
kernel than the GPU takes to run it. So one warp spins until all the work is queued.
"""

import math
import time
from typing import Protocol

from gpurt.backends.base import Backend, Replay
from gpurt.backends.gpu.backend import GpuBackend
from gpurt.backends.gpu.launch import Variant
from gpurt.profiling import peaks

_SPARE_SECONDS, _SAFETY_FACTOR, _MOST_SPINS = 100e-6, 3, 256


class Timer(Protocol):
    def time(self, replay: Replay) -> float:
        """In seconds. The first call for a replay is a warm-up, and may be off."""


class HeadStartTimer:
    def __init__(self, backend: GpuBackend) -> None:
        launch = peaks.spin()
        for tensor in launch.tensors():
            tensor.root.buffer = backend.allocate(tensor.root.nbytes)
        self._gpu, self._spin = backend, backend.record([Variant("spin", launch)])
        self._spin_seconds = max(min(backend.time(self._spin) for _ in range(3)), 1e-6)
        self._queueing: dict[Replay, float] = {}  # the least that the host has taken for each

    def time(self, replay: Replay) -> float:
        needed = _SPARE_SECONDS + _SAFETY_FACTOR * self._queueing.get(replay, 0.0)

        def spin() -> None:
            for _ in range(min(math.ceil(needed / self._spin_seconds), _MOST_SPINS)):
                self._spin()

        def queue() -> None:
            began = time.perf_counter()
            replay()
            took = time.perf_counter() - began
            self._queueing[replay] = min(took, self._queueing.get(replay, took))

        return self._gpu.time(queue, lead_in=spin)


def timer_for(backend: Backend) -> Timer:
    if isinstance(backend, GpuBackend) and backend.info.is_gpu:
        return HeadStartTimer(backend)
    return backend
