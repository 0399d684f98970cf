"""Gives every node a backend: the forced one, or the first of the list that can run it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpurt.backends.base import Backend
from gpurt.errors import UnsupportedError
from gpurt.ir.graph import Graph, Node, Source
from gpurt.ops.views import View


def force_placements(graph: Graph, placement: Mapping[str, str]) -> Graph:
    """Runs before any rewrite, so that none crosses a forced placement."""

    def forced(node: Node) -> Node:
        key = next((key for source in node.sources for key in source if key in placement), None)
        if key is None or isinstance(node.op, View):
            return node
        return replace(node, backend=placement[key], reason=f"placed by {key!r}")

    return graph.with_nodes([forced(node) for node in graph.nodes]) if placement else graph


def schedule_by_priority(
    graph: Graph, backends: Mapping[str, Backend], preference: Sequence[str]
) -> Graph:
    nodes: list[Node] = []
    refused: dict[str, list[Source]] = defaultdict(list)
    for node in graph.nodes:
        if isinstance(node.op, View):
            nodes.append(node)
            continue
        refusals: list[str] = []
        for name in [node.backend] if node.backend else preference:
            refusal = backends[name].refusal(node)
            if refusal is None:
                reason = node.reason or "; ".join(refusals) or "first choice"
                nodes.append(replace(node, backend=name, reason=reason))
                break
            refusals.append(f"not on {name}: {refusal}")
        else:
            refused["; ".join(refusals)] += node.sources
    if refused:
        lines = [
            f"\n  {', '.join(f'{s.op_type} {s.name!r}' for s in dict.fromkeys(sources))} ({why})"
            for why, sources in refused.items()
        ]
        raise UnsupportedError(
            f"the chosen backends cannot run these nodes; allow `cpu` for them:{''.join(lines)}"
        )
    return graph.with_nodes(nodes)
