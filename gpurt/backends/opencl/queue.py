"""One session's work on an OpenCL device."""

import ctypes
import functools
import itertools
import struct
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyopencl as cl

from gpurt.backends.base import Replay
from gpurt.backends.gpu import forks
from gpurt.backends.gpu.codegen.dialect import Source
from gpurt.backends.gpu.device import Command, Device, Mirror, Queue
from gpurt.backends.gpu.host_arrays import Pinned
from gpurt.backends.gpu.staging import Marker
from gpurt.backends.opencl.command_buffers import CommandBuffer, Range, extension_of, recorded
from gpurt.backends.opencl.driver import failure, handle, library, reported
from gpurt.backends.tracing import COPIES, COPY, DOWNLOAD, UPLOAD, Span, Trace, phase, stream_track

_COPIERS = {UPLOAD: library.clEnqueueWriteBuffer, DOWNLOAD: library.clEnqueueReadBuffer}


class _QueuedMirror(Mirror):
    """Its copy waits in the queue, and ends with the next read."""

    queue: "OpenClQueue"
    _copy: cl.Event | None = None

    def request(self) -> None:
        self._copy = self.queue.start_read(self.buffer, self.seen)

    def contents(self) -> np.ndarray:
        if self._copy is not None:
            self._copy.wait()
            self._copy = None
        return self.seen


class _Event(Marker):
    event: cl.Event

    def wait(self, eagerly: bool) -> None:
        with reported("run a kernel or return its result"):
            self.event.wait()


class _BoundKernel:
    """A kernel object of the command's own, so that its arguments are set only once."""

    def __init__(self, command: Command) -> None:
        source, launch, self.task = command.source, command.launch, command.task
        self._keep_alive = [buffer.tensor.root.buffer for buffer in source.buffers]
        if source.native:
            self.kernel, self._sub_buffers = command.kernel.bound(launch)
        else:
            self.kernel = _with_arguments(command.kernel, source)
        grid, size = command.extents
        totals = [count * each for count, each in zip(grid, size, strict=True)]
        axes = 3 if totals[2] > 1 else 2 if totals[1] > 1 else 1
        threads, workgroup = ((ctypes.c_size_t * 3)(*x) for x in (totals, size))
        self.range = Range(handle(self.kernel), axes, None, threads, workgroup)


class _Recording:
    def __init__(self, queue: cl.CommandQueue, commands: Sequence[Command]) -> None:
        self.queue, self.kernels = queue, [_BoundKernel(command) for command in commands]
        self._calls = [(handle(queue), *x.range, 0, None, None) for x in self.kernels]
        self._replays = 0

    @functools.cached_property
    def _commands(self) -> CommandBuffer | None:
        extension = extension_of(self.queue.context) if len(self.kernels) > 1 else None
        ranges = [kernel.range for kernel in self.kernels]
        return extension and recorded(extension, self.queue, ranges, self.kernels)

    def replay(self) -> None:
        self._replays += 1  # one that runs only once is not worth a command buffer
        if self._replays > 1 and self._commands and self._commands.enqueue():
            return
        statuses = itertools.starmap(library.clEnqueueNDRangeKernel, self._calls)
        if status := next(filter(None, statuses), 0):  # a loop with no Python in it
            raise failure("launch a kernel", status)


def _with_arguments(program: cl.Program, source: Source) -> cl.Kernel:
    arguments: list[object] = []
    for buffer in source.buffers:
        arguments += [buffer.tensor.root.buffer, struct.pack("Q", buffer.tensor.byte_offset)]
    arguments += [struct.pack(scalar.type[0], scalar.value) for scalar in source.scalars]
    with reported(f"bind the kernel {source.entry}"):
        kernel = cl.Kernel(program, f"{source.entry}_kernel")
        for position, argument in enumerate(arguments):
            kernel.set_arg(position, argument)
    return kernel


def _timed(trace: Trace, track: str, works: Sequence[object]) -> list[cl.Event]:
    """A list for the events of these works, which the trace reads."""
    events: list[cl.Event] = []
    pairs = zip(works, events, strict=True)
    trace.add(lambda: (Span(track, x, e.profile.start, e.profile.end) for x, e in pairs))
    return events


