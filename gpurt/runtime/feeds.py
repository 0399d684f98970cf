"""Checks the caller's inputs against the model's."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gpurt.errors import InputError
from gpurt.ir.graph import ValueInfo
from gpurt.ir.types import format_shape
from gpurt.ops.program import Program

_DLPACK_CUDA = 2


def checked_feeds(program: Program, feeds: Mapping[str, Any]) -> dict[str, Any]:
    """Every input, defaults included, in the model's order, as numpy or CuPy arrays."""
    if not isinstance(feeds, Mapping):
        raise InputError(
            f"inputs must be a dict of name to array, got a {type(feeds).__name__}; "
            f"the model takes {_listed(program.inputs)}"
        )
    names = [info.name for info in program.inputs]
    for name in feeds:
        if name not in names:
            raise InputError(
                f"the model has no input {name!r}{suggestion(str(name), names)}; "
                f"it takes {_listed(program.inputs)}"
            )
    checked = {}
    for info in program.inputs:
        if info.name in feeds:
            checked[info.name] = _checked(info, _as_array(info, feeds[info.name]))
        elif info.name in program.defaults:
            checked[info.name] = program.defaults[info.name]
        else:
            raise InputError(f"the input {_listed([info])} is missing")
    return checked


def suggestion(name: str, candidates: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(dict.fromkeys(candidates)), n=3)
    return f" (did you mean {' or '.join(map(repr, close))}?)" if close else ""


def _as_array(info: ValueInfo, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value if value.dtype.isnative else value.astype(value.dtype.newbyteorder("="))
    if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == _DLPACK_CUDA:
        import cupy

        return value if isinstance(value, cupy.ndarray) else cupy.from_dlpack(value)
    try:
        if isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic):
            # Python's numbers have no width of their own.
            return np.asarray(value).astype(info.dtype, casting="same_kind")
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"the input {info.name!r} is no {info.dtype} array: {error}") from None


def _checked(info: ValueInfo, array: Any) -> Any:
    if array.dtype != info.dtype:
        raise InputError(
            f"the input {info.name!r} must be {info.dtype}, got {array.dtype}; "
            f"convert it with .astype('{info.dtype}')"
        )
    if info.shape is None or info.shape == array.shape:
        return array
    fixed = zip(info.shape, array.shape, strict=False)
    if len(info.shape) != array.ndim or any(isinstance(a, int) and a != b for a, b in fixed):
        raise InputError(
            f"the input {info.name!r} must have the shape {format_shape(info.shape)}, "
            f"got {format_shape(array.shape)}"
        )
    return array


def _listed(inputs: Iterable[ValueInfo]) -> str:
    shown = (
        f"{x.name!r} ({x.dtype}, {'any shape' if x.shape is None else format_shape(x.shape)})"
        for x in inputs
    )
    return ", ".join(shown) or "no inputs"
