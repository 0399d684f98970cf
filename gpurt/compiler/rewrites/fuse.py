"""Fuses elementwise ops with each other, and into the epilogue of the op that feeds them."""

import itertools
from dataclasses import dataclass, field, replace

from gpurt.compiler.rewrites.matcher import Matcher
from gpurt.ir.dims import same
from gpurt.ir.graph import Graph, Node, Operand, merged_sources
from gpurt.ir.types import is_8_bit
from gpurt.ops.builder import Builder, Constants
from gpurt.ops.elementwise import Elementwise, Expression, Fused, Input, Term, append_expression
from gpurt.ops.views import AxisPermutation, Reshape

MAX_INPUTS = 8  # each is a buffer binding
MAX_NODES = 48
_CHEAP = ("cast", "neg", "add", "sub", "mul", "strict_mul", "min", "max")


@dataclass(eq=False)
class FusionGroup:
    """Nodes that become one kernel. Only the last one's output is used outside them."""

    elementwise: list[Node]  # last first
    inputs: set[Operand]
    head: Node | None = None  # takes the rest as its epilogue
    views: list[Node] = field(default_factory=list)  # from the head to the elementwise nodes

    @property
    def last(self) -> Node:
        return self.elementwise[0]

    @property
    def nodes(self) -> list[Node]:
        return [*([self.head] if self.head else []), *self.views, *reversed(self.elementwise)]


def propose_fusions(graph: Graph, stop_at_8_bits: bool = False) -> list[FusionGroup]:
    """Only nodes on one backend are grouped. Before scheduling, that is all the unplaced ones."""
    matcher = Matcher(graph)
    group_of: dict[Node, FusionGroup] = {}

    def sole_group(node: Node, operand: Operand) -> FusionGroup | None:
        groups = {group_of.get(user) for user in matcher.users(operand)}
        group = groups.pop() if len(groups) == 1 and not matcher.is_output(operand) else None
        if group is None or group.last.backend != node.backend:
            return None
        return group if _fills(operand, group.last.output) or _is_cheap(node) else None

    for node in reversed(graph.nodes):
        if isinstance(node.op, Elementwise):
            stops = stop_at_8_bits and is_8_bit(node.output.dtype)
            group = None if stops else sole_group(node, node.output)
            inputs = {*node.inputs, *(group.inputs if group else ())} - {node.output}
            if group is None or len(inputs) > MAX_INPUTS or len(group.elementwise) >= MAX_NODES:
                group_of[node] = FusionGroup([node], set(node.inputs))
            else:
                group.elementwise.append(node)
                group.inputs, group_of[node] = inputs, group
    for node in reversed(graph.nodes):
        if node.op.head.takes_epilogue:
            views = _views_after(node, matcher)
            seen = (views[-1] if views else node).output
            group = sole_group(node, seen)
            if group is None or group.head or not _sides_follow(group, seen, views):
                continue
            if _sides_of(node) + len(group.inputs) <= MAX_INPUTS:
                group.head, group.views = node, views
    return [group for group in dict.fromkeys(group_of.values()) if len(group.nodes) > 1]


def _fills(x: Operand, y: Operand) -> bool:
    """Whether x, which broadcasts to y, does so without repeating."""
    pairs = itertools.zip_longest(reversed(x.shape), reversed(y.shape), fillvalue=1)
    return same(x.size, y.size) or all(same(a, z) or not same(a, 1) for a, z in pairs)


def _is_cheap(node: Node) -> bool:
    """Whether it costs less in every thread than in a launch of its own.

    That holds for a scalar, and for one constant that scalars scale, as dynamic quantisation's do.
    """
    larger = [x for x in node.inputs if not same(x.size, 1)]
    return (
        isinstance(node.op, Elementwise)
        and node.op.function in _CHEAP
        and len(larger) <= 1
        and all(x.is_constant for x in larger)
    )


def _sides_of(node: Node) -> int:
    """How many inputs the node's epilogue has already."""
    return len(node.inputs) - node.op.arity if isinstance(node.op, Fused) else 0


def _views_after(node: Node, matcher: Matcher) -> list[Node]:
    views: list[Node] = []
    while (user := matcher.only_user(node.output)) and isinstance(
        user.op, AxisPermutation | Reshape
    ):
        views.append(node := user)
    return views


