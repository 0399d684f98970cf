"""How lowerings register themselves, and what they are given."""

import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np

from gpurt.backends.base import BackendOptions, StorageFormat
from gpurt.backends.gpu.device import Capabilities
from gpurt.backends.gpu.faults import Faults
from gpurt.backends.gpu.launch import Result, SizedTable, Variant
from gpurt.ir.dims import current, dims_in
from gpurt.ir.graph import Node, Op
from gpurt.ir.types import DType, Shape
from gpurt.ops.elementwise import Fused
from gpurt.tensor.descriptor import Descriptor
from gpurt.tensor.tensor import ConstantTensor, DeferredConstant, RootTensor, Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Target:
    """Where a node is to run."""

    backend: str
    device: Capabilities
    options: BackendOptions
    faults: Faults
    tables: MutableMapping[Hashable, Tensor] = field(default_factory=weakref.WeakValueDictionary)


@dataclass(frozen=True)
class LoweringContext:
    """A node with its tensors."""

    target: Target
    node: Node
    all_inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    wanted: str = ""  # the name of the only variant that is asked for

    @property
    def device(self) -> Capabilities:
        return self.target.device

    @property
    def inputs(self) -> Sequence[Tensor]:
        """The op's own inputs, without those of its epilogue."""
        op = self.node.op
        return self.all_inputs[: op.arity] if isinstance(op, Fused) else self.all_inputs

    @property
    def result(self) -> Result:
        """The only output, with whatever was fused after the op."""
        op, (output,) = self.node.op, self.outputs
        if not isinstance(op, Fused):
            return Result(output)
        sides = tuple(side.broadcast(output.shape) for side in self.all_inputs[op.arity :])
        return Result(output, op.epilogue, sides)

    def scratch(self, dtype: DType, shape: Shape) -> RootTensor:
        """Temporary memory. List it in the Variant that uses it."""
        return RootTensor(self.target.backend, dtype, shape)

    def table(self, value: np.ndarray) -> Tensor:
        """A constant that the lowering has computed. Equal ones share their memory."""
        table = ConstantTensor(self.target.backend, value.dtype, value)
        return self.target.tables.setdefault((value.dtype, value.shape, value.tobytes()), table)

    def table_of(
        self, dtype: DType, shape: Shape, compute: Callable[..., Any], *arguments: Hashable
    ) -> Tensor:
        """`compute(*arguments)`. If those hold Dims, the host computes it for each run's sizes."""

        def value() -> np.ndarray:
            return np.asarray(compute(*current(arguments)), dtype)

        if not (dims := dims_in(arguments)):
            return self.table(value())
        table = SizedTable(self.target.backend, dtype, shape, dims[0].size_class, value)
        return self.target.tables.setdefault((compute, arguments), table)


def packed(
    constant: Tensor,
    pack: Callable[..., np.ndarray],
    *settings: Hashable,
    shape: Shape | None = None,
) -> Tensor:
    """`pack(value, *settings)` as a dense constant, which all plans share.

    Give the result's `shape` unless it is a view or is small. It is then made only to be uploaded.
    """
    assert isinstance(constant, ConstantTensor)
    key, given, kind = (pack, settings), constant.maker(), (constant.backend, constant.dtype)
    if key not in constant.packings:
        constant.packings[key] = (
            ConstantTensor(*kind, pack(given(), *settings))
            if shape is None
            else DeferredConstant(*kind, shape, lambda: pack(given(), *settings))
        )
    return constant.packings[key]


class Registry(Generic[_Function]):
    """Functions by op type. Used as a decorator; a higher `priority` is asked first."""

    def __init__(self) -> None:
        self._entries: dict[type[Op], list[tuple[int, _Function]]] = defaultdict(list)

    def __call__(self, op_type: type[Op], priority: int = 0) -> Callable[[_Function], _Function]:
        def register(function: _Function) -> _Function:
            self._entries[op_type].append((priority, function))
            self._entries[op_type].sort(key=lambda entry: -entry[0])
            return function

        return register

    def of(self, op: Op) -> Iterator[_Function]:
        return (function for _, function in self._entries.get(type(op), ()))


# Yields the variants whose preconditions hold, best first. Priority 0 must take any strides.
lowering = Registry[Callable[[Any, LoweringContext], Iterable[Variant]]]()
# Says why a node cannot run, if it cannot.
refusal = Registry[Callable[[Any, Node, Target], str | None]]()
# Names the format in which a fast kernel needs input number `position`, if it is not given so.
input_format = Registry[Callable[[Any, Node, int, Descriptor, Target], StorageFormat | None]]()
