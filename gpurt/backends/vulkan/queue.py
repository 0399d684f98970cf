"""One session's work on a Vulkan device."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpurt.backends.base import Replay
from gpurt.backends.gpu import forks
from gpurt.backends.gpu.device import Command, Queue
from gpurt.backends.gpu.host_arrays import Pinned
from gpurt.backends.gpu.staging import Marker
from gpurt.backends.tracing import COPIES, COPY, DOWNLOAD, UPLOAD, Span, Trace, phase
from gpurt.backends.vulkan.context import (
    AFTER_ALL_WORK,
    BEFORE_THE_HOST_READS,
    CommandPool,
    Context,
)
from gpurt.backends.vulkan.driver import Owner, call, vk
from gpurt.backends.vulkan.memory import Allocator, Block, Buffer, HostBlock
from gpurt.backends.vulkan.recording import Recording
from gpurt.backends.vulkan.timestamps import Timestamps

_POLLING_SECONDS = 2e-3
_FOREVER = 2**64 - 1
_MOST_COMMAND_BUFFERS = 512  # only a wait for all work frees them

_Step = Callable[[Any], None]  # adds its commands to a command buffer


class _Fence(Owner, Marker):
    def __init__(self, context: Context) -> None:
        super().__init__(context.device)
        self._context, self._handle = context, self.create("Fence")
        self._polling_seconds = _POLLING_SECONDS if context.adapter.is_gpu else 0.0
        self._is_taken = False

    def signal_after(self, submit: Callable[[Any], None]) -> None:
        if self._is_taken:  # and never waited for, so its signal must not pass for the new one
            self._context.wait_idle()
            call("vkResetFences", self.device, 1, [self._handle])
        self._is_taken = True
        submit(self._handle)

    def wait(self, eagerly: bool) -> None:
        # A thread that sleeps takes longer to wake than a small model takes to run.
        patience = time.perf_counter() + eagerly * self._polling_seconds
        while call("vkGetFenceStatus", self.device, self._handle) == vk.VK_NOT_READY:
            if time.perf_counter() >= patience:
                call("vkWaitForFences", self.device, 1, [self._handle], True, _FOREVER)
        call("vkResetFences", self.device, 1, [self._handle])
        self._is_taken = False


class _Batch:
    """Work on its way to the device, and all that it uses until the device has finished.

    Ctrl-C can strike between any two calls. So work is forgotten only once it is submitted: it
    may be done twice, which is harmless, but the upload of a constant is never lost.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._pool = CommandPool(context, vk.VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT)
        self._fence = _Fence(context)
        self._waiting: list[Recording | _Step] = []
        self._in_use: set[Owner] = set()

    def add(self, work: Recording | _Step, *using: Owner) -> None:
        """It starts when all earlier work is complete."""
        self._in_use.update(using)
        self._waiting.append(work)

    def submit(self, *fence: Any) -> None:
        buffers, steps = [], []
        for work in (*self._waiting, None):
            if callable(work):
                steps.append(work)
                continue
            buffers += [self._encoded(steps)] if steps else []
            buffers += [work.handle] if work else []
            steps = []
        self._context.submit(buffers, *fence)
        self._waiting = []

    def _encoded(self, steps: Sequence[_Step]) -> Any:
        commands = self._pool.begin()
        for step in steps:
            AFTER_ALL_WORK.record(commands)
            step(commands)
        call("vkEndCommandBuffer", commands)
        return commands

    def signal(self, fence: _Fence) -> None:
        """Submits the work so far, and waits for none of it unless very much is outstanding."""
        if self._pool.in_use > _MOST_COMMAND_BUFFERS:
            self.finish()
        self._in_use.add(fence)
        fence.signal_after(self.submit)

    def finish(self) -> None:
        if not self._in_use:
            return
        self._fence.signal_after(self.submit)
        self._fence.wait(eagerly=True)
        self._pool.reset()
        self._in_use.clear()


