"""The one matcher that all rewrites use, and the sweep that applies them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from gpurt.ir.dims import BLAME
from gpurt.ir.graph import Graph, Node, Operand, merged_sources
from gpurt.ops.builder import Builder, Constants
from gpurt.ops.elementwise import Call, Elementwise, Input, Literal
from gpurt.ops.views import Reshape, View


class Matcher:
    def __init__(self, graph: Graph) -> None:
        self._producers = {y: node for node in graph.nodes for y in node.outputs}
        self._users: dict[Operand, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            for operand in dict.fromkeys(node.inputs):
                self._users[operand].append(node)
        self._outputs = set(graph.outputs.values())

    def producer(self, operand: Operand) -> Node | None:
        return self._producers.get(operand)

    def users(self, operand: Operand) -> Sequence[Node]:
        return self._users.get(operand, ())

    def is_output(self, operand: Operand) -> bool:
        return operand in self._outputs

    def user_count(self, operand: Operand) -> int:
        """A graph output counts as a user."""
        return len(self.users(operand)) + self.is_output(operand)

    def only_user(self, operand: Operand) -> Node | None:
        users = self.users(operand)
        return users[0] if len(users) == 1 and not self.is_output(operand) else None

    def is_removable(self, nodes: Sequence[Node], result: Node) -> bool:
        """Whether `nodes` share a placement, and only what `result` makes is used outside them."""
        inside = set(nodes)
        placements = {node.backend for node in nodes if not isinstance(node.op, View)}
        return len(placements) <= 1 and all(
            not self.is_output(y) and inside.issuperset(self.users(y))
            for node in inside - {result}
            for y in node.outputs
        )


def call_of(node: Node | None) -> tuple[str | Operand | float, ...]:
    """A node that is a single call as (function, arguments...), with literals as floats."""
    if node is None or not isinstance(node.op, Elementwise) or node.op.function is None:
        return ()
    *terms, call = node.op.expression
    assert isinstance(call, Call)
    values: list[Operand | float] = [
        node.inputs[term.position] if isinstance(term, Input) else float(term.value)
        for term in terms
        if isinstance(term, Input | Literal)
    ]
    return (call.function, *(values[position] for position in call.arguments))


# Builds, from the inputs of the matched nodes, what the last of them computes.
Build = Callable[[Builder], Operand]
Match = tuple[Sequence[Node], Build]
Rule = Callable[[Node, Matcher], Match | None]


def rewrite(graph: Graph, rules: Sequence[Rule], constants: Constants) -> Graph:
    """One sweep. Matches that overlap, or that `Matcher.is_removable` denies, are passed over.

    The replacement computes the very operand that the match did, so the operand's definition
    still is the unoptimised one.
    """
    matcher = Matcher(graph)
    position = {node: index for index, node in enumerate(graph.nodes)}
    replacements: dict[Node, Sequence[Node]] = {}
    fired: dict[Operand, str] = {}
    for anchor in graph.nodes:
        BLAME.set(anchor.sources[0])
        for rule in rules:
            match = None if anchor in replacements else rule(anchor, matcher)
            if match is None:
                continue
            nodes = sorted(set(match[0]), key=position.__getitem__)
            if replacements.keys().isdisjoint(nodes) and matcher.is_removable(nodes, nodes[-1]):
                replacements |= dict.fromkeys(nodes, ())
                replacements[nodes[-1]] = _replacement(nodes, match[1], constants)
                fired[nodes[-1].output] = rule.__name__
    if not replacements:
        return graph
    nodes = [new for old in graph.nodes for new in replacements.get(old, (old,))]
    return graph.rewritten(" or ".join(dict.fromkeys(fired.values())), nodes, fired)


def _replacement(nodes: Sequence[Node], build: Build, constants: Constants) -> list[Node]:
    builder = Builder(constants)
    builder.sources = merged_sources(nodes)
    result = build(builder)
    assert result.type == nodes[-1].output.type
    if not builder.nodes or result.definition is not builder.nodes[-1]:
        # The result was there already. `drop_redundancy` takes this node out again.
        builder.nodes.append(Node(Reshape(result.shape), (result,), (), builder.sources))
    placed = next((node for node in nodes if node.backend), nodes[0])
    built = [
        new
        if isinstance(new.op, View)
        else replace(new, backend=placed.backend, reason=placed.reason)
        for new in builder.nodes
    ]
    return [*built[:-1], replace(built[-1], outputs=nodes[-1].outputs)]