def _sides_follow(group: FusionGroup, seen: Operand, views: list[Node]) -> bool:
    """Whether the group's other inputs can be viewed in the axes of the head's result."""
    if not _fills(seen, group.last.output) or seen.rank != group.last.output.rank:
        return False
    if seen.shape != group.last.output.shape:
        return False
    # A broadcast seldom survives a reshape, and copying it would cost what fusing saves.
    reshaped = any(isinstance(view.op, Reshape) for view in views)
    return not reshaped or all(same(x.size, 1) or _fills(x, seen) for x in group.inputs)


def fuse(graph: Graph, constants: Constants) -> Graph:
    # Where two quantised GEMMs meet, each must keep its own rescaling, or one would store its
    # sums in 32 bits. The second sweep also lets an epilogue reach past a transpose.
    graph = _sweep(graph, propose_fusions(graph, stop_at_8_bits=True), constants)
    return _sweep(graph, propose_fusions(graph), constants)


def _sweep(graph: Graph, groups: list[FusionGroup], constants: Constants) -> Graph:
    replacements: dict[Node, list[Node]] = {}
    for group in groups:
        replacements |= {node: [] for node in group.nodes}
        replacements[group.last] = _commit(group, constants)
    nodes = [new for old in graph.nodes for new in replacements.get(old, (old,))]
    return graph.rewritten("fuse", nodes)


def _commit(group: FusionGroup, constants: Constants) -> list[Node]:
    head, last, sources = group.head, group.last, merged_sources(group.nodes)
    if head is None:
        expression, inputs = _expression(group, [])
        return [replace(last, op=Elementwise(expression), inputs=tuple(inputs), sources=sources)]
    expression, (_, *sides) = _expression(group, [(group.views or [head])[-1].output])
    before, after = Builder(constants), Builder(constants)
    before.sources = after.sources = sources
    sides = [_in_head_axes(before, side, group) for side in sides]
    # The fused result is defined as a view of the unfused one, and that is then derived from it.
    undo = Builder(constants)
    undo.sources = sources
    result = _in_head_axes(undo, last.output, group)
    fused = replace(
        head,
        op=_followed_by(head, expression),
        inputs=(*head.inputs, *sides),
        outputs=(result,),
        sources=sources,
    )
    for view in group.views:
        result = after.apply(view.op, result)
    restored = (
        [*after.nodes[:-1], replace(after.nodes[-1], outputs=last.outputs)] if group.views else []
    )
    return [*before.nodes, fused, *restored]


def _followed_by(head: Node, epilogue: Expression) -> Fused:
    op = head.op
    if not isinstance(op, Fused):
        return Fused(op, len(head.inputs), epilogue)
    terms, result = list(op.epilogue), len(op.epilogue) - 1
    sides = sorted((x for x in epilogue if isinstance(x, Input)), key=lambda x: x.position)[1:]
    terms += [Input(x.dtype, x.position + _sides_of(head)) for x in sides]
    append_expression(terms, epilogue, range(result, len(terms)))
    return Fused(op.first, op.arity, tuple(terms))


def _expression(group: FusionGroup, inputs: list[Operand]) -> tuple[Expression, list[Operand]]:
    """The group's elementwise nodes as one expression, and its inputs, starting with `inputs`."""
    terms: list[Term] = [Input(x.dtype, position) for position, x in enumerate(inputs)]
    term_of = {x: position for position, x in enumerate(inputs)}
    for node in reversed(group.elementwise):
        assert isinstance(node.op, Elementwise)
        for x in node.inputs:
            if x not in term_of:
                term_of[x] = len(terms)
                terms.append(Input(x.dtype, len(inputs)))
                inputs.append(x)
        arguments = [term_of[x] for x in node.inputs]
        term_of[node.output] = append_expression(terms, node.op.expression, arguments)
    return tuple(terms), inputs


def _in_head_axes(b: Builder, x: Operand, group: FusionGroup) -> Operand:
    for view in reversed(group.views):
        source, shape = view.inputs[0], view.output.shape
        x = b.reshape(x, (1,) * (len(shape) - x.rank) + x.shape)
        if isinstance(view.op, AxisPermutation):
            x = b.apply(view.op.inverse(source.type), x)
        else:
            x = b.reshape(b.broadcast(x, shape), source.shape)
    return x
