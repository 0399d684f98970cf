"""Finds devices and opens backends by name."""

import functools
import importlib
import logging
import re
from collections.abc import Sequence

from gpurt.backends.base import Backend, BackendOptions, DeviceInfo
from gpurt.backends.cpu.backend import CpuBackend
from gpurt.backends.gpu.backend import GpuBackend
from gpurt.backends.gpu.device import Device
from gpurt.errors import DeviceError, InputError

log = logging.getLogger("gpurt")

# In order of preference. Each is a package whose `probe` module has `find_devices`.
GPU_APIS = ("cuda", "opencl", "vulkan")


def _devices_of(api: str) -> Sequence[Device]:
    """Raises DeviceError, saying what to install, if there are none."""
    module = importlib.import_module(f"gpurt.backends.{api}.probe")
    found: Sequence[Device] = module.find_devices()
    return found


def devices() -> list[DeviceInfo]:
    """The devices that gpurt can use, best first. `.backend` is the name that selects one."""
    found = [device.info for api in GPU_APIS if not absence(api) for device in _devices_of(api)]
    return [*sorted(found, key=lambda info: not info.is_gpu), CpuBackend.info]


def absence(api: str) -> str | None:
    """Why the API has no device here, or None if it has."""
    try:
        _devices_of(api)
    except DeviceError as error:
        return str(error)
    return None


def open_backend(name: str, options: BackendOptions) -> Backend:
    if name == "cpu":
        return CpuBackend(options)
    parsed = re.fullmatch(r"([a-z]+)(?::([0-9]+))?", name)
    if parsed is None or parsed[1] not in GPU_APIS:
        raise InputError(
            f"there is no backend {name!r}: choose from {', '.join(GPU_APIS)} and cpu, "
            "with a device number if you need one, as in cuda:1"
        )
    api, index = parsed[1], int(parsed[2] or 0)
    try:
        found = _devices_of(api)
    except DeviceError as error:
        raise DeviceError(f"the {name} backend is not available: {error}") from None
    if index >= len(found):
        listed = ", ".join(f"{d.info.backend} ({d.info.name})" for d in found)
        raise DeviceError(f"there is no device {name}; this machine has {listed}")
    return GpuBackend(name, found[index], options)


@functools.cache
def default_backends() -> list[str]:
    """The best GPU, else OpenCL on the CPU, with numpy for whatever that cannot run."""
    for api in GPU_APIS:
        if not absence(api) and _devices_of(api)[0].info.is_gpu:
            return [api, "cpu"]
    reasons = "; ".join(f"{api}: {absence(api) or 'no GPU'}" for api in GPU_APIS)
    chosen = ["cpu"] if absence("opencl") else ["opencl", "cpu"]
    how = "numpy" if chosen == ["cpu"] else "OpenCL"
    log.warning("No GPU was found, so gpurt runs on the CPU through %s (%s)", how, reasons)
    return chosen
