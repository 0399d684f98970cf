"""One session's work on a Vulkan device."""

import time
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpurt.backends.base import Replay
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


class _Batch:
    """Command buffers on their way to the device, and all that they use until it has finished."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._pool = CommandPool(context, vk.VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT)
        self._fence = self._pool.create("Fence")
        self._polling_seconds = _POLLING_SECONDS if context.adapter.is_gpu else 0.0
        self._open: Any = None
        self._closed: list[Any] = []
        self._in_use: set[Owner] = set()

    def commands(self, *using: Owner) -> Any:
        """A command buffer to add to, at a point where all earlier work is complete."""
        self._in_use.update(using)
        if self._open is None:
            self._open = self._pool.begin()
        AFTER_ALL_WORK.record(self._open)
        return self._open

    def add(self, recording: Recording) -> None:
        self._in_use.add(recording)
        self._close()
        self._closed.append(recording.handle)

    def _close(self) -> None:
        if self._open is not None:
            call("vkEndCommandBuffer", self._open)
            self._closed.append(self._open)
            self._open = None

    def submit(self, *fence: Any) -> None:
        self._close()
        closed, self._closed = self._closed, []
        self._context.submit(closed, *fence)

    def finish(self) -> None:
        if not self._in_use:
            return
        device = self._context.device
        self.submit(self._fence)
        # A thread that sleeps takes longer to wake than a small model takes to run.
        patience = time.perf_counter() + self._polling_seconds
        while call("vkGetFenceStatus", device, self._fence) == vk.VK_NOT_READY:
            if time.perf_counter() > patience:
                call("vkWaitForFences", device, 1, [self._fence], True, _FOREVER)
        call("vkResetFences", device, 1, [self._fence])
        self._pool.reset()
        self._in_use.clear()


class VulkanQueue(Queue):
    """Copies wait for the next replay or read, and share its submission."""

    def __init__(self, context: Context, allocator: Allocator) -> None:
        self._context, self._allocator = context, allocator
        self._batch = _Batch(context)
        self._staging = HostBlock(context, _STAGING_BYTES)
        self._staged = 0  # bytes of the staging block that copies in flight may still read
        self._clock = Owner(context.device)
        self._timestamps = self._clock.create(
            "QueryPool", queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=2
        )
        self._timing = False
        weakref.finalize(self, self._batch.finish)  # nothing may be freed while it is in use

    def write(self, buffer: Buffer, start: int, data: np.ndarray) -> None:
        for first in range(0, data.size, _STAGING_BYTES):
            chunk = data[first : first + _STAGING_BYTES]
            if self._staged + chunk.size > _STAGING_BYTES:
                self.finish()
            self._staging.bytes[self._staged : self._staged + chunk.size] = chunk
            at = buffer.start + start + first
            self._copy(self._staging, self._staged, buffer.block, at, chunk.size)
            self._staged += round_up(chunk.size, _COPY_ALIGNMENT)

    def read(self, buffer: Buffer, start: int, nbytes: int) -> np.ndarray:
        data = np.empty(nbytes, np.uint8)
        for first in range(0, nbytes, _STAGING_BYTES):
            size = min(nbytes - first, _STAGING_BYTES)
            at = buffer.start + start + first
            BEFORE_THE_HOST_READS.record(self._copy(buffer.block, at, self._staging, 0, size))
            self.finish()
            data[first : first + size] = self._staging.bytes[:size]
        return data

    def _copy(self, source: Block, start: int, to: Block, at: int, nbytes: int) -> Any:
        commands = self._batch.commands(source, to)
        call("vkCmdCopyBuffer", commands, source.handle, to.handle, 1, [(start, at, nbytes)])
        return commands

    def record(self, commands: Sequence[Command]) -> Replay:
        if not commands:
            return lambda: None
        recording = Recording(self._context, commands, self._upload)

        def replay() -> None:
            self._batch.add(recording)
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
        commands, stage = self._batch.commands(self._clock), vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT
        call("vkCmdResetQueryPool", commands, self._timestamps, slot, 1)
        call("vkCmdWriteTimestamp", commands, stage, self._timestamps, slot)
