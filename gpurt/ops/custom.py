"""Ops that users define with `gpurt.register_op` or `gpurt.Kernel`."""

import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gpurt.errors import Error, ModelError, UnsupportedError
from gpurt.ir.graph import Op, Source
from gpurt.ir.types import DType, Shape, TensorType


@dataclass(frozen=True)
class Definition:
    shape: Callable[..., Any]
    reference: Callable[..., Any]
    launch: Callable[..., Mapping[str, float]] | None
    kernel: Path
    dtype: DType | None
    flops: Callable[..., float] | None = None


DEFINITIONS: dict[str, Definition] = {}


@dataclass(frozen=True)
class Custom(Op):
    key: str  # its domain and op type, as "example.RmsNorm"
    attributes: tuple[tuple[str, Any], ...]

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.key.rpartition(".")[2].lower()

    @property
    def definition(self) -> Definition:
        if self.key not in DEFINITIONS:
            raise UnsupportedError(f"the op {self.key} is not registered; pass its file as --ops")
        return DEFINITIONS[self.key]

    def call(self, what: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """One of the user's functions, whose errors become gpurt's."""
        try:
            return function(*arguments, **dict(self.attributes))
        except Error:
            raise
        except Exception as error:
            raise ModelError(f"the {what} of {self.key} raised {error!r}") from error

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        found = self.call("shape rule", self.definition.shape, *(x.shape for x in inputs))
        dtype = self.definition.dtype or inputs[0].dtype
        shapes = found if isinstance(found, list) else [found]
        return [TensorType(dtype, self._checked(shape)) for shape in shapes]

    def _checked(self, shape: Any) -> Shape:
        if isinstance(shape, tuple) and all(hasattr(n, "__index__") and n >= 0 for n in shape):
            return tuple(map(int, shape))
        raise ModelError(
            f"the shape rule of {self.key} must give a tuple of sizes, "
            f"or a list of those for several outputs; got {shape!r}"
        )

    def reduction_length(self, *inputs: TensorType) -> int:
        """A guess, for the tolerance: it may sum along any one axis."""
        return max((size for x in inputs for size in x.shape), default=1)

    def flops(self, *inputs: TensorType) -> int:
        if (count := self.definition.flops) is None:
            return 0  # unknown
        found = self.call("flops", count, *(tuple(map(int, x.shape)) for x in inputs))
        if not (isinstance(found, numbers.Real) and 0 <= float(found) < math.inf):
            raise ModelError(f"the flops of {self.key} must give a count, got {found!r}")
        return int(float(found))


class CustomWithEpilogue(Custom):
    """Its kernel stores through RESULT."""

    takes_epilogue = True


KERNELS: dict[str, Any] = {}  # each a Registration of user_kernels/op.py


@dataclass(frozen=True)
class UserKernel(Op):
    key: str
    attributes: tuple[tuple[str, Any], ...]

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.key.rpartition(".")[2].lower()

    @property
    def kernel(self) -> Any:
        if self.key not in KERNELS:
            raise UnsupportedError(f"the op {self.key} is not registered; pass its file as --ops")
        return KERNELS[self.key]

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        return list(self.kernel.output_types(self, inputs))

    def reduction_length(self, *inputs: TensorType) -> int:
        """A guess: it may sum along any one axis."""
        return max((size for x in inputs for size in x.shape), default=1)

    def flops(self, *inputs: TensorType) -> int:
        return int(self.kernel.flops(self, inputs))


class Registered(NamedTuple):
    """How any frontend makes a user's op."""

    kind: type[Custom] | type[UserKernel]
    key: str
    defaults: Mapping[str, Any]  # of all the attributes that a node may have. None leaves one out

    def op(self, given: Mapping[str, Any]) -> Op:
        if unknown := given.keys() - self.defaults.keys():
            raise UnsupportedError(f"the attribute {min(unknown)!r} is not supported")
        values = {**self.defaults, **given}
        pairs = ((key, tuple(x) if isinstance(x, list) else x) for key, x in values.items())
        kept = (pair for pair in pairs if pair[1] is not None or self.kind is not UserKernel)
        return self.kind(self.key, tuple(kept))


REGISTERED: dict[str, Registered] = {}


def backends_of_kernels(sources: Iterable[Source]) -> list[str]:
    """Of the Kernels among these nodes that only one API can compile."""
    types = {source.op_type.rpartition(".")[2] for source in sources}
    used = (
        key
        for key, x in REGISTERED.items()
        if x.kind is UserKernel and key.rpartition(".")[2] in types
    )
    return list(filter(None, (KERNELS[key].only_backend for key in used)))


def registered(name: str) -> Registered | None:
    """By its whole name or, where only one op has that, by its op type."""
    alike = [x for key, x in REGISTERED.items() if key.rpartition(".")[2] == name]
    return REGISTERED.get(name, alike[0] if len(alike) == 1 else None)
