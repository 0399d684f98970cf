"""Attention and rotary embeddings."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.ir.dims import maximum
from gpurt.ir.graph import Operand
from gpurt.ir.ranges import Range
from gpurt.ir.types import BOOL, INT64, DType
from gpurt.ops import ranges
from gpurt.ops.attention import Attention
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.indexing import gather
from gpurt.ops.reduce import Softmax

_SWAP_HEADS = (0, 2, 1, 3)


def split_heads(b: Builder, x: Operand, heads: int | None) -> Operand:
    """[batch, length, hidden] as [batch, heads, length, head size]. Four axes are that already."""
    if x.rank == 4:
        return x
    require(
        x.rank == 3 and heads and heads > 0 and x.shape[2] % heads == 0,
        f"cannot divide {x!r} among {heads} heads",
    )
    assert heads
    return b.transpose(b.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), _SWAP_HEADS)


def join_heads(b: Builder, y: Operand) -> Operand:
    """The Attention op's output as [batch, length, hidden]."""
    return b.reshape(y, (*y.shape[:2], y.shape[2] * y.shape[3]))


def after_past(b: Builder, past: Operand | None, x: Operand) -> Operand:
    return x if past is None else b.concat([past, x], 2)


def positions(b: Builder, count: int, axis: int) -> Operand:
    """0, 1, 2... along that axis of the scores."""
    counted = ranges.positions(b, count, dtype=INT64)
    return b.reshape(counted, [count if i == axis else 1 for i in range(4)])


def penalty(b: Builder, seen: Operand, dtype: DType, value: float = -np.inf) -> Operand:
    """What to add to the scores: 0 where `seen`, and otherwise `value`."""
    return b.call("where", seen, b.constant(0, dtype), b.constant(value, dtype))


def summed(b: Builder, masks: Sequence[Operand]) -> list[Operand]:
    """The Attention op's optional input."""
    return [functools.reduce(functools.partial(b.call, "add"), masks)] if masks else []


def default_scale(q: Operand) -> float:
    return 1 / math.sqrt(max(q.shape[3], 1))


@operator("Attention")
def attention(b: Builder, node: OnnxNode) -> list[Operand]:
    node.ignore("softmax_precision")  # softmax is never narrower than fp32
    q = split_heads(b, node[0], node.attribute("q_num_heads", None))
    k, v = (split_heads(b, node[i], node.attribute("kv_num_heads", None)) for i in (1, 2))
    past_k, past_v, lengths = map(node.optional, (4, 5, 6))
    require((past_k is None) == (past_v is None), "past_key and past_value go together")
    require(past_k is None or lengths is None, "nonpad_kv_seqlen excludes past_key")
    past = 0 if past_k is None else past_k.shape[2]
    k, v = after_past(b, past_k, k), after_past(b, past_v, v)
    causal, shows_scores = bool(node.attribute("is_causal", 0)), node.wants_output(3)
    causal_in_kernel = causal and lengths is None and not shows_scores
    mask = _mask(b, node, q, k.shape[2], past, causal and not causal_in_kernel)
    op = Attention(
        node.attribute("scale", default_scale(q)),
        past if causal_in_kernel else None,
        max(node.attribute("softcap", 0.0), 0.0),
        "masked",
    )
    y = b.apply(op, q, k, b.cast(v, q.dtype), *mask)
    outputs = [b.transpose(y, _SWAP_HEADS) if node[0].rank == 4 else join_heads(b, y), k, v]
    stage = node.attribute("qk_matmul_output_mode", 0)
    require(0 <= stage <= 3, f"unknown qk_matmul_output_mode {stage}")
    return [*outputs, _scores(b, op, q, k, mask)[stage]] if shows_scores else outputs


