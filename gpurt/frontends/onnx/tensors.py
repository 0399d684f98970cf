"""ONNX's element types, tensors and value descriptions."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto

from gpurt.errors import ModelError, UnsupportedError
from gpurt.frontends.onnx.inline_data import OWN_FILE
from gpurt.frontends.onnx.narrow_weights import NARROW_TYPES
from gpurt.frontends.onnx.storage import Storage, location_of
from gpurt.ir.graph import ValueInfo
from gpurt.ir.limits import check_tensor
from gpurt.ir.mapped_files import unmapped
from gpurt.ir.types import DTYPES, INT8, DType, format_shape

_DTYPES = {int(onnx.helper.np_dtype_to_tensor_dtype(dtype)): dtype for dtype in DTYPES}


def dtype_of(element_type: int, owner: str = "its result") -> DType:
    if element_type not in _DTYPES:
        if element_type == 0 or element_type not in TensorProto.DataType.values():
            raise ModelError(f"{element_type} is no element type")
        name = TensorProto.DataType.Name(element_type).lower()
        raise UnsupportedError(f"tensors of {name} are not supported, and {owner} is one")
    return _DTYPES[element_type]


def array_of(
    tensor: TensorProto, storage: Storage | Path | None, widen: bool = False
) -> np.ndarray:
    """With `widen`, integers of 4 or 2 bits become int8. A path is the folder of external data."""
    if not isinstance(storage, Storage):
        with Storage(storage) as own:
            return unmapped(array_of(tensor, own, widen))
    shape = tuple(tensor.dims)
    if min(shape, default=0) < 0:
        raise ModelError(f"the tensor {tensor.name!r} cannot have the shape {format_shape(shape)}")
    named = f"the tensor {tensor.name!r}"
    dtype = (
        INT8 if widen and tensor.data_type in NARROW_TYPES else dtype_of(tensor.data_type, named)
    )
    check_tensor(dtype, shape, named)
    is_external = location_of(tensor) not in (None, OWN_FILE)
    if is_external and storage.folder is None:
        raise ModelError(
            f"the tensor {tensor.name!r} lies in an external file; load the model by its path"
        )
    try:
        return storage.read(tensor, _DTYPES.get(tensor.data_type)).astype(dtype, copy=False)
    except (OSError, ValueError, TypeError, RuntimeError, onnx.checker.ValidationError) as error:
        problem = (
            "needs its external data as a whole, regular file within the model's folder"
            if is_external
            else f"has data that contradicts its shape, {format_shape(shape)}"
        )
        raise ModelError(f"the tensor {tensor.name!r} {problem}: {error}") from None


def info_of(value: onnx.ValueInfoProto) -> ValueInfo:
    kind = value.type.WhichOneof("value")
    if kind != "tensor_type":
        if kind is None:
            raise ModelError(f"{value.name!r} has no type")
        raise UnsupportedError(f"{value.name!r} has a {kind}, and only tensors are supported")
    tensor = value.type.tensor_type
    shape = tuple(map(_size_of, tensor.shape.dim)) if tensor.HasField("shape") else None
    return ValueInfo(value.name, dtype_of(tensor.elem_type, repr(value.name)), shape)


def _size_of(dimension: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dimension.HasField("dim_value"):
        return dimension.dim_value if dimension.dim_value >= 0 else None
    return None if dimension.dim_param in ("", "?") else str(dimension.dim_param)
