"""Tensors on the host or on a CUDA device, and their binding to a session's inputs and outputs."""

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import onnx

from gpurt.backends.registry import absence
from gpurt.compat.onnxruntime._errors import InvalidArgument
from gpurt.errors import DeviceError, InputError
from gpurt.frontends.onnx.tensors import dtype_of
from gpurt.ir.types import DType, format_shape
from gpurt.runtime.device_arrays import as_cupy, is_cupy, is_on_device

if TYPE_CHECKING:
    from gpurt.compat.onnxruntime._session import InferenceSession


@functools.cache
def type_name(dtype: DType) -> str:
    element = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(dtype))
    return f"tensor({element.lower()})"


def _dtype(element_type: Any) -> DType:
    """From a numpy type, or ONNX's number for one."""
    return dtype_of(element_type) if isinstance(element_type, int) else np.dtype(element_type)


def _cupy(device_type: str) -> Any:
    if device_type.lower() not in ("cuda", "gpu"):
        raise InputError(f"a value lies on 'cpu' or on 'cuda', got {device_type!r}")
    if reason := absence("cuda"):
        raise DeviceError(f"a value cannot lie on 'cuda': {reason}")
    import cupy

    return cupy


def on_device(array: Any, device_type: str = "cpu", device_id: int = 0) -> Any:
    """The array itself, if it is there already."""
    if device_type.lower() == "cpu":
        return array if isinstance(array, np.ndarray) else array.get()
    if device_type == "cuda" and is_cupy(array) and array.data.device_id == device_id:
        return array
    cupy = _cupy(device_type)
    with cupy.cuda.Device(device_id):
        return cupy.asarray(array)


def _at_address(
    device_type: str, device_id: int, element_type: Any, shape: Sequence[int], address: int
) -> Any:
    dtype = _dtype(element_type)
    nbytes = dtype.itemsize * math.prod(shape)
    if nbytes and not address:
        raise InputError("buffer_ptr is null")
    if device_type.lower() == "cpu":
        data = memoryview((ctypes.c_byte * nbytes).from_address(address))
        return np.frombuffer(data, dtype).reshape(shape)
    cupy = _cupy(device_type)
    memory = cupy.cuda.UnownedMemory(address, nbytes, None, device_id)
    return cupy.ndarray(tuple(shape), dtype, cupy.cuda.MemoryPointer(memory, 0))


class _Capsule(NamedTuple):
    """numpy takes a bare capsule only from an object that offers it."""

    capsule: Any

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


def _from_dlpack(data: Any) -> Any:
    if hasattr(data, "__dlpack__"):
        return as_cupy(data) if is_on_device(data) else np.from_dlpack(data)
    if type(data).__name__ != "PyCapsule":
        raise TypeError(f"a {type(data).__name__} is no DLPack tensor or capsule")
    try:
        array = np.from_dlpack(_Capsule(data))
    except (BufferError, RuntimeError):  # it is not on the host, and is still unused
        if absence("cuda"):
            raise
        return _cupy("cuda").from_dlpack(data)
    # numpy makes it read-only, as a bare capsule cannot say whether it is.
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