class OpenClQueue(Queue):
    def __init__(self, context: cl.Context) -> None:
        self._context = context
        self._events: list[cl.Event] | None = None  # collected only while timing
        with reported("make a queue"):
            self._queue = self._plain_queue = cl.CommandQueue(context)
        super().__init__(context)
        forks.finalize(self, self._queue.finish)  # before the staging memory goes

    def sibling(self) -> Queue:
        return OpenClQueue(self._context)

    def _pin(self, nbytes: int) -> tuple[Any, int]:
        both_ways = cl.map_flags.READ | cl.map_flags.WRITE
        with reported(f"pin {nbytes:,} bytes"):
            buffer = cl.Buffer(self._context, cl.mem_flags.ALLOC_HOST_PTR, nbytes)
            mapped, _ = cl.enqueue_map_buffer(self._queue, buffer, both_ways, 0, nbytes, np.uint8)
        return mapped, mapped.ctypes.data

    def _upload(self, host: Pinned, at: int, buffer: Any, start: int, nbytes: int) -> None:
        self._start_copy(UPLOAD, host.address + at, buffer, start, nbytes)

    def _download(self, host: Pinned, at: int, buffer: Any, start: int, nbytes: int) -> None:
        self._start_copy(DOWNLOAD, host.address + at, buffer, start, nbytes)

    @phase("copies")
    def _start_copy(self, direction: str, host: int, buffer: Any, start: int, nbytes: int) -> None:
        event = self.trace and ctypes.pointer(ctypes.c_void_p())
        timed = _timed(self.trace, COPIES, [direction]) if self.trace else []
        status = _COPIERS[direction](
            handle(self._queue),
            handle(buffer),
            False,
            *map(ctypes.c_size_t, (start, nbytes)),
            ctypes.c_void_p(host),
            *(0, None, event),
        )
        if status:
            raise failure(f"copy {nbytes:,} bytes from {direction}", status)
        if event:
            timed.append(cl.Event.from_int_ptr(event[0], retain=False))

    def _marker(self) -> Marker:
        return _Event()

    def _set(self, marker: _Event) -> None:
        with reported("run a kernel or return its result"):
            marker.event = cl.enqueue_marker(self._queue)
        self.flush()

    @phase("copies")
    def copy(self, source: cl.Buffer, start: int, to: cl.Buffer, at: int, nbytes: int) -> None:
        timed = _timed(self.trace, COPIES, [COPY]) if self.trace else []
        places = {"byte_count": nbytes, "src_offset": start, "dst_offset": at}
        with reported("copy a tensor"):
            timed.append(cl.enqueue_copy(self._queue, to, source, **places))

    def start_read(self, buffer: cl.Buffer, data: np.ndarray) -> cl.Event:
        with reported("run a kernel or return its result"):
            return cl.enqueue_copy(self._queue, data, buffer, is_blocking=False)

    def flush(self) -> None:
        with reported("launch a kernel"):
            self._queue.flush()

    def mirror(self, device: Device, nbytes: int) -> Mirror:
        return _QueuedMirror(self, device.allocate(nbytes), np.zeros(nbytes, np.uint8))

    def record(self, commands: Sequence[Command]) -> Replay:
        recording = _Recording(self._plain_queue, commands)
        return (lambda: self._launch(recording)) if commands else lambda: None

    @phase("launch")
    def _launch(self, recording: _Recording) -> None:
        if self._queue is recording.queue:
            recording.replay()
        else:
            self._launch_timed(recording.kernels)

    def _launch_timed(self, kernels: Sequence[_BoundKernel]) -> None:
        enqueue, queue, events = library.clEnqueueNDRangeKernel, handle(self._queue), self._events
        timed: Container[_BoundKernel] = () if events is None else (kernels[0], kernels[-1])
        if self.trace:
            events = _timed(self.trace, stream_track(0), [kernel.task for kernel in kernels])
            timed = set(kernels)
        for kernel in kernels:
            event = ctypes.pointer(ctypes.c_void_p()) if kernel in timed else None
            if status := enqueue(queue, *kernel.range, 0, None, event):
                raise failure("launch a kernel", status)
            if events is not None and event is not None:
                events.append(cl.Event.from_int_ptr(event[0], retain=False))

    def _wait(self) -> None:
        if status := library.clFinish(handle(self._queue)):
            raise failure("run a kernel or return its result", status)

    @functools.cached_property
    def _timing_queue(self) -> cl.CommandQueue:
        """A queue of its own, because profiling doubles the cost of a launch."""
        return cl.CommandQueue(
            self._context, properties=cl.command_queue_properties.PROFILING_ENABLE
        )

    @contextmanager
    def _on_timing_queue(self) -> Iterator[None]:
        self.finish()
        plain, self._queue = self._queue, self._timing_queue
        try:
            yield
            self.finish()
        finally:
            self._queue, self._events = plain, None

    @contextmanager
    def tracing(self) -> Iterator[Trace]:
        with self._on_timing_queue(), super().tracing() as trace:
            yield trace

    def time(self, replay: Replay) -> float:
        return self.time_after(lambda: None, replay)

    def time_after(self, lead_in: Replay, replay: Replay) -> float:
        events: list[cl.Event] = []
        with self._on_timing_queue():
            lead_in()
            self.flush()
            self._events = events
            replay()
        return float(events[-1].profile.end - events[0].profile.start) * 1e-9 if events else 0.0
