"""Execution providers, as names for gpurt's backends."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpurt.backends.base import Precision
from gpurt.backends.registry import devices
from gpurt.errors import InputError

log = logging.getLogger("gpurt")

Providers = Sequence[str | tuple[str, Mapping[str, Any]]] | None
ProviderOptions = Sequence[Mapping[str, Any]] | None

_SUFFIX = "ExecutionProvider"
CPU = f"CPU{_SUFFIX}"
_OWN = {"cuda": f"CUDA{_SUFFIX}", "opencl": f"OpenCL{_SUFFIX}", "vulkan": f"Vulkan{_SUFFIX}"}
_FOREIGN = ("Tensorrt", "NvTensorRTRTX", "ROCM", "MIGraphX", "Dml", "CoreML", "WebGpu")
_GPUS = (*_OWN.values(), *(name + _SUFFIX for name in _FOREIGN))


def get_all_providers() -> list[str]:
    return [*_GPUS, CPU]


def get_available_providers() -> list[str]:
    """CUDA's is listed only where it is CUDA, since programs then pass device pointers."""
    return providers_of([device.backend for device in devices() if device.is_gpu])


def get_device() -> str:
    return "GPU" if any(device.is_gpu for device in devices()) else "CPU"


def providers_of(gpu_backends: Sequence[str]) -> list[str]:
    return [*dict.fromkeys(_OWN[name.partition(":")[0]] for name in gpu_backends), CPU]


class Choice(NamedTuple):
    backends: list[str] | None = None  # the default takes the best GPU, and logs if there is none
    precision: Precision = None
    options: Mapping[str, Any] = {}


def choose(providers: Providers, provider_options: ProviderOptions) -> Choice:
    """By the options of the first provider that names a GPU."""
    for name, options in _paired(providers or (), provider_options):
        if name in _GPUS:
            index = int(options.get("device_id", 0))
            gpus = (d.backend.partition(":")[0] for d in devices() if d.is_gpu)
            backends = [f"{next(gpus, 'cuda')}:{index}", "cpu"] if index else None
            if _is_set(options.get("trt_fp16_enable")):
                return Choice(backends, "fp16", options)
            return Choice(backends, "tf32" if _is_set(options.get("use_tf32")) else None, options)
        if name != CPU:
            log.warning("gpurt has no %s, and passes over it", name)
    return Choice()


def _is_set(flag: object) -> bool:
    return str(flag).lower() in ("1", "true")


def _paired(
    providers: Sequence[Any], provider_options: ProviderOptions
) -> list[tuple[str, Mapping[str, Any]]]:
    if provider_options and len(provider_options) != len(providers):
        raise InputError("providers and provider_options must have the same length")
    pairs = [
        (provider, options) if isinstance(provider, str) else provider
        for provider, options in zip(
            providers, provider_options or [{}] * len(providers), strict=True
        )
    ]
    well_formed = all(
        isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[1], Mapping)
        for pair in pairs
    )
    if isinstance(providers, str) or not well_formed:
        raise InputError(
            f"providers must be a list of names or of (name, options) pairs, got {providers!r}"
        )
    return pairs
