"""Device-local buffers, and host memory that the device can reach."""

import threading
import weakref
from typing import NamedTuple

from gpurt.backends.vulkan.context import Context
from gpurt.backends.vulkan.driver import NULL, Owner, call, ffi, query, vk
from gpurt.errors import DeviceError
from gpurt.ir.types import round_up
from gpurt.tensor.descriptor import ROOT_ALIGNMENT

_SHARED_BLOCK_BYTES = 16 << 20
_USAGE = (
    vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
    | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
)
_MAPPABLE = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT


class Block(Owner):
    """One allocation, bound to one VkBuffer."""

    wanted: tuple[int, ...] = (vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0)  # the best first

    def __init__(self, context: Context, nbytes: int) -> None:
        super().__init__(context.device)
        self.handle = self.create("Buffer", size=nbytes, usage=_USAGE)
        needs = query("vkGetBufferMemoryRequirements", self.device, self.handle)
        memory = context.adapter.memory
        kind = next(
            index
            for flags in self.wanted
            for index in range(memory.memoryTypeCount)
            if needs.memoryTypeBits >> index & 1
            and memory.memoryTypes[index].propertyFlags & flags == flags
        )
        info = vk.VkMemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=kind)
        try:
            self.memory = query("vkAllocateMemory", self.device, info, NULL)
        except DeviceError as error:
            raise DeviceError(
                f"Vulkan failed to allocate {nbytes:,} of the device's "
                f"{context.adapter.memory_bytes:,} bytes: {error}"
            ) from None
        self.adopt(self.memory, "vkFreeMemory")
        call("vkBindBufferMemory", self.device, self.handle, self.memory, 0)


class HostBlock(Block):
    """It is mapped at `address` for as long as it lives."""

    wanted: tuple[int, ...] = (_MAPPABLE | vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT, _MAPPABLE)

    def __init__(self, context: Context, nbytes: int) -> None:
        super().__init__(context, nbytes)
        mapped = query("vkMapMemory", self.device, self.memory, 0, nbytes, 0)
        self.address = int(ffi.cast("uintptr_t", mapped))


class Buffer(NamedTuple):
    block: Block
    start: int
    nbytes: int


class Allocator:
    """Small buffers share blocks, because a driver may allow only 4096 allocations.

    A block is freed with the last of its buffers.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._newest: weakref.ref[Block] | None = None
        self._taken = 0  # bytes of the newest shared block
        self._lock = threading.Lock()

    def allocate(self, nbytes: int) -> Buffer:
        adapter = self._context.adapter
        if nbytes > adapter.max_buffer_bytes:
            raise DeviceError(
                f"a tensor needs {nbytes:,} bytes, and {adapter.name} allows "
                f"{adapter.max_buffer_bytes:,} in one buffer; use another backend"
            )
        room = round_up(nbytes, ROOT_ALIGNMENT)
        if room > _SHARED_BLOCK_BYTES // 4:
            return Buffer(Block(self._context, room), 0, nbytes)
        with self._lock:
            block = self._newest() if self._newest else None
            if block is None or self._taken + room > _SHARED_BLOCK_BYTES:
                block = Block(self._context, _SHARED_BLOCK_BYTES)
                self._newest, self._taken = weakref.ref(block), 0
            self._taken += room
            return Buffer(block, self._taken - room, nbytes)
