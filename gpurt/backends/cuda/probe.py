"""Finds CUDA devices, without importing CuPy where there are none."""

import functools
import importlib.util
from collections.abc import Sequence

from gpurt.backends.gpu import forks
from gpurt.backends.gpu.device import Device, MismatchError
from gpurt.errors import DeviceError

_INSTALL = (
    "Install gpurt with the `cuda` extra, or with `cuda12` for a CUDA 12 driver or a Pascal or "
    "Volta GPU"
)


@functools.cache
def find_devices() -> Sequence[Device]:
    missing = DeviceError(f"its packages are missing. {_INSTALL}")
    if not importlib.util.find_spec("cupy"):
        raise missing
    try:
        from gpurt.backends.cuda import nvrtc
        from gpurt.backends.cuda.driver import call, driver
    except ImportError:  # CuPy alone brings a `cuda` package, without the bindings
        raise missing from None

    try:
        call(driver.cuInit, 0)
        count = call(driver.cuDeviceGetCount)
    except (DeviceError, RuntimeError) as error:  # the latter if there is no libcuda
        if "CUDA_ERROR_NOT_INITIALIZED" in str(error):
            raise MismatchError(f"its driver does not start after a fork. {forks.ADVICE}") from None
        count = 0
    if count == 0:
        raise DeviceError("no NVIDIA driver has a GPU here. Check that `nvidia-smi` lists one")

    supported = call(driver.cuDriverGetVersion) // 1000
    if supported < 12:
        raise MismatchError(f"the NVIDIA driver is for CUDA {supported}. Update it to 12 or later")
    try:
        installed, _ = nvrtc.version()
        if installed > supported:
            raise DeviceError(f"they are for CUDA {installed}, and the driver for CUDA {supported}")
        from gpurt.backends.cuda.device import CudaDevice

        return [CudaDevice(index) for index in range(count)]
    except (DeviceError, ImportError, RuntimeError) as error:  # CuPy's are of the last two kinds
        cause = " ".join(str(error).split())
        raise MismatchError(f"its packages do not work here ({cause}). {_INSTALL}") from None
