"""Replays many launches with one call, where a driver has `cl_khr_command_buffer`."""

import ctypes
import functools
import logging
from collections.abc import Sequence
from ctypes import POINTER, c_int, c_size_t, c_uint, c_void_p
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from gpurt.backends.gpu import forks
from gpurt.backends.opencl.driver import failure, handle, library
from gpurt.errors import DeviceError

log = logging.getLogger("gpurt")

# The extension is provisional, so a later version may change a signature.
_KNOWN_VERSIONS = (0, 9, 0), (0, 9, 8)
_FREELY_QUEUED_FROM = (0, 9, 8)  # before it, a buffer needs a flag to be queued while it is pending
_CAPABILITIES, _REQUIRED_QUEUE_PROPERTIES, _FLAGS = 0x12A9, 0x12AA, 0x1293
_CAN_BE_SIMULTANEOUS, _SIMULTANEOUS = 1 << 2, 1 << 0

_ENTRIES = {
    "clCreateCommandBufferKHR": (c_void_p, c_uint, c_void_p, c_void_p, POINTER(c_int)),
    "clCommandNDRangeKernelKHR": (
        c_int,
        *[c_void_p] * 4,  # the buffer, a queue, properties and the kernel
        *(c_uint, c_void_p, c_void_p, c_void_p),  # the range
        *(c_uint, c_void_p, c_void_p, c_void_p),  # what it waits for, and two names for it
    ),
    "clFinalizeCommandBufferKHR": (c_int, c_void_p),
    "clEnqueueCommandBufferKHR": (c_int, c_uint, c_void_p, c_void_p, c_uint, c_void_p, c_void_p),
    "clReleaseCommandBufferKHR": (c_int, c_void_p),
}
_TRIAL = "kernel void fold(global int* x, int digit) { x[0] = 10 * x[0] + digit; }"


class Range(NamedTuple):
    """A launch of a kernel whose arguments are set."""

    kernel: c_void_p
    axes: int
    offset: None
    threads: "ctypes.Array[c_size_t]"
    workgroup: "ctypes.Array[c_size_t]"


class Extension(NamedTuple):
    entries: dict[str, Any]
    properties: "ctypes.Array[ctypes.c_uint64] | None"


class CommandBuffer:
    """`owners` are the kernels and their buffers."""

    def __init__(
        self, extension: Extension, queue: cl.CommandQueue, ranges: Sequence[Range], owners: object
    ) -> None:
        entries, status = extension.entries, c_int()
        create = entries["clCreateCommandBufferKHR"]
        self._handle = create(1, ctypes.byref(handle(queue)), extension.properties, status)
        _check(status.value)
        release = entries["clReleaseCommandBufferKHR"]
        forks.finalize(self, _release, release, self._handle, queue, owners).atexit = False
        waits: tuple[int, Any] = (0, None)
        for launch in ranges:  # early versions do not promise the queue's order
            end = ctypes.pointer(c_uint())
            add = entries["clCommandNDRangeKernelKHR"]
            _check(add(self._handle, None, None, *launch, *waits, end, None))
            waits = (1, end)
        _check(entries["clFinalizeCommandBufferKHR"](self._handle))
        self._enqueue = entries["clEnqueueCommandBufferKHR"]

    def enqueue(self) -> bool:
        """False, with nothing done, if the driver cannot take it until its last replay ends."""
        status = self._enqueue(0, None, self._handle, 0, None, None)
        if status and status != cl.status_code.INVALID_OPERATION:
            raise failure("launch a command buffer", status)
        return not status


def recorded(
    extension: Extension, queue: cl.CommandQueue, ranges: Sequence[Range], owners: object
) -> CommandBuffer | None:
    """A driver may refuse some kernels, such as those that print."""
    try:
        return CommandBuffer(extension, queue, ranges, owners)
    except DeviceError as error:
        log.warning("these kernels are launched one by one: %s", error)
        return None


def _check(status: int) -> None:
    if status:
        raise failure("record a command buffer", status)


def _release(release: Any, buffer: int, queue: cl.CommandQueue, owners: object) -> None:
    library.clFinish(handle(queue))
    release(buffer)


@functools.cache
def extension_of(context: cl.Context) -> Extension | None:
    """None unless its device has a known version, which passes a trial."""
    (device,) = context.devices
    version, (oldest, newest) = _version(device), _KNOWN_VERSIONS
    if not oldest <= version <= newest or _bits(device, _REQUIRED_QUEUE_PROPERTIES):
        return None
    find = ctypes.CFUNCTYPE(c_void_p, c_void_p, ctypes.c_char_p)(
        ("clGetExtensionFunctionAddressForPlatform", library)
    )
    addresses = {name: find(handle(device.platform), name.encode()) for name in _ENTRIES}
    if not all(addresses.values()):
        return None
    entries = {name: ctypes.CFUNCTYPE(*types)(addresses[name]) for name, types in _ENTRIES.items()}
    is_flagged = (
        version < _FREELY_QUEUED_FROM and _bits(device, _CAPABILITIES) & _CAN_BE_SIMULTANEOUS
    )
    properties = (ctypes.c_uint64 * 3)(_FLAGS, _SIMULTANEOUS, 0) if is_flagged else None
    try:
        _try(extension := Extension(entries, properties), context)
    except (DeviceError, cl.Error) as error:
        log.warning("%s launches kernels one by one: %s", device.name.strip(), error)
        return None
    return extension


def _version(device: cl.Device) -> tuple[int, ...]:
    if "cl_khr_command_buffer" not in device.extensions.split():
        return ()
    try:
        listed = device.extensions_with_version
    except (cl.Error, AttributeError):  # before OpenCL 3.0
        return ()
    packed = next((x.version for x in listed if x.name == "cl_khr_command_buffer"), 0)
    return packed >> 22, packed >> 12 & 0x3FF, packed & 0xFFF


def _bits(device: cl.Device, question: int) -> int:
    answer = ctypes.c_uint64()
    status = library.clGetDeviceInfo(
        handle(device), question, c_size_t(8), ctypes.byref(answer), None
    )
    return 0 if status else answer.value


def _try(extension: Extension, context: cl.Context) -> None:
    """Two replays must keep their order with each other, and with the copies around them."""
    queue, program = cl.CommandQueue(context), cl.Program(context, _TRIAL).build(cache_dir=False)
    buffer, one = cl.Buffer(context, cl.mem_flags.READ_WRITE, 4), (c_size_t * 3)(1, 1, 1)
    kernels = [cl.Kernel(program, "fold") for _ in range(3)]
    for digit, kernel in enumerate(kernels, 1):
        kernel.set_args(buffer, np.int32(digit))
    ranges = [Range(handle(kernel), 1, None, one, one) for kernel in kernels]
    commands, value = CommandBuffer(extension, queue, ranges, kernels), np.array([9], np.int32)
    written = cl.enqueue_copy(queue, buffer, value.copy(), is_blocking=False)
    replays = commands.enqueue() + commands.enqueue()
    cl.enqueue_copy(queue, value, buffer)
    written.wait()
    if not replays or value[0] != int("9" + "123" * replays):
        raise DeviceError("its command buffers failed a trial")
