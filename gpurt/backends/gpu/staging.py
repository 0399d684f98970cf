"""Moves arrays between the host and a device through pinned memory, in the same way on every API.

A small array is copied at once. A large one goes in pieces, which threads copy while the bus
carries the others.
"""

import functools
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpurt.backends.base import DIRECT_BYTES, Fill, Mailbox, Region, dense_bytes
from gpurt.backends.gpu.host_arrays import Pinned, Recycler, pinned_under
from gpurt.backends.host_copies import (
    THREADED_BYTES,
    THREADS_FOR_A_RUN,
    Copies,
    pieces_for_a_device,
)
from gpurt.backends.tracing import phase
from gpurt.ir.types import DType, round_up

_LEAST_STAGING_BYTES, _MOST_STAGING_BYTES = 8 << 20, 32 << 20
_MOST_BYTES_LATER = 64 << 20  # which every run in flight would pin
_UPLOAD_BYTES = 2 << 20  # the least that is worth a call of the API
_DOWNLOAD_BYTES = 4 << 20  # a multiple of the alignment
_ALIGNMENT = 64


class Marker(ABC):
    """A place in a queue, which any one thread can wait for. It can be set again."""

    @abstractmethod
    def wait(self, eagerly: bool) -> None:
        """An eager wait may keep the interpreter busy."""


class _Block:
    def __init__(self, pinned: Pinned) -> None:
        self.pinned, self.bytes = pinned, np.asarray(pinned)
        self.markers: list[Marker] = []


_Arrival = list[tuple[np.ndarray, np.ndarray]]  # the copies, to and from, that follow one marker


