"""Recognises attention that is spelled as two GEMMs round a softmax."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpurt.compiler.rewrites.matcher import Match, Matcher, call_of
from gpurt.ir.dims import dims_in
from gpurt.ir.graph import Node, Operand
from gpurt.ir.types import FLOAT32, NARROW_FLOATS, DType, Shape, is_float
from gpurt.ops.attention import Attention, ZeroRows
from gpurt.ops.builder import Builder
from gpurt.ops.magnitudes import is_moderate
from gpurt.ops.matmul import MatMul
from gpurt.ops.reduce import Softmax
from gpurt.ops.views import Broadcast, Reshape, Transpose, View

_LARGEST_HEAD = 256  # beyond it, sums leave the registers and separate GEMMs are faster
_MOST_SCORE_STEPS = 8


@dataclass(frozen=True)
class _Mask:
    """`values` are added; or, as flags, they choose between the score so far and `fill`."""

    values: Operand
    fill: float | None = None
    keeps: bool = True  # the flag that chooses the score


@dataclass(frozen=True)
class _Scores:
    """scale * (the GEMM of `nodes[0]`), and then the masks, which broadcast to `shape`."""

    nodes: tuple[Node, ...]
    shape: Shape
    scale: float = 1.0
    masks: tuple[_Mask, ...] = ()


@dataclass(frozen=True)
class _Factor:
    """An input of the first GEMM: `scale` times some views of `source`."""

    source: Operand
    scale: float = 1.0
    nodes: tuple[Node, ...] = ()

    def unscaled(self, b: Builder) -> Operand:
        views = (node.op for node in self.nodes if isinstance(node.op, View))
        return functools.reduce(lambda x, view: b.apply(view, x), views, self.source)


def find_attention(softmax: Node, matcher: Matcher) -> Match | None:
    if not isinstance(softmax.op, Softmax) or softmax.op != Softmax(softmax.output.rank - 1):
        return None
    scores = _scores(softmax.inputs[0], matcher, _MOST_SCORE_STEPS)
    after, zero_rows = _weighting(softmax.output, matcher)
    if scores is None or not after or not 2 <= len(scores.shape) <= 5:
        return None
    first, second = scores.nodes[0], after[-1]
    q, k = (_factor(x, first, matcher) for x in first.inputs)
    (weights, v), size = second.inputs, first.inputs[0].shape[-1]
    scale = scores.scale * q.scale * k.scale
    if (
        second.output.shape[:-1] != weights.shape[:-1]
        or v.dtype != first.output.dtype
        or dims_in((size, v.shape[-1]))  # the kernels are compiled for a head's size
        or max(size, v.shape[-1]) > _LARGEST_HEAD
        or 0 in (weights.size, v.size, size)
        or not is_moderate(scale)
    ):
        return None
    # Windows that have masks of their own, as in Swin, count as further heads.
    leading = (1,) * (4 - len(scores.shape)) + scores.shape[:-2]
    heads = (leading[0], math.prod(leading[1:]))

    def build(b: Builder) -> Operand:
        def by_head(x: Operand, gemm: Node) -> Operand:
            spread = b.broadcast(x, (*gemm.output.shape[:-2], *x.shape[-2:]))
            return b.reshape(spread, (*heads, *x.shape[-2:]))

        def by_window(mask: Operand) -> Operand:
            if len(scores.shape) < 5:
                return mask
            count, _, _, *plane = (1,) * (5 - mask.rank) + mask.shape
            spread = b.broadcast(mask, (count, *scores.shape[1:3], *plane))
            return b.reshape(spread, (count, heads[1], *plane))

        fill, masks = _joined(b, scores.masks, softmax.output.dtype)
        y = b.apply(
            Attention(scale, zero_rows=zero_rows, fill=fill),
            by_head(q.unscaled(b), first),
            b.transpose(by_head(k.unscaled(b), first), (0, 1, 3, 2)),
            by_head(v, second),
            *map(by_window, masks),
        )
        return b.reshape(b.transpose(y, (0, 2, 1, 3)), second.output.shape)

    return [*q.nodes, *k.nodes, *scores.nodes, softmax, *after], build


def _scaling(node: Node) -> float | None:
    match call_of(node):
        case ("mul", Operand(), float(factor)) | ("mul", float(factor), Operand()):
            return factor
        case ("div", Operand(), float(divisor)) if divisor:
            return 1 / divisor
    return None


def _keeps_rows(node: Node) -> bool:
    """Whether it casts between a narrow float and fp32, or regroups the heads."""
    x, y = node.inputs[0], node.outputs[0]
    if isinstance(node.op, Reshape):
        return x.shape[-2:] == y.shape[-2:]
    is_cast = call_of(node) == ("cast", x)
    return is_cast and any({x.dtype, y.dtype} == {n, FLOAT32} for n in NARROW_FLOATS.values())


def _scores(x: Operand, matcher: Matcher, steps_left: int) -> _Scores | None:
    node = matcher.producer(x)
    if node is None or matcher.user_count(x) > 1 or not is_float(x.dtype) or not steps_left:
        return None
    if isinstance(node.op, MatMul):
        return _Scores((node,), x.shape)

    def before(earlier: Operand) -> _Scores | None:
        found = _scores(earlier, matcher, steps_left - 1) if earlier.size == x.size else None
        return found and replace(found, nodes=(*found.nodes, node))

    def masked(earlier: Operand, mask: _Mask) -> _Scores | None:
        found = before(earlier)
        if found is None or earlier is mask.values:
            return None
        if not all(_survives(old.values.shape, found.shape, x.shape) for old in found.masks):
            return None
        return replace(found, shape=x.shape, masks=(*found.masks, mask))

    if _keeps_rows(node):
        found, narrows = before(node.inputs[0]), x.dtype.itemsize < node.inputs[0].dtype.itemsize
        # In fp16 a large penalty becomes -inf, which changes a row that has nothing else.
        return None if found and found.masks and narrows else found
    if (factor := _scaling(node)) is not None:
        found = before(node.inputs[0])
        return replace(found, scale=found.scale * factor) if found and not found.masks else None
    match call_of(node):
        case ("add", Operand() as left, Operand() as right):
            return masked(left, _Mask(right)) or masked(right, _Mask(left))
        case ("where", Operand() as flags, Operand() as kept, float(fill)) if fill < 0:
            return masked(kept, _Mask(flags, fill))
        case ("where", Operand() as flags, float(fill), Operand() as kept) if fill < 0:
            return masked(kept, _Mask(flags, fill, keeps=False))
    return None


def _survives(mask: Shape, before: Shape, after: Shape) -> bool:
    """Whether a mask varies along none of the axes that a reshape of the scores changed."""
    varying = tuple(itertools.dropwhile(lambda size: size == 1, mask))
    kept = slice(-len(varying), None)
    return len(mask) <= len(after) and (not varying or before[kept] == after[kept])


def _weighting(weights: Operand, matcher: Matcher) -> tuple[list[Node], ZeroRows]:
    """The nodes from the softmax's result up to its GEMM with the values, if there is one."""
    nodes: list[Node] = []
    zero_rows: ZeroRows = "none"
    while True:
        match matcher.users(weights):
            case [user] if isinstance(user.op, MatMul) and user.inputs[1] is not weights:
                return [*nodes, user], zero_rows
            case [user] if _keeps_rows(user):
                nodes.append(user)
            case [test, user] if call_of(test) == ("isnan", weights) and (
                call_of(user) == ("where", test.output, 0, weights)
            ):
                nodes += [test, user]
                zero_rows = "undefined"
            case _:
                return [], zero_rows
        weights = nodes[-1].output


