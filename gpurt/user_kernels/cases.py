"""The arguments of one call of a kernel, and what is known of them before a run."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from gpurt.errors import InputError
from gpurt.ir.types import BOOL, DTYPES, INT8, DType, Shape, TensorType, format_shape, is_float
from gpurt.validation.families.values import (
    FIXED,
    GENERAL,
    RANDOM,
    SORTED,
    InputDomain,
    family_inputs,
)

_FAMILIES = (*GENERAL, "mixed magnitudes", *SORTED)
_SMALL_INTEGERS = InputDomain((RANDOM,), low=0, high=100)


class Placeholder:
    """Stands for an input in `launch`. A launch is recorded once and replayed on other values."""

    def __init__(self, name: str, type_: TensorType) -> None:
        self.name, self.dtype, self.shape = name, type_.dtype, type_.shape
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.itemsize, self.nbytes = self.dtype.itemsize, self.size * self.dtype.itemsize
        self.strides = tuple(
            self.itemsize * math.prod(self.shape[axis + 1 :]) for axis in range(self.ndim)
        )

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return self.name

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise InputError(f"`launch` can see the shape and the type of {self.name}, not its values")

    __array__ = __getitem__ = __float__ = __int__ = __bool__ = max = min = item = _refuse


class Signature(NamedTuple):
    """All that a launch may depend on. Numbers among the inputs stand as they are."""

    inputs: tuple[Any, ...]
    attributes: tuple[tuple[str, Any], ...] = ()

    @property
    def types(self) -> list[TensorType]:
        return [x for x in self.inputs if isinstance(x, TensorType)]

    @property
    def arrays(self) -> dict[int, TensorType]:
        """By their positions among all the inputs."""
        return {i: x for i, x in enumerate(self.inputs) if isinstance(x, TensorType)}

    @property
    def elements(self) -> int:
        return sum(math.prod(x.shape) for x in self.types)

    def with_arrays(self, arrays: Sequence[Any]) -> list[Any]:
        given = iter(arrays)
        return [next(given) if isinstance(x, TensorType) else x for x in self.inputs]

    def __str__(self) -> str:
        shown = (
            f"{x.dtype}[{format_shape(x.shape)}]" if isinstance(x, TensorType) else str(x)
            for x in self.inputs
        )
        return ", ".join([*shown, *(f"{name}={value}" for name, value in self.attributes)])


class Case(NamedTuple):
    signature: Signature
    arrays: list[np.ndarray]
    is_random: bool = False  # it was given as shapes

    @classmethod
    def of(cls, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> "Case":
        given = [x if is_number(x) else as_array(x) for x in inputs]
        types = (x if is_number(x) else TensorType(x.dtype, x.shape) for x in given)
        signature = Signature(tuple(types), hashable(attributes))
        return cls(signature, [x for x in given if not is_number(x)])


def hashable(attributes: Mapping[str, Any]) -> tuple[tuple[str, Any], ...]:
    for name, value in attributes.items():
        if isinstance(value, np.ndarray):
            raise InputError(f"give arrays by position, not by name as {name}")
    return tuple((key, tuple(x) if isinstance(x, list) else x) for key, x in attributes.items())


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Number | np.generic)


def is_shape(value: Any) -> bool:
    return isinstance(value, tuple | list) and all(isinstance(n, numbers.Integral) for n in value)


def as_array(value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"a kernel's inputs are numpy arrays or numbers: {error}") from None
    if array.dtype not in DTYPES:
        raise InputError(f"arrays of {array.dtype} are not supported; view one as plain numbers")
    return array


def split(case: Any) -> tuple[list[Any], Mapping[str, Any]]:
    """Its inputs, and the dict of attributes that may end it. A lone input needs no tuple."""
    entries = [case] if is_shape(case) or not isinstance(case, tuple | list) else list(case)
    attributes = entries.pop() if isinstance(entries[-1], Mapping) else {}
    if any(is_shape(x) and min(x, default=0) < 0 for x in entries):
        raise InputError(f"a shape cannot have a negative size, as in {entries}")
    return entries, attributes


def domain_of(dtype: DType, given: Any) -> InputDomain:
    """Wide integers may be indices or counts, so they stay as they are unless given a range."""
    if given is ...:
        return InputDomain(_FAMILIES) if is_float(dtype) or dtype in (INT8, BOOL) else FIXED
    if given is None:
        return FIXED
    return InputDomain(_FAMILIES, given[0], given[1], nan=False)


def generated(type_: TensorType, domain: InputDomain, seed: int) -> np.ndarray:
    shape: Shape = type_.shape
    if domain is FIXED:
        domain = (
            InputDomain() if is_float(type_.dtype) or type_.dtype.itemsize == 1 else _SMALL_INTEGERS
        )
    # The families seed each input by its position, and begin with random values.
    blanks = [np.zeros(0, type_.dtype)] * seed + [np.zeros(shape, type_.dtype)]
    drawn = family_inputs(blanks, [FIXED] * seed + [domain])
    return next(drawn, ("", blanks))[1][-1]
