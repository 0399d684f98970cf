"""One session's work on a CUDA device, in order with the caller's current stream."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import cupy
import numpy as np

from gpurt.backends.base import BorrowingReplay, Replay
from gpurt.backends.cuda import nvtx
from gpurt.backends.cuda.driver import call, driver
from gpurt.backends.cuda.graph import CudaGraph
from gpurt.backends.gpu.device import Command, Device, Mirror, Queue
from gpurt.backends.gpu.host_arrays import Pinned
from gpurt.backends.gpu.staging import Marker
from gpurt.backends.tracing import COPIES, COPY, DOWNLOAD, UPLOAD, Span, Trace, phase
from gpurt.errors import DeviceError
from gpurt.tensor.descriptor import ROOT_ALIGNMENT
from gpurt.tensor.tensor import RootTensor, Tensor

_PER_THREAD_STREAM = 2  # one handle, which means another stream on each thread
_COPIERS = {
    UPLOAD: driver.cuMemcpyHtoDAsync,
    DOWNLOAD: driver.cuMemcpyDtoHAsync,
    COPY: driver.cuMemcpyAsync,
}

_Copy = tuple[int, int, int]  # to, from, and so many bytes


class _PinnedMirror(Mirror):
    """Kernels write straight into host memory, so watching it costs nothing."""

    def request(self) -> None:
        pass

    def clear(self) -> None:
        self.queue.finish()
        self.seen[:] = 0


class _Event(Marker):
    def __init__(self, device: AbstractContextManager[None]) -> None:
        self._device = device
        with device:
            self.event = cupy.cuda.Event(disable_timing=True)

    def wait(self, eagerly: bool) -> None:
        with self._device:
            call(driver.cuEventSynchronize, self.event.ptr)


class CudaQueue(Queue):
    takes_device_arrays = True

    def __init__(
        self, device: AbstractContextManager[None], index: int, sm: int, is_sibling: bool = False
    ) -> None:
        self._device, self.index, self._sm = device, index, sm
        with device:
            # Stands in for a per-thread stream, which no other thread could wait for or use.
            self._own_stream = self._stream = cupy.cuda.Stream(non_blocking=True)
        self._is_labelled = False
        self.empty = cupy.empty  # makes the outputs that stay on the device
        super().__init__(device)
        if not is_sibling:  # which keeps to its own stream
            self.begin_run()

    def sibling(self) -> Queue:
        return CudaQueue(self._device, self.index, self._sm, is_sibling=True)

    def begin_run(self) -> None:
        stream = cupy.cuda.get_current_stream(self.index)
        stream = self._own_stream if stream.ptr == _PER_THREAD_STREAM else stream
        if stream.ptr != self._stream.ptr:
            with self._device:  # the last run may still be using the arena
                stream.wait_event(self._stream.record())
            self._stream = stream

    def _using_arrays_of(self, index: int) -> AbstractContextManager[None]:
        """Orders the work queued within it with the caller's stream on that device, both ways."""
        on_it = index == self.index and self._stream is not self._own_stream
        return nullcontext() if on_it else self._joined(index)

    @contextmanager
    def _joined(self, index: int) -> Iterator[None]:
        stream = cupy.cuda.get_current_stream(index)
        with cupy.cuda.Device(index):
            ready = stream.record()
        with self._device:
            self._stream.wait_event(ready)
        try:
            yield
        finally:
            with self._device:
                done = self._stream.record()
            with cupy.cuda.Device(index):
                stream.wait_event(done)

    def _pin(self, nbytes: int) -> tuple[Any, int]:
        with self._device:
            try:
                memory = cupy.cuda.PinnedMemory(nbytes)
            except cupy.cuda.runtime.CUDARuntimeError as error:
                raise DeviceError(f"CUDA failed to pin {nbytes:,} bytes: {error}") from None
        return memory, cupy.cuda.PinnedMemoryPointer(memory, 0).ptr

    def _upload(self, host: Pinned, at: int, buffer: Any, start: int, nbytes: int) -> None:
        with self._device:
            self._start_copy(UPLOAD, buffer.ptr + start, host.address + at, nbytes)

    def _download(self, host: Pinned, at: int, buffer: Any, start: int, nbytes: int) -> None:
        with self._device:
            self._start_copy(DOWNLOAD, host.address + at, buffer.ptr + start, nbytes)

    def _marker(self) -> Marker:
        return _Event(self._device)

    def _set(self, marker: _Event) -> None:
        with self._device:
            marker.event.record(self._stream)

    def copy(self, source: Any, start: int, to: Any, at: int, nbytes: int) -> None:
        self._copy([(to.ptr + at, source.ptr + start, nbytes)])

    def mirror(self, device: Device, nbytes: int) -> Mirror:
        with self._device:
            pinned = cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(nbytes), 0)
        return _PinnedMirror(self, pinned, np.frombuffer(pinned, np.uint8, nbytes))

    def write_device_arrays(self, pairs: Sequence[tuple[Tensor, Any]]) -> None:
        copies = defaultdict[int, list[_Copy]](list)  # by the device that they come from
        dense = [array if array.flags.c_contiguous else _dense(array) for _, array in pairs]
        for (tensor, _), array in zip(pairs, dense, strict=True):
            copies[array.data.device_id].append((_address(tensor), array.data.ptr, array.nbytes))
        for index, own in copies.items():
            with self._using_arrays_of(index):
                self._copy(own)

    def new_array(self, like: Tensor) -> Any:
        with self._device:
            return self.empty(like.shape, like.dtype)

    def read_device_arrays(self, tensors: Sequence[Tensor]) -> list[Any]:
        with self._device:
            arrays = [self.empty(x.shape, x.dtype) for x in tensors]
        pairs = zip(arrays, tensors, strict=True)
        with self._using_arrays_of(self.index):
            self._copy([(array.data.ptr, _address(x), array.nbytes) for array, x in pairs])
        return arrays

    def _copy(self, copies: Sequence[_Copy]) -> None:
        with self._device:
            for to, source, nbytes in copies:
                if nbytes:
                    self._start_copy(COPY, to, source, nbytes)

    @phase("copies")
    def _start_copy(self, direction: str, to: int, source: int, nbytes: int) -> None:
        if self.trace is None:
            call(_COPIERS[direction], to, source, nbytes, self._stream.ptr)
            return
        events = cupy.cuda.Event(), cupy.cuda.Event()
        self.trace.add(lambda: [Span(COPIES, direction, *map(self._nanoseconds, events))])
        events[0].record(self._stream)
        call(_COPIERS[direction], to, source, nbytes, self._stream.ptr)
        events[1].record(self._stream)

    def record(self, commands: Sequence[Command]) -> Replay:
        if not commands:
            return lambda: None
        with self._device:
            graph = CudaGraph(commands, self._sm, timed=self.trace is not None)
        return _Replay(self, graph)

    def write_maps(self, graph: CudaGraph) -> None:
        with self._device:
            self.write(graph.maps_buffer, 0, graph.maps.encoded())

    @phase("launch")
    def launch(self, graph: CudaGraph, addresses: Mapping[RootTensor, int]) -> None:
        with self._using_arrays_of(self.index) if addresses else nullcontext(), self._device:
            if self._is_labelled and not addresses:
                graph.launch_each(self._stream.ptr)
                return
            graph.relocate(addresses)
            call(driver.cuGraphLaunch, graph.executable, self._stream.ptr)

    def _wait(self) -> None:
        with self._device:
            call(driver.cuStreamSynchronize, self._stream.ptr)

    def time(self, replay: Replay) -> float:
        with self._device:
            start, end = cupy.cuda.Event(), cupy.cuda.Event()
            start.record(self._stream)
            replay()
            end.record(self._stream)
            self.finish()
            return float(cupy.cuda.get_elapsed_time(start, end)) * 1e-3

    @contextmanager
    def tracing(self) -> Iterator[Trace]:
        with self._device:
            self._origin = cupy.cuda.Event()
            self._origin.record(self._stream)
        with super().tracing() as trace:
            yield trace

    def _nanoseconds(self, event: Any) -> int:
        with self._device:
            return round(1e6 * float(cupy.cuda.get_elapsed_time(self._origin, event)))

    @contextmanager
    def labelled(self, name: str) -> Iterator[None]:
        was_labelled, self._is_labelled = self._is_labelled, True
        try:
            with nvtx.in_range(name):
                yield
        finally:
            self._is_labelled = was_labelled


