"""What the compiler makes: steps on tensors, and where those lie in each backend's arena."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gpurt.backends.base import Backend, Task
from gpurt.ir.dims import SizeClass
from gpurt.ir.graph import Graph, Node
from gpurt.tensor.tensor import RootTensor, Tensor


class Transfer(Task):
    """A permute between backends. It passes through the host, which also changes the layout."""

    name = "transfer"

    def __init__(self, origin: Backend, source: Tensor, target: Backend, copy: Tensor) -> None:
        self.origin, self.source, self.target, self.copy = origin, source, target, copy

    def run(self) -> None:
        self.target.write(self.copy, self.origin.read(self.source))


@dataclass(eq=False)
class Step:
    """A node that launches something. A permute's input and output are the same operand."""

    node: Node
    backend: Backend
    inputs: list[Tensor]  # one for each of the node's inputs
    outputs: list[Tensor]
    task: Task
    after: frozenset[int]  # the steps that write its inputs, and any whose memory it takes over

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def op(self) -> str:
        return self.node.op.name

    @property
    def launcher(self) -> object:
        """Neighbouring steps with the same launcher can share a recording."""
        return self.task if isinstance(self.task, Transfer) else self.backend

    @property
    def source_names(self) -> list[str]:
        return list(dict.fromkeys(source.name for source in self.node.sources))


class Address(NamedTuple):
    buffer: int  # an arena may span several
    start: int


@dataclass(frozen=True)
class MemoryPlan:
    addresses: dict[RootTensor, Address]
    buffer_bytes: dict[str, list[int]]  # by backend
    peak_live_bytes: int  # of unpadded roots, weights aside, when the steps run in order

    @property
    def arena_bytes(self) -> int:
        return sum(map(sum, self.buffer_bytes.values()))


@dataclass(frozen=True, eq=False)
class Plan:
    graph: Graph
    backends: Mapping[str, Backend]
    inputs: dict[str, Tensor]  # dense, in the model's types; unused inputs have none
    outputs: dict[str, Tensor]  # likewise; constants and passed-through inputs have none
    steps: list[Step]  # in an order in which they can run
    executor: str
    memory: MemoryPlan
    size_class: SizeClass
