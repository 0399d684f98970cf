"""A user's OpenCL C: its parameters, and the arguments that a launch gives them."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyopencl as cl

from gpurt.backends.gpu.native import Local, NativeLaunch, Parameter, require_within
from gpurt.backends.opencl.driver import reported
from gpurt.errors import DeviceError, InputError
from gpurt.tensor.tensor import Tensor

_DTYPES = {
    **{"char": "i1", "short": "i2", "int": "i4", "long": "i8"},
    **{"uchar": "u1", "ushort": "u2", "uint": "u4", "ulong": "u8"},
    **{"half": "f2", "float": "f4", "double": "f8"},
}


class NativeOpenClKernel:
    def __init__(self, program: cl.Program, entry: str, device: cl.Device) -> None:
        """The program was built with -cl-kernel-arg-info."""
        self.program, self._entry, self._device = program, entry, device
        if entry not in (names := program.kernel_names.split(";")):
            raise InputError(f"there is no kernel {entry!r}; the file has {', '.join(names)}")
        kernel = cl.Kernel(program, entry)
        self.parameters = [_parameter(kernel, position) for position in range(kernel.num_args)]

    def check(self, launch: NativeLaunch) -> None:
        with reported(f"bind the kernel {self._entry}"):
            self._kernel_with(launch, lambda x: None)

    def bound(self, launch: NativeLaunch) -> tuple[cl.Kernel, list[Any]]:
        """A kernel object with its arguments set, and those, which must outlive it."""
        with reported(f"bind the kernel {self._entry}"):
            return self._kernel_with(launch, _memory_of)

    def _kernel_with(
        self, launch: NativeLaunch, memory_of: Callable[[Tensor], cl.Buffer | None]
    ) -> tuple[cl.Kernel, list[Any]]:
        kernel, arguments = cl.Kernel(self.program, self._entry), list[Any]()
        for position, x in enumerate(launch.bound(self.parameters)):
            plain = cl.LocalMemory(x.nbytes) if isinstance(x, Local) else x
            arguments.append(memory_of(x) if isinstance(x, Tensor) else plain)
            kernel.set_arg(position, arguments[-1])
        self._check_limits(kernel, launch, arguments)
        return kernel, arguments

    def _check_limits(self, kernel: cl.Kernel, launch: NativeLaunch, arguments: list[Any]) -> None:
        device, asking = self._device, cl.kernel_work_group_info
        needed = max(
            kernel.get_work_group_info(asking.LOCAL_MEM_SIZE, device),
            sum(x.size for x in arguments if isinstance(x, cl.LocalMemory)),
        )
        require_within("{} bytes of local memory", [needed], [device.local_mem_size])
        require_within("workgroups of {}", [launch.workgroup_size], [device.max_work_group_size])
        require_within("workgroups of {}", launch.workgroup or (), device.max_work_item_sizes[:3])
        required = tuple(kernel.get_work_group_info(asking.COMPILE_WORK_GROUP_SIZE, device))
        if math.prod(required) and required != launch.workgroup:
            raise DeviceError(f"it requires workgroups of {required}, not {launch.workgroup}")


def _parameter(kernel: cl.Kernel, position: int) -> Parameter:
    asking, spaces = cl.kernel_arg_info, cl.kernel_arg_address_qualifier
    name, declared, space = (
        kernel.get_arg_info(position, question)
        for question in (asking.NAME, asking.TYPE_NAME, asking.ADDRESS_QUALIFIER)
    )
    if re.match(r"image\dd|sampler_t", declared):
        raise InputError(f"{name} is an {declared}, and only buffers and values can be passed")
    found = re.fullmatch(r"([a-z]+)(\d*)\s*\*?", declared.replace("unsigned ", "u"))
    dtype = np.dtype(_DTYPES[found[1]]) if found and found[1] in _DTYPES else None
    lanes = int(found[2] or 1) if found else 1
    if space != spaces.PRIVATE:
        return Parameter(name, "local" if space == spaces.LOCAL else "buffer", dtype, lanes)
    nbytes = None if dtype is None else dtype.itemsize * (lanes + (lanes == 3))
    return Parameter(name, "scalar", dtype, lanes, nbytes)


def _memory_of(x: Tensor) -> cl.Buffer:
    """To the buffer's end, since a driver may drop writes beyond it, which guards should see."""
    buffer, start = x.root.buffer, x.byte_offset
    return buffer.get_sub_region(start, buffer.size - start) if start and x.size else buffer
