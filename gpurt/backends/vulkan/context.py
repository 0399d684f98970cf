"""An opened device: its one queue, and what all sessions share."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from gpurt.backends.gpu.device import CooperativeMatrix
from gpurt.backends.vulkan.adapter import Adapter
from gpurt.backends.vulkan.driver import NULL, Owner, call, extension_function, ffi, query, vk

_WORK = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | vk.VK_PIPELINE_STAGE_TRANSFER_BIT
_WRITES = vk.VK_ACCESS_SHADER_WRITE_BIT | vk.VK_ACCESS_TRANSFER_WRITE_BIT
_READS = (
    vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_UNIFORM_READ_BIT | vk.VK_ACCESS_TRANSFER_READ_BIT
)


class Barrier:
    def __init__(self, earlier: int, writes: int, later: int, accesses: int) -> None:
        memory = vk.VkMemoryBarrier(srcAccessMask=writes, dstAccessMask=accesses)
        self._arguments = (earlier, later, 0, 1, memory, 0, NULL, 0, NULL)

    def record(self, commands: Any) -> None:
        call("vkCmdPipelineBarrier", commands, *self._arguments)


AFTER_ALL_WORK = Barrier(_WORK, _WRITES, _WORK, _READS | _WRITES)
BETWEEN_KERNELS = Barrier(
    vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
    vk.VK_ACCESS_SHADER_WRITE_BIT,
    vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
    vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_SHADER_WRITE_BIT,
)
BEFORE_THE_HOST_READS = Barrier(
    vk.VK_PIPELINE_STAGE_TRANSFER_BIT,
    vk.VK_ACCESS_TRANSFER_WRITE_BIT,
    vk.VK_PIPELINE_STAGE_HOST_BIT,
    vk.VK_ACCESS_HOST_READ_BIT,
)


class Context:
    def __init__(self, adapter: Adapter, matrices: CooperativeMatrix | None) -> None:
        self.adapter = adapter
        self.device = adapter.open(matrices)
        self._queue = query("vkGetDeviceQueue", self.device, adapter.family, 0)
        self._lock = threading.RLock()  # a collected queue submits from any line of any thread
        self._begin_label, self._end_label = (
            self.function(f"vkCmd{edge}DebugUtilsLabelEXT") for edge in ("Begin", "End")
        )

    def function(self, name: str) -> Any:
        return extension_function(self.adapter.instance, name)

    @contextmanager
    def labelled(self, commands: Any, name: str) -> Iterator[None]:
        """For tools such as RenderDoc and Nsight."""
        if not (name and self.adapter.has_labels):
            yield
            return
        characters = ffi.new("char[]", name.encode(errors="backslashreplace"))
        kind = vk.VK_STRUCTURE_TYPE_DEBUG_UTILS_LABEL_EXT
        label = ffi.new("VkDebugUtilsLabelEXT*", {"sType": kind, "pLabelName": characters})
        self._begin_label(commands, label)
        yield
        self._end_label(commands)

    def submit(self, command_buffers: Sequence[Any], fence: Any = NULL) -> None:
        handles = ffi.new("VkCommandBuffer[]", command_buffers)
        submission = {
            "sType": vk.VK_STRUCTURE_TYPE_SUBMIT_INFO,
            "commandBufferCount": len(handles),
            "pCommandBuffers": handles,
        }
        with self._lock:
            call("vkQueueSubmit", self._queue, 1, [submission], fence)

    def wait_idle(self) -> None:
        with self._lock:
            call("vkQueueWaitIdle", self._queue)


class CommandPool(Owner):
    """Hands out command buffers, and takes them all back at once."""

    def __init__(self, context: Context, usage: int) -> None:
        super().__init__(context.device)
        self._pool = self.create("CommandPool", queueFamilyIndex=context.adapter.family)
        self._usage = vk.VkCommandBufferBeginInfo(flags=usage)
        self._buffers: list[Any] = []
        self.in_use = 0

    def begin(self) -> Any:
        if self.in_use == len(self._buffers):
            info = vk.VkCommandBufferAllocateInfo(commandPool=self._pool, commandBufferCount=1)
            self._buffers.append(query("vkAllocateCommandBuffers", self.device, info))
        commands = self._buffers[self.in_use]
        self.in_use += 1
        call("vkBeginCommandBuffer", commands, self._usage)
        return commands

    def reset(self) -> None:
        call("vkResetCommandPool", self.device, self._pool, 0)
        self.in_use = 0
