"""Finds OpenCL devices."""

import functools

import pyopencl as cl

from gpurt.backends.opencl.device import OpenClDevice, is_integrated
from gpurt.backends.opencl.invokers import share_invokers
from gpurt.errors import DeviceError


@functools.cache
def find_devices() -> list[OpenClDevice]:
    """Discrete GPUs first, then integrated ones: a machine lists its platforms in any order."""
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    found = [device for platform in platforms for device in _devices_of(platform)]
    if not found:
        raise DeviceError(
            "no OpenCL driver has a device. Install your GPU's driver, "
            "or `pip install 'pyopencl[pocl]'` to run on the CPU"
        )
    share_invokers()
    found.sort(key=lambda device: (not device.type & cl.device_type.GPU, is_integrated(device)))
    return [OpenClDevice(device, index) for index, device in enumerate(found)]


def _devices_of(platform: cl.Platform) -> list[cl.Device]:
    try:
        return list(platform.get_devices())
    except cl.Error:  # a driver without its hardware
        return []