class OrtValue:
    """Wraps a numpy or a CuPy array."""

    def __init__(self, array: Any) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: np.ndarray, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        """On the host, it shares the memory of an array that is contiguous."""
        return cls(on_device(np.asarray(numpy_obj, order="C"), device_type, device_id))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: np.ndarray, /, onnx_element_type: int
    ) -> "OrtValue":
        """Takes the array's bits as that type, such as those of uint16 as bfloat16."""
        dtype = dtype_of(onnx_element_type, "the value")
        if data.itemsize != dtype.itemsize:
            raise InputError(f"an array of {data.dtype} cannot hold the bits of {dtype}")
        return cls.ortvalue_from_numpy(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        return cls(on_device(np.zeros(shape, _dtype(element_type)), device_type, device_id))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        """Shares the memory of a tensor or a capsule, on the host or on a CUDA device."""
        try:
            array = _from_dlpack(data)
        except (BufferError, RuntimeError, ValueError) as error:
            raise InvalidArgument(f"the tensor cannot be shared through DLPack: {error}") from None
        if not array.flags.c_contiguous:
            raise InvalidArgument("a value's tensor must be contiguous")
        return cls(array)

    def to_dlpack(self) -> Any:
        return self._array.__dlpack__()

    def numpy(self) -> np.ndarray:
        return np.asarray(on_device(self._array))

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_name(self._array.dtype)

    def element_type(self) -> int:
        return int(onnx.helper.np_dtype_to_tensor_dtype(self._array.dtype))

    def tensor_size_in_bytes(self) -> int:
        return int(self._array.nbytes)

    def device_name(self) -> str:
        return "cpu" if isinstance(self._array, np.ndarray) else "cuda"

    def data_ptr(self) -> int:
        return int(self._array.ctypes.data if self.device_name() == "cpu" else self._array.data.ptr)

    def is_tensor(self) -> bool:
        return True

    has_value = is_tensor

    def is_sparse_tensor(self) -> bool:
        return False

    is_tensor_sequence = is_sparse_tensor

    def update_inplace(self, np_arr: Any) -> None:
        own, new = self._array, array_of(np_arr)
        if (new.dtype, new.shape) != (own.dtype, own.shape):
            raise InputError(
                f"a value of {own.dtype}, {format_shape(own.shape)} "
                f"cannot take one of {new.dtype}, {format_shape(new.shape)}"
            )
        device_id = 0 if isinstance(own, np.ndarray) else own.device.id
        own[...] = on_device(new, self.device_name(), device_id)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()


class OrtValueVector(list[OrtValue]):
    def push_back(self, value: Any) -> None:
        self.append(value if isinstance(value, OrtValue) else OrtValue.from_dlpack(value))

    def element_type_at(self, index: int) -> int:
        return self[index].element_type()

    def dlpack_at(self, index: int) -> Any:
        return self[index].to_dlpack()

    def to_dlpacks(self, to_tensor: Callable[[Any], Any] | None) -> list[Any]:
        """Capsules, or what `to_tensor` makes of each."""
        capsules = [value.to_dlpack() for value in self]
        return list(map(to_tensor, capsules)) if to_tensor else capsules


def array_of(value: Any) -> Any:
    return value._array if isinstance(value, OrtValue) else value


class IOBinding:
    """Bound memory is read and written by each `run_with_iobinding`, which waits for the device."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._places: dict[str, OrtValue | tuple[str, int]] = {}  # memory, or just a device
        self._outputs: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: np.ndarray) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self._inputs[name] = _at_address(device_type, device_id, element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._places[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self._places[name] = (device_type, device_id)
        elif element_type is None or shape is None:
            raise InputError(f"to bind {name!r} to a buffer, give its element_type and shape")
        else:
            array = _at_address(device_type, device_id, element_type, shape, buffer_ptr)
            self._places[name] = OrtValue(array)

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        return list(self._outputs)

    def get_outputs_as_ortvaluevector(self) -> OrtValueVector:
        return OrtValueVector(self._outputs)

    def copy_outputs_to_cpu(self) -> list[np.ndarray]:
        return [value.numpy().copy() for value in self._outputs]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._places.clear()
        self._outputs = []

    def synchronize_inputs(self) -> None:
        """Waits for the work of all streams on each device that holds a bound value."""
        arrays = filter(is_cupy, map(array_of, (*self._inputs.values(), *self._outputs)))
        for array in {x.data.device_id: x for x in arrays}.values():
            array.device.synchronize()

    synchronize_outputs = synchronize_inputs

    def _run(self) -> None:
        if not self._places:
            raise InputError("no output is bound; call bind_output first")
        results = self._session._compute(list(self._places), self._inputs)
        self._outputs = []
        for place, result in zip(self._places.values(), results, strict=True):
            if isinstance(place, OrtValue):
                place.update_inplace(result)
                self._outputs.append(place)
            else:
                self._outputs.append(OrtValue(on_device(result, *place)))
        self.synchronize_outputs()
        self._session._raise_faults()
