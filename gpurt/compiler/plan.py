"""What the compiler makes: steps on tensors, and where those lie in each backend's arena."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpurt.backends.base import Backend, Task
from gpurt.ir.dims import SizeClass, current, dims_in
from gpurt.ir.graph import Graph, Node, Operand
from gpurt.tensor.tensor import RootTensor, StateTensor, Tensor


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

    @property
    def size_class(self) -> SizeClass:
        """Its plan's, or one without sizes if nothing of the step varies."""
        descriptors = (x.descriptor for x in (*self.inputs, *self.outputs))
        varying = dims_in((self.node.op, *descriptors))
        return varying[0].size_class if varying else SizeClass({}, {})

    def in_latest_run(self) -> "Step":
        """With plain numbers for sizes, to report on."""
        if not self.size_class.varies:
            return self
        node = self.node
        plain = {x: _plain(x) for x in (*node.inputs, *node.outputs)}
        given, made = (tuple(map(plain.__getitem__, xs)) for xs in (node.inputs, node.outputs))
        return replace(
            self,
            node=replace(node, op=current(node.op), inputs=given, outputs=made),
            inputs=[x.in_latest_run() for x in self.inputs],
            outputs=[y.in_latest_run() for y in self.outputs],
        )


def _plain(x: Operand) -> Operand:
    return x if x.is_constant else replace(x, shape=current(x.shape), sizes=current(x.sizes))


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
    appended: dict[str, StateTensor]  # the outputs that lie in their state's own memory
