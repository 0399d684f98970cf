"""Recognises a cache that is spelled as two concats, and the rotary embedding before them.

That is up to eight launches in each layer of a decoder, and `KvAppend` is one.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpurt.compiler.rewrites.matcher import Matcher, call_of
from gpurt.ir.dims import BLAME, Dim, same
from gpurt.ir.graph import Graph, Node, Operand, merged_sources
from gpurt.ir.ranges import Range
from gpurt.ops.attention import Attention
from gpurt.ops.builder import Builder, Constants
from gpurt.ops.elementwise import Elementwise
from gpurt.ops.indexing import Gather
from gpurt.ops.kv_cache import KvAppend
from gpurt.ops.movement import Concat
from gpurt.ops.ranges import positions
from gpurt.ops.views import Broadcast, Reshape, Slice, View, same_sizes


class _Rotary(NamedTuple):
    """x * cos + concat(-second half, first half) * sin"""

    x: Operand
    cos: Operand
    sin: Operand
    nodes: list[Node]  # the sum is the last


def find_kv_appends(graph: Graph, constants: Constants) -> Graph:
    attentions = [node for node in graph.nodes if isinstance(node.op, Attention)]
    if not attentions:
        return graph
    matcher, replacements = Matcher(graph), dict[Node, list[Node]]()
    position = {node: index for index, node in enumerate(graph.nodes)}
    repeats = functools.cache(_has_equal_halves)
    for attention in attentions:
        BLAME.set(attention.sources[0])
        keys, values = (_appending(x, matcher) for x in attention.inputs[1:3])
        if not (keys and values) or keys is values or keys.input_types != values.input_types:
            continue
        turned = _rotaries(attention.inputs[0], keys.inputs[1], matcher, repeats)
        made = [keys, values, *(rotary.nodes[-1] for rotary in turned[:1])]
        nodes = [keys, values, *(node for rotary in turned for node in rotary.nodes)]
        last = max(made, key=position.__getitem__)
        users = (user for node in made for user in matcher.users(node.output))
        if (
            replacements.keys().isdisjoint(made)
            and all(position[user] > position[last] for user in users)
            and len({node.backend for node in nodes if not isinstance(node.op, View)}) == 1
        ):
            b = Builder(constants)
            b.sources = merged_sources(nodes)
            _add_append(b, keys, values, turned)
            outputs = tuple(node.output for node in made)
            append = replace(b.nodes[-1], outputs=outputs, backend=keys.backend, reason=keys.reason)
            replacements |= {node: [] for node in made} | {last: [*b.nodes[:-1], append]}
    nodes = [new for old in graph.nodes for new in replacements.get(old, (old,))]
    return graph.rewritten("find_kv_append", nodes)


def _add_append(b: Builder, keys: Node, values: Node, turned: list[_Rotary]) -> None:
    (past_k, k), (past_v, v) = keys.inputs, values.inputs
    (batch, _, tokens, size), past, total = k.shape, past_k.shape[2], keys.output.shape[2]
    start = b.slice(positions(b, total), {0: Range(past, past + 1)})
    rotary = []
    if turned:
        (q, cos, sin, _), k = turned[0], turned[1].x
        halves = (b.slice(x, {3: range(size // 2)}) for x in (cos, sin))
        spread = (b.broadcast(x, (batch, 1, tokens, size // 2)) for x in halves)
        rotary = [q, *(b.reshape(x, (batch, tokens, size // 2)) for x in spread)]
    b.add(KvAppend(total), past_k, past_v, k, v, b.broadcast(start, (batch,)), *rotary)


def _appending(x: Operand, matcher: Matcher) -> Node | None:
    """The concat of one of the graph's inputs and new positions that x is."""
    node = matcher.producer(x)
    while node and isinstance(node.op, Reshape):
        node = matcher.producer(node.inputs[0])
    if node is None or node.op != Concat(2) or not same_sizes(node.output.shape, x.shape):
        return None
    past, *new = node.inputs
    is_input = matcher.producer(past) is None and not past.is_constant
    return node if is_input and len(new) == 1 and not isinstance(x.shape[3], Dim) else None


def _rotaries(
    q: Operand, k: Operand, matcher: Matcher, repeats: Callable[[Operand], bool]
) -> list[_Rotary]:
    """Of both, or of neither."""
    first, second = _rotary(q, matcher), _rotary(k, matcher)
    if not (first and second) or q is k or (first.cos, first.sin) != (second.cos, second.sin):
        return []
    is_shared = all(
        x.rank == 4 and same(x.shape[1], 1) and same(x.shape[3], k.shape[3]) and repeats(x)
        for x in (first.cos, first.sin)
    )
    fits = same(q.shape[2], k.shape[2]) and matcher.user_count(k) == 1
    return [first, second] if is_shared and fits else []


def _rotary(y: Operand, matcher: Matcher) -> _Rotary | None:
    nodes: list[Node] = []

    def operands(x: Operand, function: str, count: int = 2) -> list[Operand]:
        node = matcher.producer(x)
        if node is None or call_of(node) != (function, *node.inputs) or len(node.inputs) != count:
            return []
        nodes.insert(0, node)
        return list(node.inputs)

    def is_half(part: Operand, x: Operand, index: int) -> bool:
        node, half = matcher.producer(part), x.shape[3] // 2
        if node is None or node.inputs != (x,) or not isinstance(node.op, Slice):
            return False
        given = (*node.op.starts, *node.op.steps, *part.shape)
        return same_sizes(given, (0, 0, 0, index * half, 1, 1, 1, 1, *x.shape[:3], half))

    factors = [x for term in operands(y, "add") for x in operands(term, "mul")]
    if len(factors) != 4:
        return None
    x, cos, swapped, sin = factors
    concat = matcher.producer(swapped)
    if not concat or concat.op != Concat(3) or len(concat.inputs) != 2:
        return None
    parts = [*operands(concat.inputs[0], "neg", 1), concat.inputs[1]]
    if len(parts) != 2 or not same_sizes(x.shape, y.shape):
        return None
    is_swap = is_half(parts[0], x, 1) and is_half(parts[1], x, 0)
    return _Rotary(x, cos, sin, [concat, *nodes]) if is_swap else None


def _has_equal_halves(x: Operand, depth: int = 16) -> bool:
    """Along its last axis. Exporters repeat the angles, where `KvAppend` takes each once."""
    node = x.definition
    if not x.rank or same(x.shape[-1], 1):
        return True
    if x.value is not None:
        half = x.shape[-1] // 2
        return np.array_equal(x.value[..., :half], x.value[..., half:])
    if node is None or not depth:
        return False
    op, inputs = node.op, node.inputs
    if op == Concat(x.rank - 1):
        return len(inputs) == 2 and inputs[0] is inputs[1]
    if isinstance(op, Elementwise | Broadcast):
        return all(_has_equal_halves(y, depth - 1) for y in inputs)
    keeps_rows = isinstance(op, Reshape | Slice) or (
        isinstance(op, Gather) and x.rank - 1 not in op.axes and same(inputs[1].shape[-2], 1)
    )
    is_whole = keeps_rows and inputs[0].rank > 0 and same(inputs[0].shape[-1], x.shape[-1])
    return is_whole and _has_equal_halves(inputs[0], depth - 1)