def _factor(x: Operand, gemm: Node, matcher: Matcher) -> _Factor:
    found, nodes = _Factor(x), list[Node]()
    while (node := matcher.producer(x)) and matcher.user_count(x) == 1:
        factor, shared = _scaling(node), gemm.inputs[0] is gemm.inputs[1]
        if shared or (factor is None and not isinstance(node.op, Reshape | Transpose | Broadcast)):
            break
        nodes.insert(0, node)
        (x,) = node.inputs
        if factor is not None:
            found = _Factor(x, found.scale * factor, tuple(nodes))
    return found


def _joined(b: Builder, masks: Sequence[_Mask], dtype: DType) -> tuple[float, list[Operand]]:
    """The op's fill and its masks. A `Where` discards all before it: the GEMM, and addends too.

    Fills that differ go among the addends, and the op's own is 0.
    """
    fills = {mask.fill for mask in masks if mask.fill is not None}
    fill = fills.pop() if len(fills) == 1 else 0.0
    added, kept, wide = None, None, np.promote_types(dtype, FLOAT32)
    for mask in masks:
        x = mask.values
        if mask.fill is not None:
            x = x if mask.keeps else b.call("equal", x, False)
            kept = x if kept is None else b.call("bit_and", kept, x)
            if added is not None or mask.fill != fill:
                added = b.cast(added, wide) if added else b.constant(0, wide)
                added = b.call("where", x, added, 0 if mask.fill == fill else mask.fill)
        elif x.value is None or np.any(x.value):
            added = x if added is None else _sum(b, added, x)
    return fill, [x for x in (added, kept) if x is not None]


def _sum(b: Builder, *addends: Operand) -> Operand:
    widest = np.result_type(*(x.dtype for x in addends))
    return b.call("add", *(b.cast(x, widest) for x in addends))


def share_key_heads(node: Node, matcher: Matcher) -> Match | None:
    """Keys and values that were repeated for each head of a group are read in place instead."""
    if not isinstance(node.op, Attention):
        return None
    q, k, v, *masks = node.inputs
    keys, values = (_unrepeated(x, matcher) for x in (k, v))
    if keys is None or values is None or keys.shape[1] != values.shape[1]:
        return None

    def build(b: Builder) -> Operand:
        distinct = (b.reshape(x, x.shape[:2] + x.shape[3:]) for x in (keys, values))
        return b.apply(node.op, q, *distinct, *masks)

    return [node], build


def _unrepeated(x: Operand, matcher: Matcher) -> Operand | None:
    """The [batch, heads, 1, length, size] of which x is a broadcast, with the heads merged."""
    merge = matcher.producer(x)
    repeat = matcher.producer(merge.inputs[0]) if merge and isinstance(merge.op, Reshape) else None
    if repeat is None or not isinstance(repeat.op, Broadcast) or repeat.output.rank != 5:
        return None
    batch, heads, copies, *rest = repeat.output.shape
    (source,) = repeat.inputs
    fits = source.shape == (batch, heads, 1, *rest) and x.shape == (batch, heads * copies, *rest)
    return source if fits else None