def _mask(
    b: Builder, node: OnnxNode, q: Operand, keys: int, past: int, causal: bool
) -> list[Operand]:
    masks, given, lengths = [], node.optional(3), node.optional(6)
    if given is not None:
        given = penalty(b, given, q.dtype) if given.dtype == BOOL else b.cast(given, q.dtype)
        require(given.rank > 0, "the mask needs an axis for the keys")
        missing = maximum(keys - given.shape[-1], 0)
        masks.append(b.pad(given, [(0, 0)] * (given.rank - 1) + [(0, missing)], fill=-np.inf))

    def hide_unless(smaller: Operand, larger: Operand) -> None:
        masks.append(penalty(b, b.call("less_equal", smaller, larger), q.dtype))

    key, start = positions(b, keys, 3), b.sizes(past)
    if lengths is not None:
        lengths = b.reshape(lengths, (lengths.size, 1, 1, 1))
        hide_unless(key, b.call("sub", lengths, 1))
        start = b.call("sub", lengths, q.shape[2])
    query = b.call("add", positions(b, q.shape[2], 2), start)
    behind, ahead = (node.attribute(f"{side}_window_size", -1) for side in ("left", "right"))
    require(min(behind, ahead) >= -1, "a window's size cannot be less than -1")
    if behind >= 0:
        hide_unless(b.call("sub", query, behind), key)
    if causal or ahead >= 0:
        hide_unless(key, query if causal else b.call("add", query, ahead))
    return summed(b, masks)


def _scores(
    b: Builder, op: Attention, q: Operand, k: Operand, mask: Sequence[Operand]
) -> list[Operand]:
    """The score matrix when scaled, capped, masked, and after softmax."""
    batch, heads, keys, size = k.shape
    shared = b.reshape(k, (batch, heads, 1, keys, size))
    repeated = b.broadcast(shared, (batch, heads, q.shape[1] // heads, keys, size))
    columns = b.transpose(b.reshape(repeated, (batch, q.shape[1], keys, size)), (0, 1, 3, 2))
    scaled = capped = b.call("mul", b.matmul(q, columns), op.scale)
    if op.softcap:
        capped = b.call("mul", b.call("tanh", b.call("div", scaled, op.softcap)), op.softcap)
    (masked,) = summed(b, [capped, *mask])
    sees_nothing = b.call("equal", b.reduce("max", masked, [3]), -np.inf)
    return [scaled, capped, masked, b.call("where", sees_nothing, 0, b.apply(Softmax(3), masked))]


def rotated(b: Builder, x: Operand, cos: Operand, sin: Operand, interleaved: bool) -> Operand:
    """x is [batch, heads, length, head size], and the others [batch, length, pairs]."""
    require(
        cos.rank == 3 and cos.shape == sin.shape and 2 * cos.shape[2] <= x.shape[3],
        f"the caches {cos!r} and {sin!r} do not fit heads of {x.shape[3]} elements",
    )
    size = 2 * cos.shape[2]
    # The two members of each pair lie along an axis of their own, so that a flip swaps them.
    axis = 4 if interleaved else 3

    def paired(members: int, pairs: int) -> tuple[int, int]:
        return (pairs, members) if axis == 4 else (members, pairs)

    pairs = b.reshape(b.slice(x, {3: Range(0, size)}), (*x.shape[:3], *paired(2, size // 2)))
    cos, sin = (
        b.reshape(c, (c.shape[0], 1, c.shape[1], *paired(1, size // 2))) for c in (cos, sin)
    )
    signs = b.constant(np.reshape([-1, 1], paired(2, 1)), x.dtype)
    crossed = b.call("mul", b.call("mul", b.slice(pairs, {axis: range(1, -1, -1)}), signs), sin)
    turned = b.reshape(b.call("add", b.call("mul", pairs, cos), crossed), (*x.shape[:3], size))
    return b.concat([turned, b.slice(x, {3: Range(size, x.shape[3])})], 3)


def rotary_output(b: Builder, node: OnnxNode, x: Operand, cos: Operand, sin: Operand) -> Operand:
    """What either domain's RotaryEmbedding gives, from its input divided among heads."""
    size = node.attribute("rotary_embedding_dim", 0) or x.shape[3]
    require(
        cos.rank and 2 * cos.shape[-1] == size,
        f"{cos!r} does not fit a rotation of {size} elements",
    )
    y = rotated(b, x, cos, sin, node.attribute("interleaved", 0))
    return y if node[0].rank == 4 else join_heads(b, b.transpose(y, _SWAP_HEADS))


@operator("RotaryEmbedding")
def rotary_embedding(b: Builder, node: OnnxNode) -> Operand:
    ids = node.optional(3)
    cos, sin = (node[i] if ids is None else gather(b, node[i], ids, 0) for i in (1, 2))
    x = split_heads(b, node[0], node.attribute("num_heads", None))
    return rotary_output(b, node, x, cos, sin)
