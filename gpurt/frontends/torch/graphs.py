"""An FX graph that takes a flat list of weights, tensors and numbers, and returns another."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx


@dataclass(frozen=True)
class FlatGraph:
    module: fx.GraphModule
    names: Sequence[str]  # of its arguments
    weights: frozenset[int]  # the positions of those that belong to a module
    floats: frozenset[int] = frozenset()  # of Python's floats, which Dynamo passes as tensors
    output_names: Sequence[str] = ()

    @functools.cached_property
    def placeholders(self) -> list[fx.Node]:
        return list(self.module.graph.find_nodes(op="placeholder"))

    @functools.cached_property
    def examples(self) -> list[Any]:
        """The arguments as they were traced, with symbolic sizes."""
        return [x.meta.get("example_value", x.meta.get("val")) for x in self.placeholders]

    def open_axes(self, position: int) -> list[int]:
        sizes = getattr(self.examples[position], "shape", ())
        return [axis for axis, n in enumerate(sizes) if _symbol_of(n) is not None]

    @functools.cached_property
    def sizes(self) -> Mapping[int, tuple[int, int]]:
        """Each integer argument that is a tensor argument's size: that one's position and axis."""
        axes = {
            _symbol_of(self.examples[position].shape[axis]): (position, axis)
            for position in range(len(self.examples))
            for axis in self.open_axes(position)
        }
        symbols = enumerate(map(_symbol_of, self.examples))
        return {position: axes[symbol] for position, symbol in symbols if symbol in axes}


def _symbol_of(size: object) -> Any:
    return (
        size.node.expr if isinstance(size, torch.SymInt) and size.node.expr.free_symbols else None
    )


class Evaluator(fx.Interpreter):
    """Runs a graph on stand-ins for its tensors, and keeps every node's value.

    It takes the graph's `floats` as plain numbers.
    """

    def __init__(self, graph: FlatGraph) -> None:
        super().__init__(graph.module, garbage_collect_values=False)
        self.extra_traceback = False
        self._floats = {graph.placeholders[position] for position in graph.floats}

    def run_node(self, node: fx.Node) -> Any:
        if node.target == "item" and node.args[0] in self._floats:
            return self.env[node.all_input_nodes[0]]
        return super().run_node(node)

    def fetch_args_kwargs_from_env(self, node: fx.Node) -> Any:
        def value(x: fx.Node) -> Any:
            own = self.env[x]
            return torch.scalar_tensor(own, dtype=torch.float64) if x in self._floats else own

        return fx.map_arg((node.args, node.kwargs), value) if node.op != "output" else ((None,), {})
