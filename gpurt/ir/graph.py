"""Operands, nodes and graphs. Passes make new graphs."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from gpurt.ir.types import Domain, DType, Quantization, Shape, TensorType, byte_size, format_shape


@dataclass(eq=False, repr=False)
class Operand:
    """A value. It means the same in every graph that holds it, whichever node computes it there."""

    name: str
    dtype: DType
    shape: Shape
    domain: Domain = Domain.TENSOR
    value: np.ndarray | None = None  # read-only; set for constants
    # The unoptimised node that gave it its meaning: what a fused kernel is validated against.
    definition: "Node | None" = None
    fed: Callable[[], np.ndarray] | None = None  # for an input that follows from a run's sizes
    sizes: tuple[int, ...] | None = None  # its elements, if it is such a list of sizes

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return byte_size(self.dtype, self.shape)

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.shape, self.domain)

    @property
    def is_constant(self) -> bool:
        return self.value is not None

    def __repr__(self) -> str:
        return f"{self.name}: {self.dtype}[{format_shape(self.shape)}]"


def constant_operand(name: str, value: np.ndarray, domain: Domain = Domain.TENSOR) -> Operand:
    frozen = value.view()
    frozen.flags.writeable = False
    return Operand(name, value.dtype, value.shape, domain, frozen)


def memory_of(value: np.ndarray) -> tuple[int, int, DType]:
    """Equal for dense arrays that view the very same elements, whatever their shapes."""
    return value.__array_interface__["data"][0], value.nbytes, value.dtype


class Op(ABC):
    """An operation's attributes, as a frozen dataclass, with its shape rule and its cost."""

    name: ClassVar[str]
    # Its kernels store through RESULT, so following elementwise ops can be fused into them.
    takes_epilogue: ClassVar[bool] = False
    # Its output is best laid out like its largest input, rather than row-major.
    follows_layout: ClassVar[bool] = False
    # Its results can exceed fp16's range when its inputs do not, so precision="fp16" spares them.
    needs_range: ClassVar[bool] = False
    # It moves elements and does no arithmetic.
    only_moves: ClassVar[bool] = False
    # How many leading inputs it multiplies on tensor cores, where a narrow precision starts.
    matrix_inputs: ClassVar[int] = 0

    @abstractmethod
    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        """The outputs' types. Raises ModelError if the inputs do not fit."""

    def reduction_length(self, *inputs: TensorType) -> int:
        """How many terms make one output element."""
        return 1

    def flops(self, *inputs: TensorType) -> int:
        if self.only_moves:
            return 0
        per_term = 2 if self.matrix_inputs else 1
        elements = math.prod(self.infer(*inputs)[0].shape)
        return per_term * elements * self.reduction_length(*inputs)

    @property
    def head(self) -> "Op":
        """The op itself, without anything that was fused into it."""
        return self


class Source(NamedTuple):
    """A node of the user's model."""

    name: str
    op_type: str


@dataclass(frozen=True, eq=False)
class Node:
    op: Op
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    sources: tuple[Source, ...]
    backend: str | None = None  # set by placement and scheduling; views have none
    reason: str = ""  # why that backend
    keeps_fp32: bool = False  # `precision` does not apply to its arithmetic

    @property
    def output(self) -> Operand:
        (only,) = self.outputs
        return only

    @property
    def name(self) -> str:
        return self.sources[0].name

    @property
    def input_types(self) -> list[TensorType]:
        return [operand.type for operand in self.inputs]

    @functools.cached_property
    def flops(self) -> int:
        return self.op.flops(*self.input_types)

    @property
    def nbytes(self) -> int:
        """The least traffic: every input read once and every output written once."""
        return sum(operand.nbytes for operand in {*self.inputs, *self.outputs})


def merged_sources(nodes: Iterable[Node]) -> tuple[Source, ...]:
    return tuple(dict.fromkeys(source for node in nodes for source in node.sources))


class Rewrite(NamedTuple):
    """One pass over a graph. `validate` holds what it made against what it replaced."""

    name: str
    before: Sequence[Node]
    after: Sequence[Node]
    rules: Mapping[Operand, str]  # in a sweep of several, the one that made each result

    def name_at(self, results: Iterable[Operand]) -> str:
        return next((self.rules[y] for y in results if y in self.rules), self.name)


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in an order in which they can run. Make one with `gpurt.GraphBuilder`."""

    inputs: dict[str, Operand]
    nodes: Sequence[Node] = field(repr=False)
    outputs: dict[str, Operand]
    history: tuple[Rewrite, ...] = field(default=(), repr=False)

    def with_nodes(self, nodes: Sequence[Node]) -> "Graph":
        """The same interface, computed by those of `nodes` that the outputs need."""
        needed = set(self.outputs.values())
        kept = []
        for node in reversed(nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        return Graph(self.inputs, kept[::-1], self.outputs, self.history)

    def rewritten(
        self, name: str, nodes: Sequence[Node], rules: Mapping[Operand, str] = {}
    ) -> "Graph":
        """`with_nodes`, for a pass that changes how values are computed."""
        after = self.with_nodes(nodes).nodes
        if after == self.nodes:
            return self
        history = (*self.history, Rewrite(name, self.nodes, after, rules))
        return Graph(self.inputs, after, self.outputs, history)


@dataclass(frozen=True)
class ValueInfo:
    """A model's input or output. A size is a number, a name, or None if it is unknown."""

    name: str
    dtype: DType
    shape: tuple[int | str | None, ...] | None
    quantization: Quantization | None = None

    @property
    def static_shape(self) -> Shape | None:
        if self.shape is None:
            return None
        sizes = tuple(size for size in self.shape if isinstance(size, int))
        return sizes if len(sizes) == len(self.shape) else None
