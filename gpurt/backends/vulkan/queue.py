"""One session's work on a Vulkan device."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpurt.backends.base import Mailbox, Replay
from gpurt.backends.gpu import forks
from gpurt.backends.gpu.device import Command, Queue
from gpurt.backends.vulkan.context import (
    AFTER_ALL_WORK,
    BEFORE_THE_HOST_READS,
    CommandPool,
    Context,
)
from gpurt.backends.vulkan.driver import Owner, call, ffi, vk
from gpurt.backends.vulkan.memory import Allocator, Block, Buffer, HostBlock
from gpurt.backends.vulkan.recording import Recording
from gpurt.errors import DeviceError
from gpurt.ir.types import round_up

_STAGING_BYTES = 8 << 20
_COPY_ALIGNMENT = 64
_POLLING_SECONDS = 2e-3
_FOREVER = 2**64 - 1
_MOST_COMMAND_BUFFERS = 512  # only a wait for all work frees them

_Step = Callable[[Any], None]  # adds its commands to a command buffer


class _Fence(Owner):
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

    def wait(self) -> None:
        # A thread that sleeps takes longer to wake than a small model takes to run.
        patience = time.perf_counter() + self._polling_seconds
        while call("vkGetFenceStatus", self.device, self._handle) == vk.VK_NOT_READY:
            if time.perf_counter() > patience:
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
        self._fence.wait()
        self._pool.reset()
        self._in_use.clear()


class _FencedMailbox(Mailbox):
    def __init__(self, queue: "VulkanQueue", context: Context, nbytes: int) -> None:
        self.nbytes, self._queue = nbytes, queue
        self._block, self._fence = HostBlock(context, nbytes), _Fence(context)

    def request(self, buffer: Buffer, start: int) -> None:
        self._queue._copy(buffer.block, buffer.start + start, self._block, 0, self.nbytes)
        self._queue._batch.signal(self._fence)

    def take(self) -> np.ndarray:
        self._fence.wait()
        return self._block.bytes.copy()


class VulkanQueue(Queue):
    """Copies wait for the next replay or read, and share its submission."""

    def __init__(self, context: Context, allocator: Allocator) -> None:
        self._context, self._allocator = context, allocator
        self._batch = _Batch(context)
        self._staging = HostBlock(context, _STAGING_BYTES)
        self._staged = 0  # bytes of the staging block that copies in flight may still use
        self._clock = Owner(context.device)
        self._timestamps = self._clock.create(
            "QueryPool", queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=2
        )
        self._timing = False
        forks.finalize(self, self._batch.finish)  # nothing may be freed while it is in use

    def write(self, buffer: Buffer, start: int, data: np.ndarray) -> None:
        for first in range(0, data.size, _STAGING_BYTES):
            chunk = data[first : first + _STAGING_BYTES]
            staged = self._stage(chunk.size)
            self._staging.bytes[staged : staged + chunk.size] = chunk
            at = buffer.start + start + first
            self._copy(self._staging, staged, buffer.block, at, chunk.size)

    def read(self, buffer: Buffer, start: int, nbytes: int) -> np.ndarray:
        data = np.empty(nbytes, np.uint8)
        for first in range(0, nbytes, _STAGING_BYTES):
            size = min(nbytes - first, _STAGING_BYTES)
            staged = self._stage(size)
            self._copy(buffer.block, buffer.start + start + first, self._staging, staged, size)
            self.finish()
            data[first : first + size] = self._staging.bytes[staged : staged + size]
        return data

    def copy(self, source: Buffer, start: int, to: Buffer, at: int, nbytes: int) -> None:
        self._copy(source.block, source.start + start, to.block, to.start + at, nbytes)

    def mailbox(self, nbytes: int) -> Mailbox:
        return _FencedMailbox(self, self._context, nbytes)

    def _stage(self, nbytes: int) -> int:
        """The start of so many bytes of the staging block that no other copy uses."""
        if self._staged + nbytes > _STAGING_BYTES:
            self.finish()
        start = self._staged
        self._staged += round_up(nbytes, _COPY_ALIGNMENT)
        return start

    def _copy(self, source: Block, start: int, to: Block, at: int, nbytes: int) -> None:
        def copy(commands: Any) -> None:
            call("vkCmdCopyBuffer", commands, source.handle, to.handle, 1, [(start, at, nbytes)])
            if isinstance(to, HostBlock):
                BEFORE_THE_HOST_READS.record(commands)

        self._batch.add(copy, source, to)

    def record(self, commands: Sequence[Command]) -> Replay:
        if not commands:
            return lambda: None
        recording = Recording(self._context, commands, self._upload)

        def replay() -> None:
            self._batch.add(recording, recording)
            if not self._timing:  # else the timestamps would include the host's time to submit
                self._batch.submit()

        return replay

    def _upload(self, data: np.ndarray) -> Buffer:
        buffer = self._allocator.allocate(data.size)
        self.write(buffer, 0, data)
        return buffer

    def finish(self) -> None:
        self._batch.finish()
        self._staged = 0

    def time(self, replay: Replay) -> float:
        adapter = self._context.adapter
        if not adapter.timestamp_bits:
            raise DeviceError(f"{adapter.name} has no clock for timing kernels")
        self._stamp(0)
        self._timing = True
        try:
            replay()
        finally:
            self._timing = False
        self._stamp(1)
        self.finish()
        ticks = ffi.new("uint64_t[2]")
        flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
        layout = (ffi.sizeof(ticks), ticks, ffi.sizeof("uint64_t"), flags)
        call("vkGetQueryPoolResults", self._context.device, self._timestamps, 0, 2, *layout)
        elapsed = (ticks[1] - ticks[0]) % (1 << adapter.timestamp_bits)
        return float(elapsed * adapter.limits.timestampPeriod) * 1e-9

    def _stamp(self, slot: int) -> None:
        timestamps, stage = self._timestamps, vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT

        def stamp(commands: Any) -> None:
            call("vkCmdResetQueryPool", commands, timestamps, slot, 1)
            call("vkCmdWriteTimestamp", commands, stage, timestamps, slot)

        self._batch.add(stamp, self._clock)
