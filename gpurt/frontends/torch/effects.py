"""Divides a graph into what a Session computes and what PyTorch must do after it.

A Session's outputs are new arrays. A caller can tell those from PyTorch's where a graph writes to
an argument, returns a view of one, or returns two views of one tensor. So the Session computes
the tensors behind such views, and a small graph, the tail, writes them back and takes the views.
"""

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from gpurt.errors import UnsupportedError
from gpurt.frontends.torch.graphs import Evaluator, FlatGraph
from gpurt.frontends.torch.tracing import exporting

SET_GRAD_MODE = torch._C._set_grad_enabled
_ASSERTIONS = (torch._assert_async, torch.ops.aten._assert_async.msg)
_READERS = ("item", "tolist", torch.ops.aten.item.default, *_ASSERTIONS)


class Computed(NamedTuple):
    node: fx.Node
    dtype: torch.dtype
    device: torch.device
    order: tuple[int, ...]  # of its axes in memory, the outermost first
    requires_grad: bool


class Division(NamedTuple):
    computed: list[Computed]  # as they are when the graph ends
    written: frozenset[int]  # the positions of the arguments that it changes
    tail: Callable[[Sequence[Any], Sequence[torch.Tensor]], Any]  # of arguments and computed


def _memories(value: Any) -> set[int]:
    return {x.untyped_storage()._cdata for x in pytree.tree_leaves(value) if torch.is_tensor(x)}


class _Writes(TorchDispatchMode):
    """Notes the memory that operators write to."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.memories: list[int] = []
        self.reshaped = set[int]()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not isinstance(func, torch._ops.OpOverload):
            return func(*args, **kwargs)
        parameters = func._schema.arguments
        given = dict(zip((p.name for p in parameters), args, strict=False)) | kwargs
        if given.get("training") and given.get("running_mean") is not None:
            # The exporter would normalise with the running statistics, and say nothing.
            raise UnsupportedError("a norm updates its statistics, and gpurt runs inference only")
        if func._schema.is_mutable:
            own = _memories([given.get(p.name) for p in parameters if p.is_write])
            self.memories += own
            self.reshaped |= own if torch.Tag.inplace_view in func.tags else set()
        return func(*args, **kwargs)


class _Trial(Evaluator):
    """The graph on fake tensors, which share memory exactly where real ones would."""

    def __init__(self, graph: FlatGraph, arguments: Sequence[Any]) -> None:
        super().__init__(graph)
        self.writes, self.spans = _Writes(), dict[fx.Node, tuple[int, int]]()
        numbers = {position: arguments[position].item() for position in graph.floats}
        with FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv()):
            fakes = [numbers[i] if i in numbers else _like(x) for i, x in enumerate(arguments)]
            with self.writes:
                self.run(*fakes, enable_io_processing=False)

    def run_node(self, node: fx.Node) -> Any:
        before = len(self.writes.memories)
        value = super().run_node(node)
        self.spans[node] = before, len(self.writes.memories)
        return value


def _like(x: Any) -> Any:
    if not isinstance(x, torch.Tensor):
        return x
    with torch.enable_grad():
        fake = torch.empty_like(torch.empty_strided(x.shape, x.stride(), device="meta"))
        fake = torch.empty_strided(x.shape, fake.stride(), dtype=x.dtype, device=x.device)
        return fake.requires_grad_(x.requires_grad).clone()  # a leaf could not be written to


def divide(graph: FlatGraph, arguments: Sequence[Any]) -> Division:
    has_grad, nodes = torch.is_grad_enabled(), list(graph.module.graph.nodes)
    with exporting(), torch.set_grad_enabled(has_grad):
        trial = _Trial(graph, arguments)
    values, writes = trial.env, trial.writes
    owners: dict[int, fx.Node] = {}  # of each memory
    firsts: dict[int, fx.Node] = {}  # of each tensor, which in-place operators return again
    for node in nodes:
        if isinstance(y := values[node], torch.Tensor):
            owners.setdefault(_memories(y).pop(), node)
            firsts.setdefault(id(y), node)
    given = {x: position for position, x in enumerate(graph.placeholders)}
    returned = Counter(memory for y in nodes[-1].all_input_nodes for memory in _memories(values[y]))
    shared = {memory for memory, x in owners.items() if x in given or returned[memory] > 1}
    written = [x for x in given if not _memories(values[x]).isdisjoint(writes.memories)]

    tail, made, computed = fx.Graph(), dict[fx.Node, fx.Node](), list(written)
    all_given, all_computed = tail.placeholder("given"), tail.placeholder("computed")

    def in_tail(node: fx.Node) -> fx.Node:
        if node not in made:
            made[node] = translated(node)
        return made[node]

    def translated(node: fx.Node) -> fx.Node:
        memories, (start, end) = _memories(values[node]), trial.spans[node]
        if node in given:
            return tail.call_function(operator.getitem, (all_given, given[node]))
        if memories and start < end and firsts.get(id(values[node]), node) is not node:
            return in_tail(firsts[id(values[node])])
        is_owner = any(owners.get(memory) is node for memory in memories)
        if memories and (is_owner or not memories <= shared):
            computed.append(node)
            return tail.call_function(operator.getitem, (all_computed, len(computed) - 1))
        read = _memories([values[x] for x in node.all_input_nodes])
        later = writes.memories[end:] if node.target in _READERS else ()
        if not read.isdisjoint([*later, *(writes.reshaped if memories else ())]):
            raise UnsupportedError(
                f"the model changes a tensor in place that {node.name!r} depends on; "
                "use the operator's form without an underscore"
            )
        return tail.node_copy(node, in_tail)

    for index, x in enumerate(written):
        if not _memories(values[x]).isdisjoint(writes.reshaped):
            raise UnsupportedError(f"the model changes the shape of {x.name!r} in place")
        new = tail.call_function(operator.getitem, (all_computed, index))
        tail.call_function(_write_back, (in_tail(x), new))
    results = fx.map_arg(nodes[-1].args[0], in_tail)
    for node in (node for node in nodes if node.target in _ASSERTIONS):
        in_tail(node)
    for node in [node for node in nodes if node.target is SET_GRAD_MODE][-1:]:
        tail.node_copy(node)
    tail.output(results)
    return Division(
        [
            Computed(node, y.dtype, y.device, _order_of(y), y.requires_grad)
            for node, y in ((node, values[node]) for node in computed)
        ],
        frozenset(given[x] for x in written),
        fx.GraphModule(torch.nn.Module(), tail).forward,
    )


def _order_of(y: torch.Tensor) -> tuple[int, ...]:
    strides = y.stride()
    if not all(isinstance(n, int) and n for n in (*strides, *y.shape)) or y.is_contiguous():
        return tuple(range(y.ndim))
    return tuple(sorted(range(y.ndim), key=lambda axis: -strides[axis]))


def _write_back(x: torch.Tensor, new: torch.Tensor) -> None:
    with torch.set_grad_enabled(new.requires_grad and not (x.is_leaf and x.requires_grad)):
        x.copy_(new)
