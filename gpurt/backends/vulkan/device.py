"""A Vulkan device."""

import functools
import threading
from dataclasses import replace
from typing import Any

from gpurt.backends.base import DeviceInfo
from gpurt.backends.gpu.codegen.dialect import NativeProgram, Source
from gpurt.backends.gpu.device import Capabilities, Command, Device, Queue
from gpurt.backends.tracing import LaunchInfo
from gpurt.backends.vulkan import statistics
from gpurt.backends.vulkan.adapter import Adapter
from gpurt.backends.vulkan.context import Context
from gpurt.backends.vulkan.dialect import VulkanDialect
from gpurt.backends.vulkan.glslang import Glslang
from gpurt.backends.vulkan.memory import Allocator, Buffer
from gpurt.backends.vulkan.native import NativePipeline
from gpurt.backends.vulkan.pipeline import Pipeline
from gpurt.backends.vulkan.queue import VulkanQueue
from gpurt.backends.vulkan.spirv import adapted, uses_subgroups
from gpurt.errors import DeviceError


class VulkanDevice(Device):
    overlaps_commands = True

    def __init__(self, adapter: Adapter, compiler: Glslang, index: int) -> None:
        self._adapter, self._compiler = adapter, compiler
        workgroups_per_row = adapter.limits.maxComputeWorkGroupCount[0]
        self.dialect = VulkanDialect(
            workgroups_per_row,
            adapter.is_gpu,
            adapter.has_fp16_rte,
            adapter.has_fp16_arithmetic,
            adapter.lanes,
        )
        self.is_integrated, self.compiler = adapter.is_integrated, f"glslang {compiler.version}"
        self.info = DeviceInfo(
            f"vulkan:{index}", adapter.name, adapter.is_gpu, adapter.memory_bytes, adapter.driver
        )
        matrices = (
            adapter.cooperative_matrix(compiler.knows_bfloat16) if compiler.knows_matrices else None
        )
        self.capabilities = Capabilities(
            "vulkan",
            adapter.is_gpu,
            adapter.compute_units,
            adapter.limits.maxComputeSharedMemorySize,
            adapter.max_buffer_bytes,
            cooperative_matrix=matrices,
            max_workgroup_size=adapter.max_workgroup_size,
            has_byte_dots=adapter.has_byte_dots,
        )
        if adapter.is_data_centre_gpu:
            self.capabilities = replace(
                self.capabilities, has_fast_matrices=True, unit_shared_bytes=164 << 10
            )
        self._opened: tuple[Context, Allocator] | None = None
        self._lock = threading.Lock()
        self._pipelines = functools.lru_cache(maxsize=2048)(self._pipeline)
        self._native_pipelines = functools.lru_cache(maxsize=1024)(self._native_pipeline)
        self._resources = functools.lru_cache(maxsize=2048)(self._resources_of)

    def _open(self) -> tuple[Context, Allocator]:
        with self._lock:
            if self._opened is None:
                context = Context(self._adapter, self.capabilities.cooperative_matrix)
                self._opened = context, Allocator(context)
            return self._opened

    def allocate(self, nbytes: int) -> Buffer:
        _, allocator = self._open()
        return allocator.allocate(nbytes)

    def build(self, source: Source) -> Pipeline:
        tensors = len(source.buffers)
        limit = self._adapter.limits.maxPerStageDescriptorStorageBuffers
        if tensors > limit:
            raise DeviceError(
                f"the kernel {source.entry} has {tensors} tensors, and {self.info.name} "
                f"allows {limit}; use another backend"
            )
        return self._pipelines(source.entry, source.text, tensors)

    def _pipeline(
        self, entry: str, text: str, tensors: int, keeps_statistics: bool = False
    ) -> Pipeline:
        context, _ = self._open()
        spirv = self._compiler.spirv(entry, text, self.keeps_line_numbers)
        return Pipeline(context, spirv, tensors, uses_subgroups(spirv), keeps_statistics)

    def build_native(self, program: NativeProgram) -> NativePipeline:
        return self._native_pipelines(program)

    def _native_pipeline(
        self, program: NativeProgram, keeps_statistics: bool = False
    ) -> NativePipeline:
        entry, text, options, constants, workgroup = program
        spirv = self._compiler.spirv(entry, text, self.keeps_line_numbers, options)
        shader = adapted(spirv, dict(constants), workgroup)
        if (matrices := "coopmat" in text) and not self.capabilities.cooperative_matrix:
            raise DeviceError(f"{self.info.name} has no cooperative matrices")
        return NativePipeline(self._open()[0], shader, matrices, keeps_statistics)

    def describe(self, command: Command) -> LaunchInfo:
        info, source = super().describe(command), command.source
        if not self._adapter.has_statistics:
            return info
        if source.native:
            pipeline = self._native_pipelines(source.native, keeps_statistics=True)
            return replace(info, **statistics.resources(self._open()[0], pipeline))
        return replace(info, **self._resources(source.entry, source.text, len(source.buffers)))

    def _resources_of(self, entry: str, text: str, tensors: int) -> dict[str, Any]:
        pipeline = self._pipeline(entry, text, tensors, keeps_statistics=True)
        return statistics.resources(self._open()[0], pipeline)

    def queue(self) -> Queue:
        return VulkanQueue(*self._open())
