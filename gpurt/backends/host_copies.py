"""Copies large arrays within the host's memory on a few threads: one cannot keep up with a bus."""

import contextvars
import functools
import os
from collections.abc import Iterator
from queue import SimpleQueue

import numpy as np

from gpurt.backends.threads import Workers
from gpurt.ir.types import DType

THREADED_BYTES = 2 << 20  # less is copied sooner than threads wake
_PIECE_BYTES = 1 << 20
_MOST_THREADS = 4


@functools.cache
def _workers(process: int) -> Workers:
    """A forked child needs its own."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return Workers(min(_MOST_THREADS, cores or 1))


def pieces(array: np.ndarray, itemsize: int) -> Iterator[np.ndarray]:
    """Views, each for one thread to copy, which follow each other in row-major order."""
    most = _PIECE_BYTES // itemsize
    array = array.reshape(-1) if array.flags.c_contiguous else array
    if array.size <= most:
        yield array
    elif rows := most // (array.size // len(array)):
        yield from (array[first : first + rows] for first in range(0, len(array), rows))
    else:
        for row in array:
            yield from pieces(row, itemsize)


class Copies:
    """Those of one transfer. They go on after an exception, so forsake what they write to."""

    def __init__(self) -> None:
        self._ended = SimpleQueue[int | BaseException]()
        self._ends = [0]  # the bytes of all the pieces before each

    def start(self, to: np.ndarray, piece: np.ndarray) -> None:
        """`to` is flat, and may have another type."""
        number, context = len(self._ends) - 1, contextvars.copy_context()  # numpy's errstate
        self._ends.append(self._ends[-1] + to.nbytes)
        _workers(os.getpid()).jobs.put(
            functools.partial(context.run, self._copy, number, to, piece)
        )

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