class StagedCopies(ABC):
    """The half of a queue that copies. One thread uses it at a time."""

    copying_threads = THREADS_FOR_A_RUN

    def __init__(self, device: object) -> None:
        """`device` is the same for all the queues that can use each other's pinned memory."""
        self._pinned_for, self._recycler = device, Recycler()
        self._staging = _Block(self.pin(_LEAST_STAGING_BYTES))
        # It is 0 while threads use the block, so that one which Ctrl-C left to them is replaced.
        self._room = _LEAST_STAGING_BYTES
        self._staged = 0  # bytes of the block that copies in flight may still use
        self._borrowed: Pinned | None = None  # the caller's, which a copy in flight may read
        self._spare_blocks = deque[_Block]()

    # What an API adds. Only `_wait` waits.

    @abstractmethod
    def _pin(self, nbytes: int) -> tuple[Any, int]:
        """An object that frees the memory when it is dropped, and the address."""

    @abstractmethod
    def _upload(self, host: Pinned, at: int, buffer: Any, start: int, nbytes: int) -> None: ...

    @abstractmethod
    def _download(self, host: Pinned, at: int, buffer: Any, start: int, nbytes: int) -> None: ...

    @abstractmethod
    def _marker(self) -> Marker: ...

    @abstractmethod
    def _set(self, marker: Any) -> None:
        """After the work so far, which the device then starts on."""

    def flush(self) -> None:  # noqa: B027 (optional)
        """Has the device start on the work so far."""

    @abstractmethod
    def _wait(self) -> None:
        """For all work."""

    # What it gets

    @phase("waiting")
    def finish(self) -> None:
        self._wait()
        self._staged, self._borrowed = 0, None

    def finish_later(self) -> Fill:
        """Waits for the writes so far, on any thread. Until then the queue must be left alone."""
        if not self._staged:
            return lambda: None
        self._mark(self._staging, 0)

        def finish() -> None:
            self._staging.markers[0].wait(eagerly=False)
            self._staged = 0

        return finish

    def pin(self, nbytes: int) -> Pinned:
        return Pinned(*self._pin(nbytes), nbytes, self._pinned_for)

    def write(self, buffer: Any, start: int, data: np.ndarray) -> None:
        """Of a flat uint8 array, which the caller may reuse at once."""
        nbytes = data.size
        if nbytes >= DIRECT_BYTES and self._wrote_directly(buffer, start, data):
            return
        if nbytes >= THREADED_BYTES:
            self._write_in_pieces(buffer, start, data, data.dtype)
        elif nbytes:
            at = self._reserve(nbytes)
            self._staging.bytes[at : at + nbytes] = data
            self._upload(self._staging.pinned, at, buffer, start, nbytes)

    def write_array(self, buffer: Any, start: int, array: np.ndarray, dtype: DType) -> None:
        """Of any array, which is made dense and of that type on its way."""
        is_ready = array.dtype == dtype and array.flags.c_contiguous
        if is_ready or array.size * dtype.itemsize < THREADED_BYTES:
            self.write(buffer, start, dense_bytes(array, dtype))
        else:
            self._write_in_pieces(buffer, start, array, dtype)

    def _wrote_directly(self, buffer: Any, start: int, data: np.ndarray) -> bool:
        pinned = pinned_under(data)
        if pinned is None or pinned.device is not self._pinned_for or not data.flags.c_contiguous:
            return False
        self._borrowed = pinned
        self._upload(pinned, data.ctypes.data - pinned.address, buffer, start, data.size)
        self.finish()
        return True

    def _write_in_pieces(self, buffer: Any, start: int, array: np.ndarray, dtype: DType) -> None:
        threads, left = self.copying_threads, array.size
        waiting = deque(pieces_for_a_device(np.asarray(array), dtype.itemsize, threads))
        while waiting:
            count = min(left, _MOST_STAGING_BYTES // dtype.itemsize)
            at = self._reserve(count * dtype.itemsize)
            block, room, self._room = self._staging, self._room, 0
            staged = block.bytes[at : at + count * dtype.itemsize].view(dtype)
            copies, taken, sent = Copies(threads, for_a_device=True), 0, 0
            while waiting and taken + waiting[0].size <= count:
                piece = waiting.popleft()
                copies.start(staged[taken : taken + piece.size], piece)
                taken += piece.size
            for ready in copies.progress():
                if ready - sent >= _UPLOAD_BYTES or ready == taken * dtype.itemsize:
                    self._upload(block.pinned, at + sent, buffer, start + sent, ready - sent)
                    self.flush()
                    sent = ready
            self._room, start, left = room, start + sent, left - taken

    def _reserve(self, nbytes: int) -> int:
        """The start of so many bytes of the staging block that no other copy uses."""
        if self._staged + nbytes > self._room:
            self.finish()
            if nbytes > self._room:
                self._staging = _Block(self.pin(max(_power_of_two(nbytes), _LEAST_STAGING_BYTES)))
                self._room = self._staging.bytes.size
        start = self._staged
        self._staged += round_up(nbytes, _ALIGNMENT)
        return start

    def read(self, buffer: Any, start: int, nbytes: int) -> np.ndarray:
        data = self._recycler.empty(nbytes)
        if nbytes >= THREADED_BYTES:
            for first in range(0, nbytes, _MOST_STAGING_BYTES):
                self._read_in_pieces(buffer, start + first, data[first:][:_MOST_STAGING_BYTES])
        elif nbytes:
            at = self._reserve(nbytes)
            self._download(self._staging.pinned, at, buffer, start, nbytes)
            self.finish()
            data[:] = self._staging.bytes[at : at + nbytes]
        return data

    def _read_in_pieces(self, buffer: Any, start: int, to: np.ndarray) -> None:
        at = self._reserve(to.size)
        block, room, self._room = self._staging, self._room, 0
        arrivals = self._request(block, at, [(buffer, start, to.size)], [to])
        copies = _unpack(block, arrivals, self._await)
        self.finish()
        copies.wait()
        self._room = room

    @phase("waiting")
    def _await(self, marker: Marker) -> None:
        marker.wait(eagerly=True)

    def read_later(self, regions: Sequence[Region]) -> tuple[list[np.ndarray], Fill]:
        """Arrays for the bytes as the work so far leaves them. The queue need not wait."""
        nbytes = sum(round_up(size, _ALIGNMENT) for *_, size in regions)
        if nbytes > _MOST_BYTES_LATER:
            return [self.read(*region) for region in regions], lambda: None
        block = self._spare_blocks.pop() if self._spare_blocks else None
        if block is None or block.bytes.size < nbytes:
            block = _Block(self.pin(_power_of_two(max(nbytes, _ALIGNMENT))))
        arrays = [self._recycler.empty(size) for *_, size in regions]
        arrivals = self._request(block, 0, regions, arrays)
        return arrays, functools.partial(_fill, block, arrivals, self._spare_blocks)

    def _request(
        self, block: _Block, at: int, regions: Sequence[Region], arrays: Sequence[np.ndarray]
    ) -> list[_Arrival]:
        arrivals: list[_Arrival] = [[]]
        marked = at
        for (buffer, start, nbytes), array in zip(regions, arrays, strict=True):
            for first in range(0, nbytes, _DOWNLOAD_BYTES):
                if at - marked >= _DOWNLOAD_BYTES:
                    self._mark(block, len(arrivals) - 1)
                    arrivals.append([])
                    marked = at
                to = array[first : first + _DOWNLOAD_BYTES]
                self._download(block.pinned, at, buffer, start + first, to.size)
                arrivals[-1].append((to, block.bytes[at : at + to.size]))
                at += round_up(to.size, _ALIGNMENT)
        self._mark(block, len(arrivals) - 1)
        return arrivals

    def _mark(self, block: _Block, number: int) -> None:
        if number == len(block.markers):
            block.markers.append(self._marker())
        self._set(block.markers[number])

    def mailbox(self, nbytes: int) -> Mailbox:
        return _PinnedMailbox(self, nbytes)


def _unpack(block: _Block, arrivals: Sequence[_Arrival], wait: Callable[[Marker], None]) -> Copies:
    copies = Copies()
    for marker, arrival in zip(block.markers, arrivals, strict=False):
        wait(marker)
        for to, staged in arrival:
            if len(arrivals) > 1 or to.size >= THREADED_BYTES:
                copies.start_all(to, staged)
            else:
                to[:] = staged
    return copies


def _fill(block: _Block, arrivals: Sequence[_Arrival], spares: deque[_Block]) -> None:
    _unpack(block, arrivals, lambda marker: marker.wait(eagerly=False)).wait()
    spares.append(block)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


class _PinnedMailbox(Mailbox):
    def __init__(self, queue: StagedCopies, nbytes: int) -> None:
        self.nbytes, self._queue = nbytes, queue
        self._block, self._arrived = _Block(queue.pin(nbytes)), queue._marker()

    def request(self, buffer: Any, start: int) -> None:
        self._queue._download(self._block.pinned, 0, buffer, start, self.nbytes)
        self._queue._set(self._arrived)

    def take(self) -> np.ndarray:
        self._arrived.wait(eagerly=True)
        return self._block.bytes.copy()
