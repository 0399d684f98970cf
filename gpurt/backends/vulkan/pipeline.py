"""A compiled kernel. Binding 0 holds its numbers, and the others its tensors."""

from typing import Any

from gpurt.backends.vulkan.context import Context
from gpurt.backends.vulkan.driver import NULL, Owner, call, ffi, query, vk
from gpurt.cache import BinaryCache

_LONGEST_GRID = 2**31 - 1
_DISPATCH_BASE, _REQUIRE_FULL_SUBGROUPS = 0x10, 0x2  # flags that the package lacks


def binding_type(binding: int) -> Any:
    uniform, storage = vk.VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
    return storage if binding else uniform


class Pipeline(Owner):
    def __init__(
        self,
        context: Context,
        spirv: bytes,
        tensors: int,
        full_subgroups: bool,
        keeps_statistics: bool = False,
        pushed_bytes: int = 0,
    ) -> None:
        super().__init__(context.device)
        self._flags = vk.VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR if keeps_statistics else 0
        bindings = [
            vk.VkDescriptorSetLayoutBinding(
                binding, binding_type(binding), 1, vk.VK_SHADER_STAGE_COMPUTE_BIT
            )
            for binding in range(1 + tensors)
        ]
        self.set_layout = self.create("DescriptorSetLayout", pBindings=bindings)
        pushed = [vk.VkPushConstantRange(vk.VK_SHADER_STAGE_COMPUTE_BIT, 0, pushed_bytes)]
        self.layout = self.create(
            "PipelineLayout",
            pSetLayouts=[self.set_layout],
            pPushConstantRanges=pushed if pushed_bytes else None,
        )
        self.handle = self.adopt(self._compile(context, spirv, full_subgroups), "vkDestroyPipeline")

    def _compile(self, context: Context, spirv: bytes, full_subgroups: bool) -> Any:
        adapter, scaffolding = context.adapter, Owner(self.device)
        disk, key = BinaryCache("vulkan"), f"{adapter.name} {adapter.driver}\n{spirv.hex()}"
        key += f"\n{self._flags}" if self._flags else ""
        stored = disk.get(key) or b""
        cache = scaffolding.create(
            "PipelineCache", initialDataSize=len(stored), pInitialData=ffi.from_buffer(stored)
        )
        module = scaffolding.create("ShaderModule", codeSize=len(spirv), pCode=spirv)
        stage = vk.VkPipelineShaderStageCreateInfo(
            flags=_REQUIRE_FULL_SUBGROUPS if full_subgroups else 0,
            stage=vk.VK_SHADER_STAGE_COMPUTE_BIT,
            module=module,
            pName="main",
        )
        splits_grids = adapter.limits.maxComputeWorkGroupCount[0] < _LONGEST_GRID
        flags = self._flags | (_DISPATCH_BASE if splits_grids else 0)
        info = vk.VkComputePipelineCreateInfo(flags=flags, stage=stage, layout=self.layout)
        pipeline = query("vkCreateComputePipelines", self.device, cache, 1, info, NULL)
        if not stored:
            size = ffi.new("size_t*")
            call("vkGetPipelineCacheData", self.device, cache, size, NULL)
            data = ffi.new("char[]", size[0])
            call("vkGetPipelineCacheData", self.device, cache, size, data)
            disk.put(key, ffi.buffer(data)[:])
        return pipeline
