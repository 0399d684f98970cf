"""Finds where two graphs differ: pairs of node lists that should give the same results.

It trusts no pass to say what it changed. Equal nodes on equal inputs are numbered alike, so what
was only merged or moved needs no evaluation, and neither does the op under a new epilogue.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpurt.ir.graph import Node, Operand, merged_sources
from gpurt.ops.elementwise import Elementwise, Fused
from gpurt.ops.indexing import Gather
from gpurt.ops.movement import Concat
from gpurt.ops.views import Reshape, Slice, View

_MOST_WIDENINGS = 64


class Region(NamedTuple):
    inputs: list[Operand]  # that are not constant
    before: list[Node]
    after: list[Node]
    results: list[tuple[Operand, Operand]]  # of `before`, and of `after`

    @property
    def source_names(self) -> list[str]:
        return list(dict.fromkeys(s.name for s in merged_sources([*self.before, *self.after])))


class _Numbering:
    """Rebuilds graphs so that operands with the same computation are the same operand."""

    def __init__(self) -> None:
        self.same: dict[Operand, Operand] = {}
        self.producers: dict[Operand, Node] = {}  # in the order of their making
        self._known: dict[Hashable, tuple[Operand, ...]] = {}

    def outputs_of(self, node: Node, outputs: Sequence[Operand]) -> tuple[Operand, ...]:
        """Those of an equal node, or else the given ones."""
        op, inputs = node.op, tuple(self.same.get(x, x) for x in node.inputs)
        if isinstance(op, Reshape) and op.is_identity(inputs[0].type):
            return inputs
        if isinstance(op, Fused):
            factors = inputs[: op.arity]
            sums = Operand(node.name, *op.first.infer(*(x.type for x in factors))[0])
            sums.definition = Node(op.first, factors, (sums,), node.sources)
            inputs = (*self.outputs_of(sums.definition, [sums]), *inputs[op.arity :])
            op = Elementwise(op.epilogue)
        if (op, inputs) not in self._known:
            made = replace(node, op=op, inputs=inputs, outputs=tuple(outputs))
            self._known[op, inputs] = made.outputs
            self.producers |= dict.fromkeys(outputs, made)
        return self._known[op, inputs]


def regions_between(before: Sequence[Node], after: Sequence[Node]) -> Iterator[Region]:
    numbering = _Numbering()
    same, producers = numbering.same, numbering.producers
    for node in before:
        same |= zip(node.outputs, numbering.outputs_of(node, node.outputs), strict=True)
    old, meant = set(producers), dict(same)

    claims: list[tuple[Operand, Operand]] = []
    for node in after:
        found = numbering.outputs_of(node, [replace(y) for y in node.outputs])
        for y, own in zip(node.outputs, found, strict=True):
            same[y] = meant.get(y, own)  # later nodes are judged as if the claim held
            claims += [(same[y], own)] * (same[y] is not own)

    order = {x: place for place, x in enumerate(producers)}
    kept = {same.get(x, x) for node in after for x in (*node.inputs, *node.outputs)}

    def place_of(node: Node) -> int:
        return order[node.outputs[0]]

    for results in _grouped(claims, producers, old):
        new, reads = _walk((y for _, y in results), producers, lambda x: x in old)
        starts = [y for y, _ in results]
        replaced, read = _walk(starts, producers, (kept | reads).difference(starts).__contains__)
        for _ in range(_MOST_WIDENINGS):
            # A rewrite may read what an input is a view of, or an equal of it.
            lone = [x for x in reads ^ read if x in producers and _is_light(producers[x])]
            if not lone:
                break
            node = producers[latest := max(lone, key=order.__getitem__)]
            nodes, inputs = (new, reads) if latest in reads else (replaced, read)
            nodes.add(node)
            inputs.remove(latest)
            inputs.update(x for x in node.inputs if not x.is_constant)

        # A rewrite may drop a part that repeats, as only the input's making can show.
        whole = {x for node in replaced if not isinstance(node.op, View) for x in node.inputs}
        whole -= {x for node in new if not isinstance(node.op, Slice) for x in node.inputs}
        cut = whole & reads
        making, ends = _walk(cut, producers, lambda x: not _may_repeat(producers[x]))
        new, replaced = new | making, replaced | making
        reads = (reads | read | ends).difference(y for node in making for y in node.outputs)

        replaced_nodes, new_nodes = (sorted(side, key=place_of) for side in (replaced, new))
        used = (x for node in (*replaced_nodes, *new_nodes) for x in node.inputs)
        free = dict.fromkeys(x for x in (*used, *(y for _, y in results)) if x in reads)
        yield Region(list(free), replaced_nodes, new_nodes, results)


def _is_light(node: Node) -> bool:
    return isinstance(node.op, View | Elementwise)


def _may_repeat(node: Node) -> bool:
    return _is_light(node) or isinstance(node.op, Concat | Gather)


def _walk(
    starts: Iterable[Operand],
    producers: Mapping[Operand, Node],
    stops_at: Callable[[Operand], bool],
) -> tuple[set[Node], set[Operand]]:
    """The nodes that make the operands, and the operands at which the walk stopped."""
    nodes: set[Node] = set()
    ends: set[Operand] = set()
    stack = list(starts)
    while stack:
        if (x := stack.pop()).is_constant:
            continue
        if x not in producers or stops_at(x):
            ends.add(x)
        elif producers[x] not in nodes:
            nodes.add(producers[x])
            stack += producers[x].inputs
    return nodes, ends


def _grouped(
    claims: Sequence[tuple[Operand, Operand]], producers: Mapping[Operand, Node], old: set[Operand]
) -> Iterable[list[tuple[Operand, Operand]]]:
    """Slices of one new node are judged together."""
    groups: dict[Operand, list[tuple[Operand, Operand]]] = {}
    for claim in claims:
        x = claim[1]
        while x in producers and x not in old and isinstance(producers[x].op, View):
            (x,) = producers[x].inputs
        groups.setdefault(x if x in producers and x not in old else claim[0], []).append(claim)
    return groups.values()
