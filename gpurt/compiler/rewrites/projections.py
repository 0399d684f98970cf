"""Rearranges GEMMs with constant weights, so that attention's are few and need no copies."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpurt.compiler.rewrites.compose_views import Arrangement, views_before
from gpurt.compiler.rewrites.matcher import Match, Matcher, call_of
from gpurt.ir.graph import Graph, Node, Op, Operand, merged_sources
from gpurt.ir.types import is_float
from gpurt.ops.builder import Builder, Constants
from gpurt.ops.linear import Linear
from gpurt.ops.matmul import MatMul
from gpurt.ops.views import View, same_sizes


class _Projection(NamedTuple):
    """x @ weights + bias, whose result is only viewed: there is no more epilogue to lose."""

    nodes: list[Node]
    x: Operand
    bias: Operand | None

    @property
    def weights(self) -> tuple[Operand, ...]:
        """A matrix, or codes with their scales and zeros."""
        return self.nodes[0].inputs[1:]

    @property
    def result(self) -> Operand:
        return self.nodes[-1].output


def _projection(gemm: Node, matcher: Matcher) -> _Projection | None:
    if not isinstance(gemm.op, MatMul | Linear):
        return None
    (x, weights, *_), y = gemm.inputs, gemm.output
    if not weights.is_constant or weights.rank != 2 or not is_float(x.dtype) or not x.size * y.size:
        return None
    found, addition = _Projection([gemm], x, None), matcher.only_user(y)
    if addition and call_of(addition)[:1] == ("add",) and addition.backend == gemm.backend:
        for bias in addition.inputs:
            if bias.is_constant and bias.shape == y.shape[-1:]:
                found = _Projection([gemm, addition], x, bias)
    users = matcher.users(found.result)
    only_viewed = users and all(isinstance(user.op, View) for user in users)
    return found if only_viewed and not matcher.is_output(found.result) else None


def _project(
    b: Builder, op: Op, x: Operand, weights: Sequence[Operand], bias: Operand | None
) -> Operand:
    y = b.apply(op, x, *weights) if isinstance(op, Linear) else b.matmul(x, *weights)
    return y if bias is None else b.call("add", y, bias)


def merge_projections(graph: Graph, constants: Constants) -> Graph:
    """Projections of one input, such as queries, keys and values, become slices of one."""
    matcher = Matcher(graph)
    siblings: dict[Hashable, list[_Projection]] = defaultdict(list)
    for node in graph.nodes:
        if found := _projection(node, matcher):
            types = tuple(w.dtype for w in found.weights)
            siblings[found.x, node.backend, node.op, types].append(found)
    replacements: dict[Node, list[Node]] = {}
    for parts in siblings.values():
        if len(parts) > 1:
            replacements |= {node: [] for part in parts for node in part.nodes}
            replacements[parts[0].nodes[0]] = _merged(parts, constants)
    nodes = [new for old in graph.nodes for new in replacements.get(old, (old,))]
    return graph.rewritten("merge_projections", nodes)


def _merged(parts: list[_Projection], constants: Constants) -> list[Node]:
    b, first = Builder(constants), parts[0].nodes[0]
    b.sources = merged_sources(node for part in parts for node in part.nodes)
    bias = None
    if any(part.bias for part in parts):
        # Adding 0.0 would turn -0.0 into 0.0.
        biases = [p.bias or b.full(p.result.shape[-1:], -0.0, p.result.dtype) for p in parts]
        bias = b.concat(biases, 0)
    axis = 0 if isinstance(first.op, Linear) else 1
    kinds = zip(*(part.weights for part in parts), strict=True)
    whole = _project(b, first.op, parts[0].x, [b.concat(kind, axis) for kind in kinds], bias)
    nodes = [replace(node, backend=first.backend, reason=first.reason) for node in b.nodes]
    end = 0
    for part in parts:
        start, end = end, end + part.result.shape[-1]
        b.slice(whole, {whole.rank - 1: range(start, end)})
        nodes.append(replace(b.nodes[-1], outputs=(part.result,)))
    return nodes


def project_before_viewing(gemm: Node, matcher: Matcher) -> Match | None:
    """Moves views that only reorder or regroup rows from before a projection to after it.

    There they usually meet their inverses, and the projection reads its rows as they lie.
    """
    found = _projection(gemm, matcher)
    views = views_before(found.x, matcher) if found else []
    arrangement = Arrangement.after(views) if views else None
    if found is None or arrangement is None:
        return None
    source, depth, width = views[0].inputs[0], found.x.shape[-1], found.result.shape[-1]
    rows = arrangement.of_rows(depth, width)
    if rows is None or (same_sizes(rows.source[:-1], found.x.shape[:-1]) and rows.is_in_order):
        return None

    def build(b: Builder) -> Operand:
        x = b.reshape(source, (*rows.source[:-1], depth))
        return rows.applied(b, _project(b, gemm.op, x, found.weights, found.bias))

    return found.nodes, build
