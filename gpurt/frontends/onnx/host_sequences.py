"""Sequences that enter or leave a loop or a branch. The host holds them, between segments.

To the graphs that it passes through, such a sequence is a scalar of Python objects. So their plans
do not depend on its length.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpurt.errors import InputError
from gpurt.frontends.onnx.operator import OnnxNode
from gpurt.ir.dims import minimum
from gpurt.ir.types import INT64, ceil_div
from gpurt.ops.checks import normalize_axis, require
from gpurt.ops.indexing import BAD_INDEX
from gpurt.ops.program import RunProgram

Elements = list[np.ndarray]


def position_in(length: int, given: np.ndarray | None, last: int) -> int:
    """`last` is the largest position, and the default."""
    position = last if given is None else int(given.item())
    if not -length <= position <= last:
        raise InputError(BAD_INDEX)
    return position + length if position < 0 else position


def even_parts(length: int, size: int) -> list[int]:
    """The last may be shorter."""
    require(size > 0, f"cannot split into parts of {size}")
    return [minimum(size, length - part * size) for part in range(ceil_div(length, size))]


def _split(node: OnnxNode, x: np.ndarray, given: np.ndarray | None = None) -> Elements:
    axis, keep_axis = (
        normalize_axis(node.attribute("axis", 0), x.ndim),
        node.attribute("keepdims", 1),
    )
    sizes = [1] if given is None else [int(size) for size in given.flat]
    sizes = sizes if given is not None and given.ndim else even_parts(x.shape[axis], sizes[0])
    fits = sum(sizes) == x.shape[axis] and min(sizes, default=0) >= 0
    require(fits, f"cannot split {x.shape[axis]} into {sizes}")
    parts = np.split(x, np.cumsum(sizes, dtype=INT64), axis)[:-1]
    return parts if given is not None or keep_axis else [part.squeeze(axis) for part in parts]


def _construct(node: OnnxNode, *tensors: np.ndarray) -> Elements:
    return list(tensors)


def _empty(node: OnnxNode) -> Elements:
    node.ignore("dtype")
    return []


def _insert(node: OnnxNode, old: Elements, x: np.ndarray, at: np.ndarray | None = None) -> Elements:
    position = position_in(len(old), at, len(old))
    return [*old[:position], x, *old[position:]]


def _erase(node: OnnxNode, old: Elements, at: np.ndarray | None = None) -> Elements:
    position = position_in(len(old), at, len(old) - 1)
    return old[:position] + old[position + 1 :]


def _element(node: OnnxNode, elements: Elements, at: np.ndarray) -> np.ndarray:
    return elements[position_in(len(elements), at, len(elements) - 1)].copy()


def _concat(node: OnnxNode, elements: Elements) -> np.ndarray:
    join = np.stack if node.attribute("new_axis", 0) else np.concatenate
    return join(elements, node.attribute("axis"), casting="no")


_FROM_TENSORS: dict[str, Callable[..., Elements]] = {
    "SplitToSequence": _split,
    "SequenceConstruct": _construct,
    "SequenceEmpty": _empty,
}
_FROM_SEQUENCES: dict[str, Callable[..., Elements | np.ndarray]] = {
    "SequenceInsert": _insert,
    "SequenceErase": _erase,
    "SequenceAt": _element,
    "SequenceLength": lambda node, elements: np.array(len(elements), INT64),
    "ConcatFromSequence": _concat,
}


def drive(template: OnnxNode, run: RunProgram, values: Sequence[Any]) -> list[np.ndarray]:
    node, continues = replace(template, consumed=set()), template.op_type in _FROM_SEQUENCES
    held = [i for i, x in enumerate(values) if x is not None and x.dtype == object]
    require(held == [0] * continues, "it was given a tensor for a sequence, or the reverse")
    if continues:
        result = _FROM_SEQUENCES[node.op_type](node, values[0].item(), *values[1:])
    else:
        result = _FROM_TENSORS[node.op_type](node, *values)
    node.refuse_unread_attributes()
    if isinstance(result, np.ndarray):
        return [result]
    sequence = np.empty((), object)
    sequence[()] = result
    return [sequence]
