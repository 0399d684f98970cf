"""What a physical device offers, and how to open it."""

import os
from collections.abc import Sequence
from typing import Any

from gpurt.backends.gpu.device import CooperativeMatrix
from gpurt.backends.vulkan.driver import NULL, call, chained, listed, matrix_shapes, query, text, vk
from gpurt.errors import DeviceError
from gpurt.ir.types import BFLOAT16, FLOAT16, INT8, UINT8, DType

_VULKAN_1_2 = 1 << 22 | 2 << 12
_MATRICES, _FULL_SUBGROUPS = "VK_KHR_cooperative_matrix", "VK_EXT_subgroup_size_control"
# Without the first, the loader hides drivers such as MoltenVK. Their devices demand the second.
_PORTABILITY_DRIVERS, _PORTABILITY_SUBSET = (
    "VK_KHR_portability_enumeration",
    "VK_KHR_portability_subset",
)
_ENUMERATE_PORTABILITY = 0x1
_LABELS, _STATISTICS = "VK_EXT_debug_utils", "VK_KHR_pipeline_executable_properties"
# This extension is newer than the bindings. One number names its features and its component type.
_BFLOAT16_EXTENSION, _BFLOAT16 = "VK_KHR_shader_bfloat16", 1000141000
_COMPONENTS = {  # of factors and of their sums
    FLOAT16: (vk.VK_COMPONENT_TYPE_FLOAT16_KHR, vk.VK_COMPONENT_TYPE_FLOAT32_KHR),
    BFLOAT16: (_BFLOAT16, vk.VK_COMPONENT_TYPE_FLOAT32_KHR),
    INT8: (vk.VK_COMPONENT_TYPE_SINT8_KHR, vk.VK_COMPONENT_TYPE_SINT32_KHR),
    UINT8: (vk.VK_COMPONENT_TYPE_UINT8_KHR, vk.VK_COMPONENT_TYPE_UINT32_KHR),
}
_DOTS = "VK_KHR_shader_integer_dot_product"
_FLOAT_ATOMICS = "VK_EXT_shader_atomic_float"
# Enabled where they are offered. gpurt's own kernels need few of them, and users' may need any.
_FOR_SHADERS = {
    "Vulkan11Features": ("storageBuffer16BitAccess", "storagePushConstant16"),
    "Vulkan12Features": (
        *("storageBuffer8BitAccess", "storagePushConstant8", "scalarBlockLayout"),
        *("shaderFloat16", "shaderInt8", "shaderSubgroupExtendedTypes"),
        *("shaderBufferInt64Atomics", "shaderSharedInt64Atomics"),
        *("vulkanMemoryModel", "vulkanMemoryModelDeviceScope"),
    ),
}
_NO_DRIVER = (
    "no Vulkan driver has a device. Install your GPU's driver, "
    "or conda-forge's mesa-lavapipe to run on the CPU"
)
# Best first, with a guess at the compute units for drivers that do not tell.
_TYPICAL_UNITS = {
    vk.VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: 32,
    vk.VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: 8,
    vk.VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU: 8,
    vk.VK_PHYSICAL_DEVICE_TYPE_OTHER: 8,
    vk.VK_PHYSICAL_DEVICE_TYPE_CPU: os.cpu_count() or 1,
}


def find_adapters() -> list["Adapter"]:
    application = vk.VkApplicationInfo(pEngineName="gpurt", apiVersion=_VULKAN_1_2)
    try:
        offered = listed("vkEnumerateInstanceExtensionProperties", NULL)
        wanted = sorted({_PORTABILITY_DRIVERS, _LABELS} & {text(x.extensionName) for x in offered})
        info = vk.VkInstanceCreateInfo(
            flags=_ENUMERATE_PORTABILITY if _PORTABILITY_DRIVERS in wanted else 0,
            pApplicationInfo=application,
            ppEnabledExtensionNames=wanted or None,
        )
        instance = query("vkCreateInstance", info, NULL)
        physicals = listed("vkEnumeratePhysicalDevices", instance)
    except DeviceError as error:
        raise DeviceError(f"{_NO_DRIVER} ({error})") from None
    found = [Adapter(instance, physical, _LABELS in wanted) for physical in physicals]
    usable = [adapter for adapter in found if not adapter.lacks]
    if not usable:
        reasons = "; ".join(f"{adapter.name} lacks {', '.join(adapter.lacks)}" for adapter in found)
        raise DeviceError(f"{reasons}. A newer driver may help" if found else _NO_DRIVER)
    return sorted(usable, key=lambda adapter: list(_TYPICAL_UNITS).index(adapter.kind))


def _bfloat16_features() -> Any:
    """Its flags are the type, dot products and matrices. Another structure has the same layout."""
    return vk.VkPhysicalDeviceMultiviewFeatures(_BFLOAT16, NULL, True, False, True)


