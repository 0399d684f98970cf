"""Launches of kernels in an API's own language, which are compiled as their authors wrote them."""

import functools
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from gpurt.backends.gpu.codegen.dialect import BufferParameter, NativeProgram, Source
from gpurt.backends.gpu.launch import Launch
from gpurt.errors import DeviceError, InputError
from gpurt.ir.types import DType, is_float
from gpurt.tensor.tensor import Tensor

Extent = tuple[int, int, int]


class Parameter(NamedTuple):
    """As the compiler reports it."""

    name: str
    kind: Literal["buffer", "scalar", "local"]
    dtype: DType | None = None  # of its elements; None for structures and the like
    lanes: int = 1
    nbytes: int | None = None  # of a scalar


class Local(NamedTuple):
    """For a `__local` pointer of OpenCL's."""

    nbytes: int


@dataclass(frozen=True, kw_only=True)
class NativeLaunch(Launch):
    """Its tensors are dense, and start their roots."""

    program: NativeProgram
    grid: Extent
    workgroup: Extent | None  # a shader may fix its own
    values: tuple[Any, ...]  # in the kernel's order. A string names one of `arguments`
    written: frozenset[str]
    local_bytes: tuple[int, ...] = ()  # for the `__local` pointers without a value

    @functools.cached_property
    def source(self) -> Source:
        """Its text is a key: the program holds more than the file's."""
        buffers = [
            BufferParameter(k, x, k in self.written) for k, x in self.named_tensors().items()
        ]
        return Source(self.program.entry, repr(self.program), buffers, [], native=self.program)

    def bound(self, parameters: Sequence[Parameter]) -> list[Tensor | Local | bytes | None]:
        """What each parameter gets. A number is converted to the type that is declared for it."""
        values, sizes = list(self.values), list(self.local_bytes)
        if not any(isinstance(x, Local) for x in values):
            places = [i for i, parameter in enumerate(parameters) if parameter.kind == "local"]
            if len(places) != len(sizes):
                raise InputError(
                    f"{self.program.entry} has {len(places)} `__local` pointer(s), and "
                    f"`shared_bytes` gives {len(sizes)} size(s)"
                )
            for place, size in zip(places, sizes, strict=True):
                values.insert(place, Local(size))
        if len(values) != len(parameters):
            raise InputError(
                f"{self.program.entry} takes {len(parameters)} arguments "
                f"({', '.join(x.name for x in parameters)}), and is given {len(values)} "
                f"({', '.join(map(_shown, values))})"
            )
        return [self._fitted(*pair) for pair in zip(parameters, values, strict=True)]

    def _fitted(self, parameter: Parameter, value: Any) -> Tensor | Local | bytes | None:
        if parameter.kind == "local" and isinstance(value, Local):
            return value
        if parameter.kind == "buffer" and value is None:
            return None
        given = _shown(value)
        if parameter.kind == "buffer" and isinstance(value, str):
            tensor = self.named_tensors()[value]
            if _may_point_at(parameter, tensor.dtype):
                return tensor
            given = f"{value}, which holds {tensor.dtype}"
            given += "; the reference gives that type, unless `dtype` does" * (
                value in self.written
            )
        elif parameter.kind == "scalar" and (packed := _packed(parameter, value)) is not None:
            return packed
        raise InputError(
            f"{parameter.name} of {self.program.entry} is {_declared(parameter)}, "
            f"and is given {given}"
        )


class NativeKernel(Protocol):
    parameters: list[Parameter]

    def check(self, launch: NativeLaunch) -> None:
        """Raises an error if the arguments do not fit the kernel, or the launch the device."""


def require_within(what: str, sizes: Sequence[int], limits: Sequence[int]) -> None:
    """Drivers answer with a bare status, or abort the process, or check nothing."""
    if any(size > limit for size, limit in zip(sizes, limits, strict=True)):
        asked, allowed = (" x ".join(f"{n:,}" for n in x) for x in (sizes, limits))
        raise DeviceError(f"it needs {what.format(asked)}, and may have {allowed}")


def _may_point_at(parameter: Parameter, stored: DType) -> bool:
    """Integers and vectors often carry narrower elements' bits, and bytes any."""
    element = parameter.dtype
    if element is None or element.itemsize == 1:
        return True
    if is_float(element) and (parameter.lanes == 1 or element.itemsize == stored.itemsize):
        return element == stored
    if stored.kind in "iu" and stored.itemsize == 4 and parameter.lanes == 1:
        return element.itemsize == 4
    return stored.itemsize <= element.itemsize


def _packed(parameter: Parameter, value: Any) -> bytes | None:
    """None if the parameter cannot hold the value."""
    if value is None or isinstance(value, str | Local):
        return None
    dtype, given = parameter.dtype, np.asarray(value)
    if dtype is None or given.dtype.names:
        exact = isinstance(value, np.generic | np.ndarray | bytes)
        return given.tobytes() if exact and parameter.nbytes in (None, given.nbytes) else None
    if given.size != parameter.lanes or not (is_float(given.dtype) or given.dtype.kind in "iub"):
        return None
    with np.errstate(all="ignore"):
        converted = given.astype(dtype)
    if not is_float(dtype) and (is_float(given.dtype) or (converted != given).any()):
        return None
    return converted.tobytes().ljust(parameter.nbytes or 0, b"\0")  # three lanes take four's room


def _declared(parameter: Parameter) -> str:
    lanes = f"{parameter.lanes} x " * (parameter.lanes > 1)
    if parameter.kind == "local":
        return "a pointer to local memory"
    if parameter.kind == "buffer":
        return "a pointer" if parameter.dtype is None else f"a pointer to {lanes}{parameter.dtype}"
    if parameter.dtype is None:
        size = f" of {parameter.nbytes} bytes" if parameter.nbytes else ""
        return f"a value{size} that only a numpy scalar or record can stand for"
    return f"a value of {lanes}{parameter.dtype}"


def _shown(value: Any) -> str:
    if isinstance(value, str | numbers.Number):
        return str(value)
    return f"an array of {value.size}" if isinstance(value, np.ndarray) else repr(value)
