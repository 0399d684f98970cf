"""A user's numpy function: its parameters' names, its results, and their types."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gpurt.errors import Error, InputError
from gpurt.ir.types import DTYPES, FLOAT32, FLOAT64, DType, TensorType, format_shape, is_float
from gpurt.runtime.feeds import suggestion
from gpurt.user_kernels.cases import Signature, is_shape

_BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return (
            []
            if isinstance(function, np.ufunc)
            else [*inspect.signature(function).parameters.values()]
        )
    except ValueError:  # it is built in
        return []


def called(what: str, function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    """One of the user's functions, whose errors become gpurt's."""
    try:
        return function(*arguments, **named)
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"`{what}` raised {type(error).__name__}: {error}") from error


class Reference:
    def __init__(
        self,
        function: Callable[..., Any],
        shape: Callable[..., Any] | None,
        dtypes: Sequence[DType],
    ) -> None:
        self._function, self._shape, self._dtypes = function, shape, dtypes
        self.updated: Sequence[int] = ()  # the inputs that are its results, if it returns nothing
        parameters = parameters_of(function)
        self._names = [x.name for x in parameters if x.kind in _BY_POSITION]
        self._defaults = {x.name: x.default for x in parameters if x.default is not x.empty}
        self._required = [
            x.name for x in parameters if x.kind is x.KEYWORD_ONLY and x.default is x.empty
        ]
        self._known_dtypes: dict[object, list[DType]] = {}
        self._known_types: dict[Signature, list[TensorType]] = {}

    @property
    def attribute_names(self) -> list[str]:
        return [*self._defaults, *self._required]

    def default(self, attribute: str) -> Any:
        return self._defaults.get(attribute)

    def name(self, position: int) -> str:
        return self._names[position] if position < len(self._names) else f"input{position}"

    def position(self, key: str | int, option: str) -> int:
        if isinstance(key, int) and 0 <= key < (len(self._names) or key + 1):
            return key
        if key not in self._names:
            raise InputError(
                f"`{option}` names {key!r}{suggestion(str(key), self._names)}, and the "
                f"reference's inputs are {', '.join(self._names) or 'known by position only'}"
            )
        return self._names.index(key)

    def attributes(self, signature: Signature) -> dict[str, Any]:
        """With the defaults of those that are given neither by name nor by position."""
        taken = self._names[: len(signature.inputs)]
        return {k: x for k, x in self._defaults.items() if k not in taken} | dict(
            signature.attributes
        )

    def __call__(self, signature: Signature, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        inputs = signature.with_arrays([x.copy() for x in arrays])  # it may work in place
        found = called("reference", self._function, *inputs, **dict(signature.attributes))
        if found is None and self.updated:
            found = [inputs[position] for position in self.updated]
        results = [np.asarray(y) for y in (found if isinstance(found, tuple | list) else [found])]
        if not results or any(y.dtype not in DTYPES for y in results):
            raise InputError(f"`reference` must give arrays of real numbers, not {found!r:.200}")
        return results

    def checked(self, signature: Signature, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Its results, if they have the shapes that it gave before or that `shape` promises."""
        results = self(signature, arrays)
        shapes = [y.shape for y in self.output_types(signature, arrays)]
        if [y.shape for y in results] != shapes:
            raise InputError(
                f"`reference` gives {', '.join(format_shape(y.shape) for y in results)}, and "
                f"{'`shape` gives' if self._shape else 'on other values it gave'} "
                f"{', '.join(map(format_shape, shapes))}"
            )
        return results

    def output_types(
        self, signature: Signature, arrays: Sequence[np.ndarray] = ()
    ) -> list[TensorType]:
        """The reference runs once for each shape or, given `shape`, once for each set of types."""
        if signature not in self._known_types:
            self._known_types[signature] = self._output_types(signature, arrays)
        return self._known_types[signature]

    def _output_types(self, signature: Signature, arrays: Sequence[np.ndarray]) -> list[TensorType]:
        kinds = (tuple(x.dtype for x in signature.types), signature.attributes)
        if self._shape is None or not (self._dtypes or kinds in self._known_dtypes):
            with np.errstate(all="ignore"):
                results = self(signature, arrays or [_plain(x) for x in signature.types])
            self._known_dtypes[kinds] = [_stored(y.dtype, signature.types) for y in results]
        shapes = self._shapes(signature) if self._shape else [y.shape for y in results]
        dtypes = list(self._dtypes or self._known_dtypes[kinds])
        dtypes *= len(shapes) if len(self._dtypes) == 1 else 1
        if len(dtypes) != len(shapes):
            raise InputError(f"there are shapes for {len(shapes)} outputs, and {len(dtypes)} types")
        return list(map(TensorType, dtypes, shapes))

    def _shapes(self, signature: Signature) -> list[tuple[int, ...]]:
        assert self._shape is not None
        shapes = signature.with_arrays([x.shape for x in signature.types])
        found = called(
            "shape", self._shape, *shapes, **taken_by(self._shape, self.attributes(signature))
        )
        listed = found if isinstance(found, list) and not is_shape(found) else [found]
        if not all(is_shape(x) and min(x, default=0) >= 0 for x in listed):
            raise InputError(f"`shape` must give a tuple of sizes, or a list of those: {found!r}")
        return [tuple(map(int, x)) for x in listed]


def taken_by(function: Callable[..., Any], named: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the function has parameters for."""
    parameters = parameters_of(function)
    if any(x.kind is x.VAR_KEYWORD for x in parameters):
        return dict(named)
    return {x.name: named[x.name] for x in parameters if x.name in named}


def _stored(dtype: DType, inputs: Sequence[TensorType]) -> DType:
    """A reference often computes in float64, when its kernel has nothing of that type."""
    floats = [x.dtype for x in inputs if is_float(x.dtype)]
    return max(floats, key=lambda x: x.itemsize, default=FLOAT32) if dtype == FLOAT64 else dtype


def _plain(type_: TensorType) -> np.ndarray:
    """Values that few functions refuse, for a model, whose own are not known yet."""
    if not is_float(type_.dtype):
        return np.zeros(type_.shape, type_.dtype)
    return np.asarray(np.random.default_rng(0).random(type_.shape, np.float32), type_.dtype)
