"""Finds devices and opens backends by name."""

import functools
import logging
import re
from collections.abc import Iterator, Sequence

from gpurt.backends import self_test
from gpurt.backends.base import Backend, BackendOptions, DeviceInfo
from gpurt.backends.cpu.backend import CpuBackend
from gpurt.backends.gpu import forks
from gpurt.backends.gpu.backend import GpuBackend
from gpurt.backends.gpu.device import Device, MismatchError
from gpurt.backends.probes import GPU_APIS as GPU_APIS
from gpurt.backends.probes import devices_of
from gpurt.errors import DeviceError, InputError

log = logging.getLogger("gpurt")


def devices() -> list[DeviceInfo]:
    """The devices that gpurt can use, best first. `.backend` is the name that selects one."""
    found = [device for api in GPU_APIS for device in _present(api) if not _failure(device)]
    found.sort(key=lambda device: (not device.info.is_gpu, device.is_integrated))
    return [*(device.info for device in found), CpuBackend.info]


def unavailable() -> dict[str, str]:
    """The reason for each API that has no device, and for each device that fails its self-test."""
    absent = {api: reason for api in GPU_APIS if (reason := absence(api))}
    found = (device for api in GPU_APIS for device in _present(api))
    return absent | {x.info.backend: reason for x in found if (reason := _failure(x))}


def absence(api: str) -> str | None:
    """Why the API has no device here, or None if it has."""
    try:
        devices_of(api)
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
    forks.refuse_inherited(api)
    try:
        found = devices_of(api)
    except DeviceError as error:
        raise DeviceError(f"the {name} backend is not available: {error}") from None
    if index >= len(found):
        listed = ", ".join(f"{d.info.backend} ({d.info.name})" for d in found)
        raise DeviceError(f"there is no device {name}; this machine has {listed}")
    if reason := _failure(found[index], here=True):
        raise DeviceError(f"the {name} backend is not available: {reason}")
    return GpuBackend(name, found[index], options)


@functools.cache
def default_backends() -> list[str]:
    """The best GPU, else OpenCL on the CPU, with numpy for whatever that cannot run."""
    for device in _candidates():
        name = device.info.backend.removesuffix(":0")
        if reason := _failure(device, here=True):
            log.warning("gpurt skips %s: %s", name, reason)
            continue
        if not device.info.is_gpu:
            _log_no_gpu("OpenCL")
        return [name, "cpu"]
    _log_no_gpu("numpy")
    return ["cpu"]


def _candidates() -> Iterator[Device]:
    """Best first. An API is loaded only if those before it have no discrete GPU that works."""
    found: list[Device] = []
    for api in GPU_APIS:
        try:
            devices_of(api)
        except MismatchError as error:
            log.warning("gpurt skips %s: %s", api, error)
        except DeviceError:
            continue
        yield from (x for x in _present(api) if x.info.is_gpu and not x.is_integrated)
        found += _present(api)
    yield from (x for x in found if x.info.is_gpu and x.is_integrated)
    yield from (x for x in found if not x.info.is_gpu and x.capabilities.api == "opencl")


def _log_no_gpu(how: str) -> None:
    reasons = "; ".join(f"{api}: {absence(api) or 'no usable GPU'}" for api in GPU_APIS)
    log.warning("No GPU was found, so gpurt runs on the CPU through %s (%s)", how, reasons)


def _present(api: str) -> Sequence[Device]:
    return () if absence(api) else devices_of(api)


def _failure(device: Device, here: bool = False) -> str | None:
    """With `here`, the device must also get on with the CPU drivers that this process has."""
    forks.refuse_inherited(device.capabilities.api)
    apis = list(forks.started_by) if here and not device.info.is_gpu else []
    loaded = tuple(x for api in apis for x in devices_of(api) if not x.info.is_gpu)
    reason = self_test.failure(device, loaded) if len(loaded) > 1 else self_test.failure(device)
    return reason and f"{device.info.name} failed its self-test: {reason}"
