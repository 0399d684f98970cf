"""A user's GLSL compute shader: its pipeline, and the arguments that a launch gives it."""

import math
from typing import NamedTuple

from gpurt.backends.gpu.native import NativeLaunch, require_within
from gpurt.backends.vulkan.context import Context
from gpurt.backends.vulkan.pipeline import Pipeline
from gpurt.backends.vulkan.spirv import Shader
from gpurt.backends.vulkan.waves import Access
from gpurt.errors import InputError
from gpurt.ir.types import round_up
from gpurt.tensor.descriptor import ROOT_ALIGNMENT
from gpurt.tensor.tensor import Tensor


class Arguments(NamedTuple):
    buffers: list[Access]
    uniform: bytes  # padded so that another block can follow it
    pushed: bytes


class NativePipeline(Pipeline):
    def __init__(
        self, context: Context, shader: Shader, matrices: bool, keeps_statistics: bool
    ) -> None:
        self._shader, self._limits, self.workgroup = (
            shader,
            context.adapter.limits,
            shader.workgroup,
        )
        self.parameters = [*shader.buffers, *(member.parameter for member in shader.members)]
        limits, pushed, buffers = (
            self._limits,
            self._block_bytes(is_pushed=True),
            len(shader.buffers),
        )
        for what, size, limit in (
            ("workgroups of {}", math.prod(self.workgroup), limits.maxComputeWorkGroupInvocations),
            ("{} bytes of shared memory", shader.shared_bytes, limits.maxComputeSharedMemorySize),
            ("{} bytes of push constants", pushed, limits.maxPushConstantsSize),
            ("{} buffers", buffers, limits.maxPerStageDescriptorStorageBuffers),
        ):
            require_within(what, [size], [limit])
        require_within("workgroups of {}", self.workgroup, list(limits.maxComputeWorkGroupSize))
        super().__init__(context, shader.spirv, buffers, matrices, keeps_statistics, pushed)

    def check(self, launch: NativeLaunch) -> None:
        require_within("a grid of {}", launch.grid, list(self._limits.maxComputeWorkGroupCount))
        for parameter, x in zip(self.parameters, launch.bound(self.parameters), strict=True):
            if x is None:
                raise InputError(f"{parameter.name} needs a tensor, as Vulkan has no null buffers")

    def _block_bytes(self, is_pushed: bool) -> int:
        own = (x for x in self._shader.members if x.is_pushed == is_pushed)
        return round_up(max((x.offset + (x.parameter.nbytes or 0) for x in own), default=0), 4)

    def arguments(self, launch: NativeLaunch) -> Arguments:
        values, count = launch.bound(self.parameters), len(self._shader.buffers)
        written = [launch.arguments[name] for name in launch.written]
        buffers = []
        for x in values[:count]:
            assert isinstance(x, Tensor)
            buffer = x.root.buffer
            start, end = buffer.start + x.byte_offset, buffer.start + buffer.nbytes
            # A driver may drop writes beyond a binding, and the guards would then see none.
            if self._shader.reads_lengths:
                end = start + x.size * x.dtype.itemsize
            buffers.append(Access(buffer.block, start, max(end, start + 1), x in written))
        uniform = bytearray(round_up(self._block_bytes(is_pushed=False) or 1, ROOT_ALIGNMENT))
        pushed = bytearray(self._block_bytes(is_pushed=True))
        for (_, is_pushed, offset), data in zip(self._shader.members, values[count:], strict=True):
            assert isinstance(data, bytes)
            (pushed if is_pushed else uniform)[offset : offset + len(data)] = data
        return Arguments(buffers, bytes(uniform), bytes(pushed))
