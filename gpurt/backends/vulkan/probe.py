"""Finds Vulkan devices, or the piece that is missing."""

import functools
import importlib
from collections.abc import Sequence

from gpurt.backends.gpu.device import Device
from gpurt.backends.vulkan.glslang import Glslang
from gpurt.errors import DeviceError


@functools.cache
def find_devices() -> Sequence[Device]:
    """Discrete GPUs first, and software last."""
    try:
        importlib.import_module("gpurt.backends.vulkan.driver")
    except ImportError:
        raise DeviceError("its package is missing. Install gpurt with the `vulkan` extra") from None
    except OSError:
        raise DeviceError(
            "the Vulkan loader is missing. Install your system's (`apt install libvulkan1`), "
            "or conda-forge's libvulkan-loader"
        ) from None
    from gpurt.backends.vulkan.adapter import find_adapters
    from gpurt.backends.vulkan.device import VulkanDevice

    adapters, compiler = find_adapters(), Glslang.find()
    return [VulkanDevice(adapter, compiler, index) for index, adapter in enumerate(adapters)]
