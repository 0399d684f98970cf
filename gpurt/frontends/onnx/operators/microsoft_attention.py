"""The attention operators that onnxruntime's optimiser writes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpurt.errors import UnsupportedError
from gpurt.frontends.onnx.operator import OPERATORS, OnnxNode, operator
from gpurt.frontends.onnx.operators.attention import (
    after_past,
    default_scale,
    join_heads,
    penalty,
    positions,
    rotary_output,
    rotated,
    split_heads,
    summed,
)
from gpurt.frontends.onnx.operators.norm import MICROSOFT
from gpurt.ir.dims import maximum
from gpurt.ir.graph import Operand
from gpurt.ir.limits import check_folded
from gpurt.ir.ranges import Range
from gpurt.ir.types import INT64, float_limits
from gpurt.ops.attention import Attention
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.indexing import gather
from gpurt.ops.kv_cache import KvAppend
from gpurt.ops.norm import Norm

# Exporters write these out even where they change nothing.
_PLAIN_GROUP_QUERY_ATTRIBUTES = {
    "kv_cache_bit_width": 0,
    "qk_output": 0,
    "sliding_window_cache": 0,
    "k_quant_type": "NONE",
    "v_quant_type": "NONE",
}


def _thirds(b: Builder, x: Operand, sizes: Sequence[int]) -> list[Operand]:
    require(len(sizes) == 3 and (sum(sizes),) == x.shape[-1:], f"{x!r} is not made of {sizes}")
    starts = (0, sizes[0], sizes[0] + sizes[1])
    return [b.slice(x, {x.rank - 1: Range(i, i + n)}) for i, n in zip(starts, sizes, strict=True)]


def _unstacked(b: Builder, x: Operand, axis: int) -> list[Operand]:
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return [b.reshape(b.slice(x, {axis: range(i, i + 1)}), shape) for i in range(x.shape[axis])]


def _seen_keys(b: Builder, mask: Operand, q: Operand, keys: int) -> Operand:
    """From lengths, from ends and starts, or from flags for each key or each score."""
    batch = q.shape[0]
    if mask.rank == 1 and mask.size in (batch, 2 * batch):
        key = positions(b, keys, 3)
        ends, *starts = _unstacked(
            b, b.reshape(b.cast(mask, INT64), (1 if mask.size == batch else 2, batch, 1, 1, 1)), 0
        )
        seen = b.call("less", key, ends)
        return b.call("bit_and", seen, b.call("less_equal", starts[0], key)) if starts else seen
    if mask.rank not in (2, 3):
        raise UnsupportedError(f"the form of the mask {mask!r} is not supported")
    rows = mask.shape[1] if mask.rank == 3 else 1
    return b.call("less", 0, b.reshape(mask, (mask.shape[0], 1, rows, mask.shape[-1])))


def _attend(
    b: Builder,
    node: OnnxNode,
    qkv: Sequence[Operand],
    past: int,
    mask: Operand | None,
    bias: Operand | None,
) -> Operand:
    q, k, v = qkv
    hidden = max(node.attribute("mask_filter_value", -10000.0), float(float_limits(q.dtype).min))
    masks = [] if bias is None else [bias]
    if mask is not None:
        masks.append(penalty(b, _seen_keys(b, mask, q, k.shape[2]), q.dtype, hidden))
    causal = node.attribute("unidirectional", 0) and q.shape[2] > 1
    op = Attention(node.attribute("scale", 0.0) or default_scale(q), past if causal else None)
    return join_heads(b, b.apply(op, q, k, v, *summed(b, masks)))


@operator("Attention", domain=MICROSOFT)
def attention(b: Builder, node: OnnxNode) -> list[Operand]:
    return _self_attention(b, node, b.matmul(node[0], node[1]), *map(node.optional, range(2, 6)))


@operator("QAttention", domain=MICROSOFT)
def quantized_attention(b: Builder, node: OnnxNode) -> list[Operand]:
    product = replace(node, inputs=list(map(node.optional, (0, 1, 3, 4, 6, 7))))
    x = OPERATORS[MICROSOFT, "MatMulIntegerToFloat"](b, product)
    assert isinstance(x, Operand)
    return _self_attention(b, node, x, *map(node.optional, (2, 5, 8)), None)


def _self_attention(
    b: Builder, node: OnnxNode, x: Operand, *others: Operand | None
) -> list[Operand]:
    """`x` has the queries, the keys and the values side by side."""
    for name in ("do_rotary", "past_present_share_buffer"):
        if node.attribute(name, 0):
            raise UnsupportedError(f"{name} is not supported")
    node.ignore("rotary_embedding_dim")
    bias, mask, past, score_bias = others
    x = x if bias is None else b.call("add", x, bias)
    sizes = node.attribute("qkv_hidden_sizes", None) or [x.shape[-1] // 3] * 3
    q, k, v = (split_heads(b, part, node.attribute("num_heads")) for part in _thirds(b, x, sizes))
    if past is not None:
        require(past.rank == 5 and past.shape[0] == 2, f"{past!r} is no pair of keys and values")
        k, v = (after_past(b, *both) for both in zip(_unstacked(b, past, 0), (k, v), strict=True))
    y = _attend(b, node, (q, k, v), k.shape[2] - q.shape[2], mask, score_bias)
    if not node.wants_output(1):
        return [y]
    return [y, b.concat([b.reshape(part, (1, *part.shape)) for part in (k, v)], 0)]


@operator("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(b: Builder, node: OnnxNode) -> list[Operand]:
    bias, mask, score_bias, past_k, past_v = map(node.optional, range(3, 8))
    if any(node.inputs[8:]):
        raise UnsupportedError("a cache that is shared between past and present is not supported")
    parts: list[Operand] = []
    for x in filter(None, node.inputs[:3]):
        packed = _unstacked(b, x, 3) if x.rank == 5 else []
        parts += [b.transpose(part, (0, 2, 1, 3)) for part in packed] or [x]
    require(len(parts) == 3, "it needs queries, keys and values")
    parts = [split_heads(b, x, node.attribute("num_heads")) for x in parts]
    if node.attribute("unidirectional", 0) and 1 < parts[0].shape[2] < parts[1].shape[2]:
        # The schema does not say which keys such queries follow.
        raise UnsupportedError("unidirectional with more new keys than queries is not supported")
    if bias is not None:
        biases = _thirds(b, bias, [x.shape[1] * x.shape[3] for x in parts])
        is_cached = node.optional(1) is not None and node[1].rank == 4  # and so has its bias
        for i in range(1 if is_cached else 3):
            parts[i] = b.call("add", parts[i], b.reshape(biases[i], (parts[i].shape[1], 1, -1)))
    q, k, v = parts[0], after_past(b, past_k, parts[1]), after_past(b, past_v, parts[2])
    return [_attend(b, node, (q, k, v), k.shape[2] - parts[1].shape[2], mask, score_bias), k, v]


def _head_norm(b: Builder, node: OnnxNode, x: Operand, side: str, position: int) -> Operand:
    epsilon = node.attribute(f"{side}_norm_epsilon", node.attribute("qk_norm_epsilon", 1e-6))
    if not any(node.inputs[14:16]):
        return x
    return b.call("mul", b.apply(Norm((3,), epsilon, centred=False), x), node[position])


def _refuse_group_query_options(node: OnnxNode) -> None:
    if any(node.inputs[11:14]) or node.attribute("smooth_softmax", 0) > 0:
        raise UnsupportedError("head sinks, smooth softmax and quantised caches are not supported")
    if any(node.inputs[16:]):
        raise UnsupportedError("padded chunks of queries are not supported")
    for name, plain in _PLAIN_GROUP_QUERY_ATTRIBUTES.items():
        if (given := node.attribute(name, plain)) != plain:
            raise UnsupportedError(f"{name}={given} is not supported")
    if node.attribute("local_window_size", -1) == 0:
        raise UnsupportedError("local_window_size=0 is not supported; -1 means no window")


@operator("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(b: Builder, node: OnnxNode) -> list[Operand]:
    _refuse_group_query_options(node)
    heads = (node.attribute("num_heads"), *[node.attribute("kv_num_heads")] * 2)
    parts = [x for x in node.inputs[:3] if x is not None]
    if len(parts) < 3:
        parts = _thirds(b, node[0], [n * (node[0].shape[-1] // max(sum(heads), 1)) for n in heads])
    q, k, v = (split_heads(b, x, n) for x, n in zip(parts, heads, strict=True))
    q, k = _head_norm(b, node, q, "q", 14), _head_norm(b, node, k, "k", 15)
    past_k, past_v, position_ids, bias = map(node.optional, (3, 4, 9, 10))
    (batch, _, tokens, _), (total,) = q.shape, b.integers_of(node[6])
    borrows = past_k is not None and not k.shape[2]  # its past is another layer's whole cache
    require(borrows or k.shape[2] == tokens, f"the keys {k!r} do not fit the queries {q!r}")

    # A first prompt starts at 0, and may be padded on the right. Later tokens end each item.
    ends = b.call("add", b.reshape(b.cast(node[5], INT64), (batch, 1, 1, 1)), 1)
    starts = b.call("sub", ends, tokens) if tokens < total else b.full(ends.shape, 0, INT64)
    query = starts if tokens == 1 else b.call("add", positions(b, tokens, 2), starts)
    interleaved = node.attribute("rotary_interleaved", 0)
    rotary: list[Operand] = []
    if node.attribute("do_rotary", 0):
        ids = b.reshape(query, (batch, tokens))
        if position_ids is not None:  # a first prompt counts on from the first of them
            first = b.slice(b.reshape(position_ids, (-1,)), {0: range(1)})
            ids = position_ids if tokens < total else b.call("add", ids, first)
        ids = b.broadcast(ids, (batch, tokens))
        rotary = [q, *(b.cast(gather(b, node[i], ids, 0), q.dtype) for i in (7, 8))]
    if rotary and borrows:
        q, rotary = rotated(b, q, rotary[1], rotary[2], interleaved), []
    pasts = (x or b.full((*k.shape[:2], 0, k.shape[3]), 0, k.dtype) for x in (past_k, past_v))
    append = KvAppend(maximum(total, past_k.shape[2] if past_k else 0), bool(interleaved))
    kept = b.reshape(ends if borrows else starts, (batch,))
    k, v, *turned = b.add(append, *pasts, k, v, kept, *rotary)
    q = turned[0] if turned else q

    key = positions(b, total, 3)
    seen = b.call("less", key, ends)
    causal = node.attribute("causal", 1) and tokens > 1  # a single token ends its item
    if causal and tokens < total:
        seen = b.call("bit_and", b.call("less_equal", key, query), seen)
    if (window := node.attribute("local_window_size", -1)) > 0:
        seen = b.call("bit_and", seen, b.call("less", b.call("sub", query, window), key))
    masks = [penalty(b, seen, q.dtype), *([bias] if bias else [])]
    scale, softcap = node.attribute("scale", 0.0), node.attribute("softcap", 0.0)
    # No item ends later than the longest, so tiles beyond its diagonal are skipped.
    offset = maximum(total - tokens, 0) if causal else None
    op = Attention(scale or default_scale(q), offset, softcap, "masked")
    used = (b.slice(x, {2: Range(0, total)}) for x in (k, v))
    return [join_heads(b, b.apply(op, q, *used, *summed(b, masks))), k, v]


@operator("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(b: Builder, node: OnnxNode) -> Operand:
    if node.attribute("is_packed_batching", 0) or node.attribute("scale", 1.0) != 1:
        raise UnsupportedError("packed batches and scales are not supported")
    x, ids = node[0], node[1]
    require(
        node[2].rank == 2 and node[2].shape == node[3].shape, "expected two caches of one shape"
    )
    length, width = node[2].shape
    heads = node.attribute("num_heads", 0) or x.shape[-1] // max(2 * width, 1)
    x = split_heads(b, x, heads)
    if ids.rank < 2:  # the first position
        ids = b.call("add", b.reshape(positions(b, x.shape[2], 3), (1, x.shape[2])), ids)
    # Where a cache is wider than the rotation, onnxruntime reads it as rows that are just as wide.
    pairs = min(node.attribute("rotary_embedding_dim", 0) // 2 or width, width)
    flat = (b.slice(b.reshape(node[i], (-1,)), {0: Range(0, length * pairs)}) for i in (2, 3))
    cos, sin = (gather(b, b.reshape(cache, (length, pairs)), ids, 0) for cache in flat)
    return rotary_output(b, node, x, cos, sin)


@operator("RelativePositionBias", domain=MICROSOFT)
def relative_position_bias(b: Builder, node: OnnxNode) -> Operand:
    """T5's: near keys have a bucket each, and far ones share buckets that widen geometrically."""
    require(node[0].rank == 2, f"expected a table of buckets x heads, got {node[0]!r}")
    (queries,), (keys,) = (b.integers_of(node[i]) for i in (1, 2))
    (buckets, heads), farthest = node[0].shape, node.attribute("max_distance")
    both_ways = node.attribute("is_bidirectional", 0)
    each_way = buckets // 2 if both_ways else buckets
    near = each_way // 2
    require(0 < near < farthest, f"{buckets} buckets cannot reach a distance of {farthest}")
    check_folded(INT64, (heads, queries, keys))
    settings = (buckets, each_way, farthest, both_ways)
    chosen = b.tabulated(INT64, (queries, keys), _buckets, queries, keys, *settings)
    table = b.reshape(node[0], (1, heads, buckets))  # its shape is declared the other way round
    return gather(b, table, chosen, 2)


def _buckets(
    queries: int, keys: int, buckets: int, each_way: int, farthest: int, both_ways: bool
) -> np.ndarray:
    ahead, near = np.arange(keys) - np.arange(queries)[:, None], each_way // 2
    distance = np.abs(ahead) if both_ways else np.maximum(-ahead, 0)
    share = np.log2(np.maximum(distance, near) / near) / np.log2(farthest / near)
    far = np.minimum(near + (share * (each_way - near)).astype(int), each_way - 1)
    return np.asarray(np.where(distance < near, distance, far) + (ahead > 0) * (buckets - each_way))
