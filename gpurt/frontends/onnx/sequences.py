"""Sequences that begin and end within one graph, as PyTorch exports split, chunk and unbind.

No sequence exists at run time. A node that takes a tensor out of one builds all its elements anew,
which are views or values that exist anyway.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from gpurt.errors import InputError, UnsupportedError
from gpurt.frontends.onnx.operator import OnnxNode
from gpurt.ir.graph import Operand
from gpurt.ir.types import INT64
from gpurt.ops import rearrange
from gpurt.ops.builder import Builder
from gpurt.ops.checks import normalize_axis, require
from gpurt.ops.indexing import BAD_INDEX
from gpurt.ops.program import Computation, Statement

# Given the elements of the node's sequence, a step makes new elements, or else the node's output.
Step = Callable[[Builder, OnnxNode, list[Operand]], list[Operand]]


def _split(b: Builder, node: OnnxNode, elements: list[Operand]) -> list[Operand]:
    x, given, keep_axis = node[0], node.optional(1), node.attribute("keepdims", 1)
    axis = normalize_axis(node.attribute("axis", 0), x.rank)
    sizes, length = [1] if given is None else b.integers_of(given), x.shape[axis]
    if given is None or given.rank == 0:
        require(sizes[0] > 0, f"cannot split into parts of {sizes[0]}")
        sizes = [min(sizes[0], length - start) for start in range(0, length, sizes[0])]
    parts = rearrange.split(b, x, axis, sizes) if sizes else []
    if given is not None or keep_axis:
        return parts
    return [b.reshape(part, x.shape[:axis] + x.shape[axis + 1 :]) for part in parts]


def _empty(b: Builder, node: OnnxNode, elements: list[Operand]) -> list[Operand]:
    node.ignore("dtype")
    return []


def _position(b: Builder, given: Operand | None, length: int, last: int) -> int:
    """`last` is the largest position, and the default."""
    position = last if given is None else int(b.value_of(given).item())
    if not -length <= position <= last:
        raise InputError(BAD_INDEX)
    return position + length if position < 0 else position


def _insert(b: Builder, node: OnnxNode, elements: list[Operand]) -> list[Operand]:
    at = _position(b, node.optional(2), len(elements), len(elements))
    return [*elements[:at], node[1], *elements[at:]]


def _erase(b: Builder, node: OnnxNode, elements: list[Operand]) -> list[Operand]:
    at = _position(b, node.optional(1), len(elements), len(elements) - 1)
    return elements[:at] + elements[at + 1 :]


def _element(b: Builder, node: OnnxNode, elements: list[Operand]) -> list[Operand]:
    return [elements[_position(b, node[1], len(elements), len(elements) - 1)]]


def _concat(b: Builder, node: OnnxNode, elements: list[Operand]) -> list[Operand]:
    axis = node.attribute("axis")
    if node.attribute("new_axis", 0) and elements:
        axis = normalize_axis(axis, elements[0].rank + 1)
        elements = [b.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in elements]
    return [b.concat(elements, axis)]


_BEGINNINGS: dict[str, Step] = {
    "SplitToSequence": _split,
    "SequenceConstruct": lambda b, node, elements: node.all,
    "SequenceEmpty": _empty,
}
_ENDS: dict[str, Step] = {
    "SequenceAt": _element,
    "SequenceLength": lambda b, node, elements: [b.constant(len(elements), INT64)],
    "ConcatFromSequence": _concat,
}
_STEPS = _BEGINNINGS | {"SequenceInsert": _insert, "SequenceErase": _erase} | _ENDS
SEQUENCE_OPERATORS = {("", op_type) for op_type in _STEPS}


@dataclass(frozen=True, eq=False)
class SequenceStatement(Statement):
    node: OnnxNode


def without_sequences(statements: Sequence[Statement], outputs: Sequence[str]) -> list[Statement]:
    """Each end of a sequence becomes one statement, with all the steps that lead to it."""
    chains: dict[str, list[SequenceStatement]] = {}
    kept: list[Statement] = []
    for statement in statements:
        op_type = statement.node.op_type if isinstance(statement, SequenceStatement) else None
        continues = op_type is not None and op_type not in _BEGINNINGS
        if continues and (not statement.inputs or statement.inputs[0] not in chains):
            raise _escape(statement.source.name)
        if not chains.keys().isdisjoint(statement.inputs[continues:]):
            raise _escape(statement.source.name)
        if not isinstance(statement, SequenceStatement):
            kept.append(statement)
            continue
        chain = [statement]
        if continues:
            sequence, *others = statement.inputs
            chain = [*chains[sequence], replace(statement, inputs=("", *others))]
        if op_type in _ENDS:
            inputs = tuple(name for link in chain for name in link.inputs)
            lower = functools.partial(_follow, chain)
            kept.append(Computation(statement.source, inputs, statement.outputs, lower))
        else:
            chains |= dict.fromkeys(filter(None, statement.outputs), chain)
    if escaping := chains.keys() & outputs:
        raise _escape(min(escaping))
    return kept


def _escape(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"at {name!r} a sequence enters or leaves a graph, which only tensors can; "
        "export the model without it"
    )


def _follow(
    chain: Sequence[SequenceStatement], b: Builder, inputs: Sequence[Operand | None]
) -> list[Operand]:
    elements: list[Operand] = []
    for link in chain:
        node = replace(link.node, inputs=inputs[: len(link.inputs)], consumed=set())
        elements, inputs = _STEPS[node.op_type](b, node, elements), inputs[len(link.inputs) :]
        node.refuse_unread_attributes()
    return elements
