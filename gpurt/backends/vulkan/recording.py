"""A command buffer that is recorded once and replayed."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gpurt.backends.gpu.codegen.dialect import BufferParameter
from gpurt.backends.gpu.device import Command
from gpurt.backends.gpu.native import NativeLaunch
from gpurt.backends.tracing import Span, stream_track
from gpurt.backends.vulkan.context import AFTER_ALL_WORK, BETWEEN_KERNELS, CommandPool, Context
from gpurt.backends.vulkan.dialect import packed_numbers
from gpurt.backends.vulkan.driver import NULL, call, ffi, query, vk
from gpurt.backends.vulkan.memory import Buffer
from gpurt.backends.vulkan.native import Arguments, NativePipeline
from gpurt.backends.vulkan.pipeline import binding_type
from gpurt.backends.vulkan.timestamps import Timestamps
from gpurt.backends.vulkan.waves import Access, waves
from gpurt.ir.types import round_up

_COMPUTE = vk.VK_PIPELINE_BIND_POINT_COMPUTE
_WIDEST_ACCESS = 16  # bytes


class Recording(CommandPool):
    def __init__(
        self,
        context: Context,
        commands: Sequence[Command],
        upload: Callable[[np.ndarray], Buffer],
        timed: bool = False,
    ) -> None:
        super().__init__(context, vk.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT)
        self._workgroups_per_row = context.adapter.limits.maxComputeWorkGroupCount[0]
        arguments = list(map(_arguments, commands))
        numbers = [x.uniform for x in arguments]
        table = upload(np.frombuffer(b"".join(numbers), np.uint8))
        edges = itertools.pairwise(itertools.accumulate(map(len, numbers), initial=table.start))
        bindings = [
            [Access(table.block, start, end, False), *x.buffers]
            for x, (start, end) in zip(arguments, edges, strict=True)
        ]
        self._keep_alive = (bindings, [command.kernel for command in commands])
        sizes = [
            vk.VkDescriptorPoolSize(binding_type(0), len(commands)),
            vk.VkDescriptorPoolSize(binding_type(1), sum(map(len, bindings))),
        ]
        self._descriptors = self.create("DescriptorPool", maxSets=len(commands), pPoolSizes=sizes)

        self._waves, self._tasks = waves(bindings), [command.task for command in commands]
        # Of its start, and of each command's end.
        self.timers = timers = Timestamps(context, 1 + len(commands)) if timed else None
        self.handle = self.begin()
        for number, wave in enumerate(self._waves):
            (BETWEEN_KERNELS if number else AFTER_ALL_WORK).record(self.handle)
            if timers and not number:
                timers.write(self.handle, 0)
            for position in wave:
                with context.labelled(self.handle, self._tasks[position].label):
                    self._bind(commands[position].kernel, bindings[position])
                    self._dispatch(commands[position], arguments[position].pushed)
                if timers:
                    timers.write(self.handle, 1 + position)
        call("vkEndCommandBuffer", self.handle)

    def spans(self) -> Iterator[Span]:
        """Of a timed recording's last run. The commands of a wave start together."""
        assert self.timers is not None
        start, *ends = self.timers.nanoseconds()
        for wave in self._waves:
            for lane, i in enumerate(wave):
                yield Span(stream_track(lane), self._tasks[i], start, max(start, ends[i]))
            start = max(start, *(ends[i] for i in wave))

    def _bind(self, pipeline: Any, bindings: Sequence[Any]) -> None:
        info = vk.VkDescriptorSetAllocateInfo(
            descriptorPool=self._descriptors, pSetLayouts=[pipeline.set_layout]
        )
        descriptors = query("vkAllocateDescriptorSets", self.device, info)
        ranges = ffi.new(
            "VkDescriptorBufferInfo[]",
            [(block.handle, start, end - start) for block, start, end, _ in bindings],
        )
        writes = [
            {
                "sType": vk.VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                "dstSet": descriptors,
                "dstBinding": binding,
                "descriptorCount": 1,
                "descriptorType": binding_type(binding),
                "pBufferInfo": ranges + binding,
            }
            for binding in range(len(bindings))
        ]
        call("vkUpdateDescriptorSets", self.device, len(writes), writes, 0, NULL)
        call("vkCmdBindPipeline", self.handle, _COMPUTE, pipeline.handle)
        sets = (0, 1, [descriptors], 0, NULL)
        call("vkCmdBindDescriptorSets", self.handle, _COMPUTE, pipeline.layout, *sets)

    def _dispatch(self, command: Command, pushed: bytes) -> None:
        """A grid that is too long is folded into rows, and the kernel's GROUP_ID unfolds it."""
        if pushed:
            block = (vk.VK_SHADER_STAGE_COMPUTE_BIT, 0, len(pushed), ffi.from_buffer(pushed))
            call("vkCmdPushConstants", self.handle, command.kernel.layout, *block)
        if command.source.native:
            call("vkCmdDispatch", self.handle, *command.extents[0])
            return
        rows, rest = divmod(command.grid, self._workgroups_per_row)
        if rows:
            call("vkCmdDispatch", self.handle, self._workgroups_per_row, rows, 1)
            BETWEEN_KERNELS.record(self.handle)  # both parts bind the same outputs
        if rest:
            call("vkCmdDispatchBase", self.handle, 0, rows, 0, rest, 1, 1)


def _arguments(command: Command) -> Arguments:
    if isinstance(command.launch, NativeLaunch):
        pipeline: NativePipeline = command.kernel
        return pipeline.arguments(command.launch)
    source = command.source
    return Arguments(list(map(_access, source.buffers)), packed_numbers(source), b"")


def _access(parameter: BufferParameter) -> Access:
    """The tensor's whole root: a binding needs an alignment that only roots have."""
    root = parameter.tensor.root
    start = root.buffer.start + root.start
    end = start + round_up(max(root.nbytes, 1), _WIDEST_ACCESS)
    return Access(root.buffer.block, start, end, parameter.writable)
