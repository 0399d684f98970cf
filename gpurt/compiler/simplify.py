"""Rewrites that do not depend on the backend."""

from gpurt.compiler.fold_batch_norm import fold_batch_norm
from gpurt.compiler.matcher import Rule, rewrite
from gpurt.ir.graph import Graph
from gpurt.ops.builder import Constants

# One sweep for each list, so that a later sweep sees what an earlier one made.
SWEEPS: list[list[Rule]] = [
    [fold_batch_norm],
]


def simplify(graph: Graph, constants: Constants) -> Graph:
    for rules in SWEEPS:
        graph = rewrite(graph, rules, constants)
    return graph