class Adapter:
    def __init__(self, instance: Any, physical: Any, has_labels: bool) -> None:
        self.instance, self._physical, self.has_labels = instance, physical, has_labels
        self._properties = query("vkGetPhysicalDeviceProperties", physical)
        self.name, self.kind = text(self._properties.deviceName), self._properties.deviceType
        self.is_gpu = self.kind != vk.VK_PHYSICAL_DEVICE_TYPE_CPU
        self.is_integrated = self.kind == vk.VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU
        self.limits = self._properties.limits
        self.max_workgroup_size = min(
            self.limits.maxComputeWorkGroupInvocations, self.limits.maxComputeWorkGroupSize[0]
        )
        if self._properties.apiVersion < _VULKAN_1_2:
            self.lacks = ["Vulkan 1.2"]
            return
        extensions = listed("vkEnumerateDeviceExtensionProperties", physical, NULL)
        self._extensions = {text(extension.extensionName) for extension in extensions}
        self.memory = query("vkGetPhysicalDeviceMemoryProperties", physical)
        families = listed("vkGetPhysicalDeviceQueueFamilyProperties", physical)
        computing = [i for i, f in enumerate(families) if f.queueFlags & vk.VK_QUEUE_COMPUTE_BIT]
        # On an H100 a queue without graphics runs kernels that use shared memory up to 1.8x faster.
        self.family = min(
            computing, key=lambda i: families[i].queueFlags & vk.VK_QUEUE_GRAPHICS_BIT, default=0
        )
        self.timestamp_bits = families[self.family].timestampValidBits
        older, newer = self._property("Vulkan11Properties"), self._property("Vulkan12Properties")
        self.driver = f"{text(newer.driverName)} {text(newer.driverInfo)}"
        self.has_fp16_rte = bool(newer.shaderRoundingModeRTEFloat16) and (
            newer.roundingModeIndependence != vk.VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE
        )
        self.has_fp16_arithmetic = bool(self._feature("Vulkan12Features").shaderFloat16)
        has_subgroups = (
            older.subgroupSupportedOperations & vk.VK_SUBGROUP_FEATURE_SHUFFLE_BIT
            and _FULL_SUBGROUPS in self._extensions
            and self._feature("SubgroupSizeControlFeatures").computeFullSubgroups
        )
        self.lanes = older.subgroupSize if has_subgroups else 0
        self.max_buffer_bytes = min(
            self.limits.maxStorageBufferRange, older.maxMemoryAllocationSize
        )
        needs = {
            "a compute queue": computing,
            "64-bit integers": query("vkGetPhysicalDeviceFeatures", physical).shaderInt64,
            "16-bit storage": self._feature("Vulkan11Features").storageBuffer16BitAccess,
            "8-bit storage": self._feature("Vulkan12Features").storageBuffer8BitAccess,
            "infinities and NaNs": newer.shaderSignedZeroInfNanPreserveFloat32,
        }
        self.lacks = [name for name, present in needs.items() if not present]

    def _property(self, name: str) -> Any:
        answer = getattr(vk, f"VkPhysicalDevice{name}")()
        head = chained(vk.VkPhysicalDeviceProperties2(), answer)
        call("vkGetPhysicalDeviceProperties2", self._physical, head)
        return answer

    def _feature(self, name: str) -> Any:
        answer = getattr(vk, f"VkPhysicalDevice{name}")()
        head = chained(vk.VkPhysicalDeviceFeatures2(), answer)
        call("vkGetPhysicalDeviceFeatures2", self._physical, head)
        return answer

    def _offered(self, name: str, wanted: Sequence[str]) -> Any:
        offered = self._feature(name)
        return getattr(vk, f"VkPhysicalDevice{name}")(**{x: getattr(offered, x) for x in wanted})

    @property
    def memory_bytes(self) -> int:
        heaps = self.memory.memoryHeaps[0 : self.memory.memoryHeapCount]
        return int(max(h.size for h in heaps if h.flags & vk.VK_MEMORY_HEAP_DEVICE_LOCAL_BIT))

    @property
    def compute_units(self) -> int:
        if "VK_NV_shader_sm_builtins" in self._extensions:
            return int(self._property("ShaderSMBuiltinsPropertiesNV").shaderSMCount)
        if "VK_AMD_shader_core_properties2" in self._extensions:
            return int(self._property("ShaderCoreProperties2AMD").activeComputeUnitCount)
        return _TYPICAL_UNITS[self.kind]

    @property
    def has_byte_dots(self) -> bool:
        """In hardware. A driver may also offer them as several instructions."""
        if _DOTS not in self._extensions:
            return False
        dots = self._property("ShaderIntegerDotProductProperties")
        return bool(
            dots.integerDotProduct4x8BitPackedSignedAccelerated
            and dots.integerDotProduct4x8BitPackedUnsignedAccelerated
        )

    @property
    def is_data_centre_gpu(self) -> bool:
        """Of NVIDIA's chips with matrix units, only those hold 64 warps on a multiprocessor."""
        if "VK_NV_shader_sm_builtins" not in self._extensions:
            return False
        return bool(self._property("ShaderSMBuiltinsPropertiesNV").shaderWarpsPerSM >= 64)

    @property
    def has_statistics(self) -> bool:
        """Whether it tells a kernel's registers and the like."""
        return _STATISTICS in self._extensions

    def cooperative_matrix(self, with_bfloat16: bool) -> CooperativeMatrix | None:
        """The largest cooperative matrices that the kernels can use."""
        features = self._feature("Vulkan12Features")
        if not (
            _MATRICES in self._extensions
            and self.lanes
            and self._feature("CooperativeMatrixFeaturesKHR").cooperativeMatrix
            and features.shaderFloat16
            and features.vulkanMemoryModel
        ):
            return None
        shapes = self._matrix_shapes(FLOAT16)
        shape = max((shape for shape in shapes if set(shape) <= {8, 16}), default=None)
        # Lavapipe crashes on its matrices if it is set to wider subgroups.
        if shape is None or (not self.is_gpu and self.lanes > shape[0]):
            return None
        # A device lists matrices of bfloat16 only if it has the features for them.
        offered = with_bfloat16 and _BFLOAT16_EXTENSION in self._extensions
        factors = [FLOAT16, *[BFLOAT16] * (offered and shape in self._matrix_shapes(BFLOAT16))]
        # Fragments are loaded in chunks of 16 bytes.
        signed = self._matrix_shapes(INT8) if features.shaderInt8 else []
        byte_k = max((x[2] for x in signed if x[:2] == shape[:2] and x[2] in (16, 32)), default=0)
        if byte_k:
            factors += [x for x in (INT8, UINT8) if (*shape[:2], byte_k) in self._matrix_shapes(x)]
        return CooperativeMatrix(*shape, self.lanes, tuple(factors), byte_k)

    def _matrix_shapes(self, dtype: DType) -> list[tuple[int, int, int]]:
        factor, sums = _COMPONENTS[dtype]
        return [
            (shape.MSize, shape.NSize, shape.KSize)
            for shape in matrix_shapes(self.instance, self._physical)
            if (shape.AType, shape.BType, shape.CType, shape.ResultType, shape.scope)
            == (factor, factor, sums, sums, vk.VK_SCOPE_SUBGROUP_KHR)
            and not shape.saturatingAccumulation
        ]

    def open(self, matrix: CooperativeMatrix | None) -> Any:
        """A logical device with one queue."""
        features = [self._offered(name, wanted) for name, wanted in _FOR_SHADERS.items()]
        extensions = [*self._extensions & {_PORTABILITY_SUBSET}]
        if matrix:
            features.append(vk.VkPhysicalDeviceCooperativeMatrixFeaturesKHR(cooperativeMatrix=True))
            extensions.append(_MATRICES)
        if self.lanes:
            extensions.append(_FULL_SUBGROUPS)
            features.append(
                vk.VkPhysicalDeviceSubgroupSizeControlFeatures(computeFullSubgroups=True)
            )
        queue = vk.VkDeviceQueueCreateInfo(
            queueFamilyIndex=self.family, queueCount=1, pQueuePriorities=[1.0]
        )
        if _DOTS in self._extensions:
            features.append(self._feature("ShaderIntegerDotProductFeatures"))
            extensions.append(_DOTS)
        if _FLOAT_ATOMICS in self._extensions:
            features.append(self._feature("ShaderAtomicFloatFeaturesEXT"))
            extensions.append(_FLOAT_ATOMICS)
        if matrix and BFLOAT16 in matrix.factors:
            features.append(_bfloat16_features())
            extensions.append(_BFLOAT16_EXTENSION)
        if self.has_statistics:
            features.append(
                vk.VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR(
                    pipelineExecutableInfo=True
                )
            )
            extensions.append(_STATISTICS)
        core = query("vkGetPhysicalDeviceFeatures", self._physical)
        info = vk.VkDeviceCreateInfo(
            pQueueCreateInfos=[queue],
            ppEnabledExtensionNames=extensions or None,
            pEnabledFeatures=vk.VkPhysicalDeviceFeatures(
                shaderInt64=True, shaderInt16=core.shaderInt16, shaderFloat64=core.shaderFloat64
            ),
        )
        return query("vkCreateDevice", self._physical, chained(info, *features), NULL)
