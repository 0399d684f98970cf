"""Drops work that is repeated: by equal nodes, or along an axis on which nothing varies.

Exporters spell an attention mask once for each layer, and at the full size of the scores.
"""

from collections.abc import Hashable
from dataclasses import replace

from gpurt.ir.graph import Graph, Node, Operand, merged_sources
from gpurt.ir.types import is_float
from gpurt.ops.builder import Builder, Constants
from gpurt.ops.checks import broadcast_shapes
from gpurt.ops.elementwise import Elementwise
from gpurt.ops.indexing import Gather
from gpurt.ops.views import Broadcast, Reshape, Slice, Transpose, same_sizes


def drop_redundancy(graph: Graph, constants: Constants) -> Graph:
    outputs = set(graph.outputs.values())
    nodes: list[Node] = []
    positions: dict[Hashable, int] = {}
    equals: dict[Operand, Operand] = {}
    unbroadcast: dict[Operand, Operand] = {}

    def add(node: Node) -> None:
        if not equals.keys().isdisjoint(node.inputs):
            node = replace(node, inputs=tuple(equals.get(x, x) for x in node.inputs))
        if isinstance(node.op, Broadcast):
            unbroadcast[node.output] = unbroadcast.get(node.inputs[0], node.inputs[0])
        elif _may_repeat(node) and node.output not in outputs:
            if isinstance(node.op, Reshape) and node.op.is_identity(node.inputs[0].type):
                equals[node.output] = node.inputs[0]
                return
            first = positions.setdefault((node.op, node.inputs, node.backend), len(nodes))
            if first < len(nodes):
                equals[node.output] = nodes[first].output
                nodes[first] = replace(nodes[first], sources=merged_sources([nodes[first], node]))
                return
        nodes.append(node)

    for node in graph.nodes:
        may_shrink = isinstance(node.op, Elementwise) and node.output not in outputs
        for new in _shrunk(node, unbroadcast, constants) if may_shrink else [node]:
            add(new)
    return graph.rewritten("drop_redundancy", nodes)


def _may_repeat(node: Node) -> bool:
    """Every layer of a decoder also looks up the same positions in the same table."""
    looks_up = isinstance(node.op, Gather | Slice) and node.inputs[0].is_constant
    return looks_up or isinstance(node.op, Elementwise | Reshape | Transpose)


def _shrunk(node: Node, unbroadcast: dict[Operand, Operand], constants: Constants) -> list[Node]:
    """The elementwise node on just its distinct elements, and a broadcast of those."""
    shape, inputs = node.output.shape, [unbroadcast.get(x, x) for x in node.inputs]
    if 0 in shape or any(same_sizes(x.shape, shape) and not x.is_constant for x in inputs):
        return [node]
    b = Builder(constants)
    b.sources = node.sources
    inputs = [_distinct(b, x) for x in inputs]
    if same_sizes(broadcast_shapes(*(x.shape for x in inputs)), shape):
        return [node]
    b.broadcast(b.apply(node.op, *inputs), shape)
    *small, broadcast = b.nodes  # constants are folded
    return [
        *(replace(new, backend=node.backend, reason=node.reason) for new in small),
        replace(broadcast, outputs=node.outputs),
    ]


def _distinct(b: Builder, x: Operand) -> Operand:
    """A constant, cut to size 1 on every axis along which it does not change."""
    value = x.value
    if value is None:
        return x
    # Equal floats can still differ, in the sign of zero.
    constant_axes = [
        axis
        for axis, stride in enumerate(value.strides)
        if stride == 0 or (not is_float(x.dtype) and (value == value.take([0], axis)).all())
    ]
    return b.slice(x, dict.fromkeys(constant_axes, range(1)))
