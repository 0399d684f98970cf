"""The measured scheduler: each op goes to the backend on which it finishes earliest.

Ops are taken by their longest remaining path (HEFT: Topcuoglu, Hariri and Wu, 2002). That is
greedy, so its schedule is only a proposal, beside those that keep to one backend.
"""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpurt.backends.base import Backend
from gpurt.compiler.layout.formats import choose_layouts
from gpurt.compiler.layout.steps import Steps
from gpurt.compiler.layout.sub_tensors import assign_tensors
from gpurt.compiler.plan import Transfer
from gpurt.compiler.rewrites.fuse import fuse, propose_fusions
from gpurt.compiler.schedule.costs import Costs
from gpurt.ir.dims import bound
from gpurt.ir.graph import Graph, Node, Operand
from gpurt.ops.builder import Constants
from gpurt.ops.movement import Permute
from gpurt.ops.views import View

Assignment = dict[Node, str]  # a backend for each node that is no view

_RIVAL = 1.6  # times the best estimate; a schedule within that may well be the faster in fact


def propose_schedules(
    graph: Graph,
    backends: Mapping[str, Backend],
    preference: Sequence[str],
    constants: Constants,
    costs: Costs,
) -> list[Graph]:
    """The schedules that may be the fastest, likeliest first. Every node must be runnable."""
    graph, able = _fused_where_able(graph, backends, preference, constants)
    singles = [
        {node: name if name in names else names[0] for node, names in able.items()}
        for name in preference
    ]
    seconds: dict[Node, dict[str, float]] = defaultdict(dict)
    for assignment in singles:
        measured = _measure(_assigned(graph, assignment), backends, costs)
        for node, name in assignment.items():
            seconds[node][name] = measured.get(node.outputs[0], 0.0)

    estimates: dict[tuple[str, ...], float] = {}
    for fixed in [*singles, None]:
        timeline = _Timeline(graph, backends, costs, seconds)
        for node in timeline.by_rank():
            timeline.add(node, [fixed[node]] if fixed else able[node])
        estimates.setdefault(tuple(timeline.assignment[node] for node in able), timeline.end)
    best = min(estimates.values())
    return [
        _assigned(graph, dict(zip(able, names, strict=True)), seconds)
        for names in sorted(estimates, key=estimates.__getitem__)
        if estimates[names] <= _RIVAL * best
    ]


def _fused_where_able(
    graph: Graph, backends: Mapping[str, Backend], preference: Sequence[str], constants: Constants
) -> tuple[Graph, dict[Node, list[str]]]:
    """Fuses the nodes that have the same choice of backends, so that they are scheduled as one."""

    def with_choices(node: Node) -> Node:
        if node.backend or isinstance(node.op, View):
            return node
        refusals = {name: backends[name].refusal(node) for name in preference}
        reason = "; ".join(f"not on {name}: {why}" for name, why in refusals.items() if why)
        choices = " ".join(name for name in preference if not refusals[name])
        return replace(node, backend=choices, reason=reason)

    fused = fuse(graph.with_nodes(list(map(with_choices, graph.nodes))), constants)
    return fused, {node: node.backend.split() for node in fused.nodes if node.backend}


def _assigned(
    graph: Graph, assignment: Assignment, seconds: Mapping[Node, dict[str, float]] | None = None
) -> Graph:
    def placed(node: Node) -> Node:
        times = seconds[node] if seconds else {}
        listed = ", ".join(f"{name} {time * 1e6:.0f} us" for name, time in times.items())
        reason = "; ".join(filter(None, [node.reason, f"measured: {listed}"]))
        return replace(node, backend=assignment[node], reason=reason)

    return graph.with_nodes([placed(node) if node in assignment else node for node in graph.nodes])


def _measure(graph: Graph, backends: Mapping[str, Backend], costs: Costs) -> dict[Operand, float]:
    """By each node's first output: its seconds in the real layouts, with the permutes before it."""
    made = Steps(graph, backends, assign_tensors(graph, choose_layouts(graph, backends)))
    steps = [step for step in made.steps if not isinstance(step.task, Transfer)]
    measured: dict[Operand, float] = {}
    permuting = 0.0
    for step, seconds in zip(steps, costs.of_steps(steps), strict=True):
        if isinstance(step.node.op, Permute):
            permuting += seconds
        else:
            measured[step.node.outputs[0]], permuting = permuting + seconds, 0.0
    return measured


class _Timeline:
    """A simulated run, to which nodes are added one by one."""

    def __init__(
        self,
        graph: Graph,
        backends: Mapping[str, Backend],
        costs: Costs,
        seconds: Mapping[Node, dict[str, float]],
    ) -> None:
        self._graph, self._backends, self._costs, self._seconds = graph, backends, costs, seconds
        self.assignment: Assignment = {}
        self._finish: dict[Node, float] = {}
        self._busy_until = defaultdict[str, float](float)
        self._copies: set[tuple[Operand, str]] = set()
        self._producers: dict[Operand, Node | None] = {}  # seen through views
        for node in graph.nodes:
            producer = node if node.backend else self._producers.get(node.inputs[0])
            self._producers |= dict.fromkeys(node.outputs, producer)
        # Across a forced placement or a refusal, fusing depends on the schedule.
        unplaced = {replace(node, backend=None): node for node in graph.nodes}
        groups = propose_fusions(graph.with_nodes(list(unplaced)))
        members = ([unplaced[n] for n in group.nodes if unplaced[n].backend] for group in groups)
        self._fuses_into = {node: nodes[0] for nodes in members for node in nodes[1:]}

    @property
    def end(self) -> float:
        return max(self._finish.values(), default=0.0)

    def by_rank(self) -> list[Node]:
        nodes = [node for node in self._graph.nodes if node.backend]
        rank = defaultdict[Node | None, float](float)
        for node in reversed(nodes):
            rank[node] += statistics.fmean(self._seconds[node].values())
            for producer in map(self._producers.get, node.inputs):
                rank[producer] = max(rank[producer], rank[node])
        return sorted(nodes, key=lambda node: -rank[node])  # stable, so producers stay first

    def add(self, node: Node, choices: Sequence[str]) -> None:
        finishes = {name: self._finish_on(node, name) for name in choices}
        name = self.assignment[node] = min(finishes, key=finishes.__getitem__)
        self._finish[node] = self._busy_until[self._hardware(name)] = finishes[name]
        self._copies.update((x, name) for x in node.inputs)

    def _finish_on(self, node: Node, name: str) -> float:
        backend, start, moving = self._backends[name], self._busy_until[self._hardware(name)], 0.0
        for x in (x for x in dict.fromkeys(node.inputs) if not x.is_constant):
            producer = self._producers.get(x)
            origin = None if producer is None else self.assignment[producer]
            start = max(start, 0.0 if producer is None else self._finish[producer])
            if origin != name and (x, name) not in self._copies:
                moving += self._costs.of_upload(backend, bound(x.nbytes))
                if origin is not None:
                    moving += self._costs.of_download(self._backends[origin], bound(x.nbytes))
        for y in self._graph.outputs.values():
            if self._producers.get(y) is node:
                moving += self._costs.of_download(backend, bound(y.nbytes))
        fuses = node in self._fuses_into and self.assignment.get(self._fuses_into[node]) == name
        return start + moving + (0.0 if fuses else self._seconds[node][name])

    def _hardware(self, name: str) -> str:
        """Backends on the host's cores take turns, and so do two APIs on one GPU."""
        info = self._backends[name].info
        return f"{info.name} {info.backend.partition(':')[2]}" if info.is_gpu else "host"
