"""Fuses what lies between a token's products into them: the RMS norm before, and the gate after.

Each workgroup repeats the norm, which pays only for few rows.
"""

import math
from dataclasses import replace

from gpurt.compiler.rewrites.matcher import Match, Matcher, call_of
from gpurt.ir.dims import bound
from gpurt.ir.graph import Graph, Node, Operand, merged_sources
from gpurt.ir.types import FLOAT32, NARROW_FLOATS
from gpurt.ops.elementwise import Call, Elementwise, Input
from gpurt.ops.linear import FEW_ROWS, Inputs, Linear, Weights
from gpurt.ops.matmul import MatMul
from gpurt.ops.norm import Norm

_FLOATS = (*NARROW_FLOATS.values(), FLOAT32)


def _as_linear(node: Node | None) -> tuple[Linear, Inputs[Operand]] | None:
    """If the node multiplies a few rows by constant weights."""
    if node is None or not isinstance(node.op, Linear | MatMul):
        return None
    x, w, *_ = node.inputs
    if not w.is_constant or bound(math.prod(x.shape[:-1])) > FEW_ROWS or x.dtype not in _FLOATS:
        return None
    if isinstance(node.op, Linear):
        return node.op, node.op.split(node.inputs)
    fits = w.rank == 2 and w.size and w.shape[0] % 8 == 0
    return (Linear(), Inputs(x, [Weights(w)])) if fits else None


def fuse_gate(sigmoid: Node, matcher: Matcher) -> Match | None:
    """g * sigmoid(g) * u, where g and u are products of one input."""
    match call_of(sigmoid):
        case ("sigmoid", Operand() as g):
            silu = matcher.only_user(sigmoid.output)
        case _:
            return None
    product = silu and matcher.only_user(silu.output)
    if not (silu and product and _other_factor(silu, sigmoid.output) is g):
        return None
    u = _other_factor(product, silu.output)
    gate, up = matcher.producer(g), matcher.producer(u) if u else None
    first, second = _as_linear(gate), _as_linear(up)
    if not (gate and up and first and second) or gate is up or first[0] != second[0]:
        return None
    (op, inputs), others = first, second[1]
    alike = gate.input_types == up.input_types and inputs.x is others.x
    if not alike or op.gated or op.epsilon is not None:
        return None
    both = Inputs(inputs.x, [*inputs.weights, *others.weights]).flat()
    return [gate, up, sigmoid, silu, product], lambda b: b.apply(replace(op, gated=True), *both)


def _other_factor(node: Node, x: Operand) -> Operand | None:
    match call_of(node):
        case ("mul", Operand() as left, Operand() as right) if x in (left, right):
            return right if left is x else left
    return None


def fuse_norms(graph: Graph) -> Graph:
    """A norm goes into all the products that read it, or into none."""
    matcher = Matcher(graph)
    fused: dict[Node, Node] = {}
    for node in graph.nodes:
        if isinstance(node.op, Norm):
            fused |= _normed_products(node, node.op, matcher)
    return graph.rewritten("fuse_norms", [fused.get(node, node) for node in graph.nodes])


def _normed_products(norm: Node, op: Norm, matcher: Matcher) -> dict[Node, Node]:
    (x,), chain = norm.inputs, [norm]
    if op.centred or op.axes != (x.rank - 1,):
        return {}
    # Exports in fp16 widen x for the norm, and narrow its result before or after the gain.
    gain: Operand | None = None
    while user := matcher.only_user(chain[-1].output):
        factor = None if gain else _other_factor(user, chain[-1].output)
        if factor and factor.is_constant and factor.shape == x.shape[-1:]:
            gain = factor
        elif not _casts_floats(user):
            break
        chain.append(user)
    normed, widening = chain[-1].output, matcher.producer(x)
    if widening and _casts_floats(widening) and x.dtype == FLOAT32 != normed.dtype:
        x, chain = widening.inputs[0], [widening, *chain]
    if gain is None or x.dtype != normed.dtype or matcher.is_output(normed):
        return {}
    fused = {}
    for user in matcher.users(normed):
        found = _as_linear(user)
        placed_alike = all(node.backend == user.backend for node in chain)
        if not (found and placed_alike) or found[0].epsilon is not None:
            return {}
        fused[user] = replace(
            user,
            op=replace(found[0], epsilon=op.epsilon),
            inputs=tuple(Inputs(x, found[1].weights, gain).flat()),
            sources=merged_sources([user, *chain]),
        )
    return fused


def _casts_floats(node: Node) -> bool:
    match node.op:
        case Elementwise((Input(given), Call(made, "cast"))):
            return given in _FLOATS and made in _FLOATS
    return False