def _address(tensor: Tensor) -> int:
    return int(tensor.root.buffer.ptr + tensor.byte_offset)


def _dense(array: Any) -> Any:
    with array.device:
        return cupy.ascontiguousarray(array)


class _Replay(BorrowingReplay):
    def __init__(self, queue: CudaQueue, graph: CudaGraph) -> None:
        self._queue, self._graph = queue, graph
        self._timers = functools.partial(graph.spans, queue._nanoseconds) if graph.timers else None
        self._last_offered: dict[RootTensor, int] = {}
        self._mapped: object = None  # the sizes that the device's TMA descriptors hold

    def borrowable(self, inputs: Mapping[RootTensor, Any]) -> dict[RootTensor, Any]:
        offered = {root: x.data.ptr for root, x in inputs.items() if self._is_like_a_root(x)}
        # A caller who reuses a buffer costs one update of the graph, however small the buffer is.
        last, self._last_offered = self._last_offered, offered
        return {
            root: inputs[root]
            for root, address in offered.items()
            if root.nbytes >= self.LARGE_BYTES or last.get(root) == address
        }

    def _is_like_a_root(self, array: Any) -> bool:
        return (
            isinstance(array, cupy.ndarray)
            and array.flags.c_contiguous
            and array.data.ptr % ROOT_ALIGNMENT == 0
            and array.data.device_id == self._queue.index
        )

    def new_array(self, like: Tensor) -> Any:
        return self._queue.new_array(like)

    def __call__(self, borrowed: Mapping[RootTensor, Any] | None = None) -> None:
        maps = self._graph.maps
        if maps.size_class and self._mapped is not maps.size_class.values:
            self._mapped = None  # in case of an interrupt
            self._queue.write_maps(self._graph)
            self._mapped = maps.size_class.values
        if self._timers and self._queue.trace:
            self._queue.trace.add(self._timers)
        self._queue.launch(self._graph, {root: x.data.ptr for root, x in (borrowed or {}).items()})
