"""A kernel's resources, from the statistics that each driver names in its own way."""

from typing import Any

from gpurt.backends.vulkan.context import Context
from gpurt.backends.vulkan.driver import NULL, ffi, text, vk
from gpurt.backends.vulkan.pipeline import Pipeline

# Those of NVIDIA's driver, and of Mesa's for AMD and Intel.
_FIELDS = {
    "register count": "registers",
    "vgprs": "registers",
    "local memory size": "spilled_bytes",
    "scratch memory size": "spilled_bytes",
    "shared memory size": "shared_bytes",
    "lds size": "shared_bytes",
    "workgroup memory size": "shared_bytes",
}


def resources(context: Context, pipeline: Pipeline) -> dict[str, Any]:
    """Fields of a LaunchInfo. The pipeline must have kept its statistics."""
    named = statistics(context, pipeline).items()
    return {_FIELDS[name.lower()]: value for name, value in named if name.lower() in _FIELDS}


def statistics(context: Context, pipeline: Pipeline) -> dict[str, int]:
    function = context.function("vkGetPipelineExecutableStatisticsKHR")
    executable = vk.VkPipelineExecutableInfoKHR(pipeline=pipeline.handle, executableIndex=0)
    question, count = ffi.addressof(executable), ffi.new("uint32_t*")
    function(context.device, question, count, NULL)
    blank = vk.VkPipelineExecutableStatisticKHR()
    found = ffi.new("VkPipelineExecutableStatisticKHR[]", [blank] * count[0])
    function(context.device, question, count, found)
    integers = (
        vk.VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_INT64_KHR,
        vk.VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR,
    )
    # NVIDIA's driver sets a high bit in the size of local memory.
    return {text(x.name): int(x.value.u64) % 2**32 for x in found if x.format in integers}
