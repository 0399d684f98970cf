"""Copies large arrays within the host's memory on a few threads: one cannot keep up with a bus."""

import contextvars
import functools
import os
from collections.abc import Iterator
from queue import SimpleQueue

import numpy as np

from gpurt.backends.threads import Worker
from gpurt.ir.types import DType, ceil_div, round_up

THREADED_BYTES = 2 << 20  # less is copied sooner than threads wake
_PIECE_BYTES = 1 << 20
_THREADS = 4
# That fill pinned memory. In a stream of runs, more would lose their gain in waiting for the GIL.
THREADS_FOR_A_RUN, THREADS_FOR_A_STREAM = 8, 5
_EVICTING_BYTES, _LINE_BYTES = 4 << 20, 64  # twice the largest cache that a core has to itself


@functools.cache
def _workers(count: int, process: int) -> list[Worker]:
    """A forked child needs its own. Threads that shared a queue would wake one after another."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return [Worker() for _ in range(min(count, cores or 1))]


@functools.cache
def _other_lines() -> np.ndarray:
    return np.ones(_EVICTING_BYTES, np.uint8)[::_LINE_BYTES]


def pieces_for_a_device(array: np.ndarray, itemsize: int, threads: int) -> Iterator[np.ndarray]:
    """One for each thread, since waking it and passing it the GIL take as long as copying 1 MB."""
    each = round_up(ceil_div(array.size * itemsize, threads), _LINE_BYTES)
    return pieces(array, itemsize, min(max(each, _PIECE_BYTES), 4 * _PIECE_BYTES))


def pieces(array: np.ndarray, itemsize: int, nbytes: int = 0) -> Iterator[np.ndarray]:
    """Views, each for one thread to copy, which follow each other in row-major order."""
    most = (nbytes or _PIECE_BYTES) // itemsize
    array = array.reshape(-1) if array.flags.c_contiguous else array
    if array.size <= most:
        yield array
    elif rows := most // (array.size // len(array)):
        yield from (array[first : first + rows] for first in range(0, len(array), rows))
    else:
        for row in array:
            yield from pieces(row, itemsize, nbytes)


class Copies:
    """Those of one transfer. They go on after an exception, so forsake what they write to."""

    def __init__(self, threads: int = _THREADS, for_a_device: bool = False) -> None:
        self._count = threads
        self._evicting = _other_lines() if for_a_device else None
        self._ended = SimpleQueue[int | BaseException]()
        self._ends = [0]  # the bytes of all the pieces before each

    @functools.cached_property
    def _pool(self) -> list[Worker]:
        """Held, because the cache drops one of two that are made at once."""
        return _workers(self._count, os.getpid())

    def start(self, to: np.ndarray, piece: np.ndarray) -> None:
        """`to` is flat, and may have another type."""
        number, context = len(self._ends) - 1, contextvars.copy_context()  # numpy's errstate
        self._ends.append(self._ends[-1] + to.nbytes)
        job = functools.partial(context.run, self._copy, number, to, piece)
        self._worker_of(number).jobs.put(job)

    def _worker_of(self, number: int) -> Worker:
        return self._pool[number % len(self._pool)]

    def start_all(self, to: np.ndarray, array: np.ndarray) -> None:
        first = 0
        for piece in pieces(array, to.itemsize):
            self.start(to[first : first + piece.size], piece)
            first += piece.size

    def _copy(self, number: int, to: np.ndarray, piece: np.ndarray) -> None:
        try:
            to.reshape(piece.shape)[...] = piece
        except BaseException as error:
            self._ended.put(error)
        else:
            self._ended.put(number)
        # A device reads what is still in a core's own cache at a fraction of the bus's speed.
        # numpy has no stores that bypass it, and virtual machines ignore write-combining.
        if self._evicting is not None and self._worker_of(number).jobs.empty():
            self._evicting.max()

    def progress(self) -> Iterator[int]:
        """Whenever pieces end, the bytes that have been copied with no gap. The last is all."""
        ended, first = set(), 0
        while first < len(self._ends) - 1:
            if isinstance(number := self._ended.get(), BaseException):
                raise number
            ended.add(number)
            while first in ended:
                first += 1
            if self._ended.empty():
                yield self._ends[first]

    def wait(self) -> None:
        for _ in self.progress():
            pass


def copied(array: np.ndarray, dtype: DType) -> np.ndarray:
    """A dense copy."""
    if array.nbytes < THREADED_BYTES:
        return np.array(array, dtype, order="C")
    to, copies = np.empty(array.size, dtype), Copies()
    copies.start_all(to, np.asarray(array))
    copies.wait()
    return to.reshape(array.shape)
