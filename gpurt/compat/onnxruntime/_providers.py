"""Execution providers, as names for gpurt's backends."""

import logging
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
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
# The options that gpurt follows, and those for another runtime's allocators, caches and searches,
# which change no result.
_UNDERSTOOD = re.compile(
    r"device_id|(has_)?user_compute_stream|use_tf32|(trt|migraphx)_(fp|bf)16_enable"
    r"|arena_extend_strategy|gpu_mem_limit|do_copy_in_default_stream|prefer_nhwc|.*cuda_graph.*"
    r"|(cudnn|miopen)_conv.*|tunable_op_.*|trt_.*(cache|workspace|profile_).*"
)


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
    backends: list[str] | None  # None takes the best GPU, and logs if there is none
    precision: Precision
    device_id: int
    stream: int  # the handle of the caller's CUDA stream, or 0
    options: Mapping[str, Any]
    prefers_host: bool  # providers were named, and none of a GPU

    @contextmanager
    def in_order(self) -> Iterator[None]:
        """Runs and copies within it are queued on the caller's stream."""
        if not self.stream:
            yield
            return
        import cupy

        with cupy.cuda.Device(self.device_id), cupy.cuda.ExternalStream(self.stream):
            yield


def choose(providers: Providers, provider_options: ProviderOptions) -> Choice:
    """One device does the work of every provider that names a GPU, so it has all their options."""
    pairs = _paired(providers or (), provider_options)
    for name, _ in pairs:
        if name not in (*_GPUS, CPU):
            log.warning("gpurt has no %s, and passes over it", name)
    gpus = [(name, options) for name, options in pairs if name in _GPUS]
    options = dict(ChainMap(*(dict(options) for _, options in gpus)))
    for key, value in options.items():
        if not _UNDERSTOOD.fullmatch(key) and str(value).lower() not in ("0", "false", ""):
            log.warning("the provider option %r has no effect in gpurt", key)
    index, stream = _number(gpus, "device_id"), _number(gpus, "user_compute_stream")
    present = [device.backend.partition(":")[0] for device in devices() if device.is_gpu]
    named = [api for name, _ in gpus for api in present if _OWN[api] == name]
    api = "cuda" if stream else next(iter(named + present), "cuda")
    is_default = not (index or stream) and present[:1] in ([], [api])
    backends = None if is_default else [f"{api}:{index}", "cpu"]
    return Choice(backends, _precision(options), index, stream, options, bool(pairs) and not gpus)


def _number(gpus: Sequence[tuple[str, Mapping[str, Any]]], key: str) -> int:
    given = [options[key] for _, options in gpus if key in options]
    try:
        numbers = set(map(int, given))
    except (TypeError, ValueError):
        raise InputError(f"the provider option {key} must be an integer, got {given}") from None
    if len(numbers) > 1:
        raise InputError(f"the providers must agree on {key}, got {sorted(numbers)}")
    return next(iter(numbers), 0)


def _precision(options: Mapping[str, Any]) -> Precision:
    for narrow in ("fp16", "bf16"):
        if any(_is_set(options.get(f"{prefix}_{narrow}_enable")) for prefix in ("trt", "migraphx")):
            return narrow
    return "tf32" if _is_set(options.get("use_tf32")) else None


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
