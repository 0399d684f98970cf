"""Gives a plan's state its tensors, which lie outside the arena and are appended to in place."""

from collections.abc import Mapping
from typing import NamedTuple

from gpurt.compiler.rewrites.matcher import Matcher
from gpurt.ir.graph import Graph, Operand
from gpurt.ops.kv_cache import KvAppend
from gpurt.ops.movement import Concat
from gpurt.tensor.descriptor import Layout
from gpurt.tensor.tensor import StateTensor, SubTensor, Tensor


class StateFormat(NamedTuple):
    """The axis that grows is the outermost, so no stride depends on the length or the capacity."""

    output: str
    backend: str
    layout: Layout


def state_tensors(graph: Graph, state: Mapping[str, StateFormat]) -> dict[Operand, Tensor]:
    """For the state's inputs, and for those of its outputs that only add to them."""
    tensors: dict[Operand, Tensor] = {}
    matcher = Matcher(graph) if state else None
    for name, stored in state.items():
        past, present = graph.inputs.get(name), graph.outputs.get(stored.output)
        if matcher is None or past is None:
            continue
        if present is None or present in tensors or not _appends(matcher, past, present, stored):
            present = past
        root = StateTensor(name, stored.backend, past.dtype, present.shape, stored.layout)
        tensors |= {past: SubTensor(root, (0,) * past.rank, past.shape), present: root}
    return tensors


def _appends(matcher: Matcher, past: Operand, present: Operand, stored: StateFormat) -> bool:
    node = matcher.producer(present)
    if node is None or node.backend != stored.backend:
        return False
    if isinstance(
        node.op, KvAppend
    ):  # it may overwrite some of the past, so none else may read that
        given = dict(zip(node.outputs[:2], node.inputs, strict=False))
        is_alone = matcher.user_count(past) == node.inputs.count(past) == 1
        return given.get(present) is past and is_alone and stored.layout.order[0] == 2
    is_concat = isinstance(node.op, Concat) and node.op.axis == stored.layout.order[0]
    return is_concat and node.inputs[0] is past