class VulkanQueue(Queue):
    """Copies wait for the next replay or read, and share its submission."""

    def __init__(self, context: Context, allocator: Allocator) -> None:
        self._context, self._allocator = context, allocator
        self._batch = _Batch(context)
        self._spare_clocks: list[Timestamps] = []  # for the copies of a trace
        self._timing = False
        super().__init__(context)
        forks.finalize(self, self._batch.finish)  # nothing may be freed while it is in use

    def sibling(self) -> Queue:
        """It shares the device's one queue, so only the host's part of its copies overlaps."""
        return VulkanQueue(self._context, self._allocator)

    def _pin(self, nbytes: int) -> tuple[Any, int]:
        block = HostBlock(self._context, nbytes)
        return block, block.address

    def _upload(self, host: Pinned, at: int, buffer: Buffer, start: int, nbytes: int) -> None:
        self._copy(UPLOAD, host.owner, at, buffer.block, buffer.start + start, nbytes)

    def _download(self, host: Pinned, at: int, buffer: Buffer, start: int, nbytes: int) -> None:
        self._copy(DOWNLOAD, buffer.block, buffer.start + start, host.owner, at, nbytes)

    def copy(self, source: Buffer, start: int, to: Buffer, at: int, nbytes: int) -> None:
        self._copy(COPY, source.block, source.start + start, to.block, to.start + at, nbytes)

    def _marker(self) -> Marker:
        return _Fence(self._context)

    def _set(self, marker: _Fence) -> None:
        self._batch.signal(marker)

    def flush(self) -> None:
        self._batch.submit()

    @phase("copies")
    def _copy(
        self, direction: str, source: Block, start: int, to: Block, at: int, nbytes: int
    ) -> None:
        def copy(commands: Any) -> None:
            call("vkCmdCopyBuffer", commands, source.handle, to.handle, 1, [(start, at, nbytes)])
            if direction == DOWNLOAD:
                BEFORE_THE_HOST_READS.record(commands)

        if self.trace is None:
            self._batch.add(copy, source, to)
        else:
            self._add_timed(self.trace, direction, copy, source, to)

    def _add_timed(self, trace: Trace, direction: str, copy: _Step, *using: Owner) -> None:
        spares = self._spare_clocks
        clock = spares.pop() if spares else Timestamps(self._context, 2)

        def spans() -> list[Span]:
            spares.append(clock)
            return [Span(COPIES, direction, *clock.nanoseconds())]

        def timed(commands: Any) -> None:
            clock.write(commands, 0)
            copy(commands)
            clock.write(commands, 1)
            trace.add(spans)

        self._batch.add(timed, clock, *using)

    def record(self, commands: Sequence[Command]) -> Replay:
        if not commands:
            return lambda: None
        recording = Recording(self._context, commands, self._uploaded, timed=self.trace is not None)
        return lambda: self._launch(recording)

    @phase("launch")
    def _launch(self, recording: Recording) -> None:
        if self.trace and recording.timers:
            self.trace.add(recording.spans)
        self._batch.add(recording, recording)
        if not self._timing:  # else the timestamps would include the host's time to submit
            self._batch.submit()

    def _uploaded(self, data: np.ndarray) -> Buffer:
        buffer = self._allocator.allocate(data.size)
        self.write(buffer, 0, data)
        return buffer

    def _wait(self) -> None:
        self._batch.finish()

    def time(self, replay: Replay) -> float:
        clock = self._clock
        self._batch.add(lambda commands: clock.write(commands, 0), clock)
        self._timing = True
        try:
            replay()
        finally:
            self._timing = False
        self._batch.add(lambda commands: clock.write(commands, 1), clock)
        self.finish()
        start, end = clock.nanoseconds()
        return (end - start) * 1e-9

    @functools.cached_property
    def _clock(self) -> Timestamps:
        return Timestamps(self._context, 2)
