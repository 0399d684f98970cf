"""Finds CUDA devices, without importing CuPy where there are none."""

import functools
import importlib.util
from collections.abc import Sequence

from gpurt.backends.gpu.device import Device
from gpurt.errors import DeviceError


@functools.cache
def find_devices() -> Sequence[Device]:
    if not (importlib.util.find_spec("cupy") and importlib.util.find_spec("cuda")):
        raise DeviceError(
            "its packages are missing. Install gpurt with the `cuda` or `cuda12` extra"
        )
    from gpurt.backends.cuda.driver import call, driver

    try:
        call(driver.cuInit, 0)
        count = call(driver.cuDeviceGetCount)
    except (DeviceError, RuntimeError):  # the bindings raise the latter if there is no libcuda
        count = 0
    if count == 0:
        raise DeviceError("no NVIDIA driver has a GPU here. Check that `nvidia-smi` lists one")
    from gpurt.backends.cuda.device import CudaDevice

    return [CudaDevice(index) for index in range(count)]
