"""Reads and writes numpy's files, and reads ONNX's tensors."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from gpurt.cli.output import save
from gpurt.errors import Error, InputError
from gpurt.ir.types import BFLOAT16


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """The arrays of a .npz file by name, or that of a .npy file by the file's stem."""
    if path.suffix.lower() == ".pb":
        return _read_tensor_proto(path)
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            arrays = {path.stem: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it holds pickled objects, or is no numpy file" if "pickle" in str(error) else error
        raise InputError(
            f"cannot read {path}: {cause}; save arrays of numbers with numpy.save or numpy.savez"
        ) from None
    if other := [name for name, array in arrays.items() if not isinstance(array, np.ndarray)]:
        raise InputError(f"{other[0]!r} in {path} is no array; save it with numpy.savez")
    return {name: _native(x) for name, x in arrays.items()}


def _native(x: np.ndarray) -> np.ndarray:
    """numpy's files have no name for bfloat16, and save it as two raw bytes."""
    if x.dtype == np.dtype("V2"):
        return x.view(BFLOAT16)
    return x.astype(x.dtype.newbyteorder("="), copy=False)


def _read_tensor_proto(path: Path) -> dict[str, np.ndarray]:
    """By the tensor's name, or else by the file's stem."""
    import onnx
    from google.protobuf.message import DecodeError

    from gpurt.frontends.onnx.tensors import array_of

    try:
        tensor = onnx.TensorProto.FromString(path.read_bytes())
        if not tensor.data_type:
            raise DecodeError("it has no element type")
        return {tensor.name or path.stem: array_of(tensor, path.parent)}
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (DecodeError, Error) as error:
        raise InputError(f"cannot read {path} as one ONNX TensorProto: {error}") from None


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """As numpy.savez does, which cannot take the names "file" and "allow_pickle"."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
    save(path, content.getvalue())
