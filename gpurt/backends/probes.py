"""Loads each API's drivers, and asks them for their devices."""

import importlib
import os
from collections.abc import Sequence

from gpurt.backends.gpu import forks
from gpurt.backends.gpu.device import Device

# In order of preference. Each is a package whose `probe` module has `find_devices`.
GPU_APIS = ("cuda", "opencl", "vulkan")


def devices_of(api: str) -> Sequence[Device]:
    """Raises DeviceError, saying what to install, if there are none."""
    module = importlib.import_module(f"gpurt.backends.{api}.probe")
    found: Sequence[Device] = module.find_devices()
    forks.started_by.setdefault(api, os.getpid())
    return found
