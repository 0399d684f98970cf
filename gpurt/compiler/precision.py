"""Chooses the fp32 operands that precision="fp16" stores as halves.

Halves start at the matrix products and spread forwards. What lies off those paths, such as an
attention mask that holds the lowest float, keeps its range. So do sums and their terms.
"""

from collections.abc import Mapping

from gpurt.backends.base import Backend
from gpurt.compiler.matcher import Matcher
from gpurt.ir.graph import Graph, Operand
from gpurt.ir.types import FLOAT32
from gpurt.ops.views import View


def narrows(backend: Backend) -> bool:
    return backend.narrows_to_fp16 and backend.options.precision == "fp16"


def choose_halves(graph: Graph, backends: Mapping[str, Backend]) -> set[Operand]:
    if not any(map(narrows, backends.values())):
        return set()
    multiplied: set[Operand] = set()
    for node in reversed(graph.nodes):
        if node.backend is not None and narrows(backends[node.backend]):
            multiplied.update(node.inputs[: node.op.head.matrix_inputs])
        elif isinstance(node.op, View) and node.output in multiplied:
            multiplied.update(node.inputs)

    matcher = Matcher(graph)
    halves: set[Operand] = set()
    for node in graph.nodes:
        op, fed_halves = node.op.head, not halves.isdisjoint(node.inputs)
        if node.backend is None:
            halves.update(node.outputs if fed_halves else ())
        elif narrows(backends[node.backend]):
            for y in node.outputs:
                only_summed = all(user.op.head.needs_range for user in matcher.users(y))
                spreads = (
                    fed_halves and not op.needs_range and not (only_summed and matcher.users(y))
                )
                if y.dtype == FLOAT32 and (op.matrix_inputs or y in multiplied or spreads):
                    halves.add(y)
    return halves
