"""Checked calls of the CUDA driver and of NVRTC."""

from collections.abc import Callable
from typing import Any

from cuda.bindings import driver as driver

from gpurt.errors import DeviceError


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """What the function returns beside its status."""
    status, *results = function(*arguments)
    if status:
        raise DeviceError(f"{function.__name__} failed with {status.name}")
    return results[0] if len(results) == 1 else results
