"""Checks the caller's inputs against the model's."""

import difflib
import functools
import operator
import sys
from collections.abc import Container, Iterable, Mapping
from typing import Any

import numpy as np

from gpurt.backends.host_copies import copied
from gpurt.errors import InputError
from gpurt.ir.graph import ValueInfo
from gpurt.ir.types import BFLOAT16, DType, Shape, format_shape
from gpurt.ops.program import Program
from gpurt.runtime.device_arrays import as_cupy, is_cupy, is_on_device


class Feeds(dict[str, Any]):
    """Every input, defaults included, in the model's order, as numpy or CuPy arrays."""

    def __init__(self) -> None:
        self.on_device: dict[str, Any] = {}  # what the caller gave for each CuPy array


def checked_feeds(
    program: Program, feeds: Mapping[str, Any], optional: Container[str] = ()
) -> Feeds:
    if not isinstance(feeds, Mapping):
        raise InputError(
            f"inputs must be a dict of name to array, got a {type(feeds).__name__}; "
            f"the model takes {_listed(program.inputs)}"
        )
    names = dict.fromkeys(info.name for info in program.inputs)
    for name in feeds:
        if name not in names:
            raise InputError(
                f"the model has no input {name!r}{suggestion(str(name), names)}; "
                f"it takes {_listed(program.inputs)}"
            )
    checked = Feeds()
    for info in program.inputs:
        if info.name in feeds:
            checked[info.name] = _checked(info, _as_array(info, feeds[info.name]))
            if not isinstance(checked[info.name], np.ndarray):
                checked.on_device[info.name] = feeds[info.name]
        elif info.name in optional:
            continue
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
        return value if value.dtype.isnative else copied(value, value.dtype.newbyteorder("="))
    if is_cupy(value):
        return value
    if getattr(value, "requires_grad", False):  # no output takes part in autograd
        value = value.detach()
    try:
        if isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic):
            return _from_numbers(value, info.dtype)
        return as_cupy(value) if is_on_device(value) else _as_numpy(value)
    except (
        ArithmeticError,
        BufferError,
        ImportError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(f"the input {info.name!r} is no {info.dtype} array: {error}") from None


def _as_numpy(value: Any) -> np.ndarray:
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor) and value.dtype == torch.bfloat16:
        return np.asarray(value.view(torch.int16)).view(BFLOAT16)  # torch gives numpy no bfloat16
    return np.asarray(value)


def _from_numbers(value: Any, dtype: DType) -> np.ndarray:
    """Python's numbers have no width of their own, so they take the model's if they fit it."""
    numbers = np.asarray(value)
    if dtype.kind in "iu" and not np.can_cast(numbers.dtype, dtype):
        # One by one as Python's integers, for which numpy checks the range.
        exact = np.asarray(value, object)
        return np.array(list(map(operator.index, exact.flat)), dtype).reshape(exact.shape)
    with np.errstate(over="raise"):
        return numbers.astype(dtype, casting="same_kind" if numbers.size else "unsafe")


def _checked(info: ValueInfo, array: Any) -> Any:
    if array.dtype != info.dtype:
        raise InputError(
            f"the input {info.name!r} must be {info.dtype}, got {array.dtype}; "
            f"convert it with .astype('{info.dtype}')"
        )
    if info.shape is None or info.shape == array.shape:
        return array
    if not _fits(info.shape, array.shape):
        raise InputError(
            f"the input {info.name!r} must have the shape {format_shape(info.shape)}, "
            f"got {format_shape(array.shape)}"
        )
    return array


@functools.lru_cache(maxsize=64)  # a decoder's caches are all alike
def _fits(declared: tuple[int | str | None, ...], shape: Shape) -> bool:
    pairs = zip(declared, shape, strict=False)
    return len(declared) == len(shape) and not any(isinstance(a, int) and a != b for a, b in pairs)


def _listed(inputs: Iterable[ValueInfo]) -> str:
    shown = (
        f"{x.name!r} ({x.dtype}, {'any shape' if x.shape is None else format_shape(x.shape)})"
        for x in inputs
    )
    return ", ".join(shown) or "no inputs"
