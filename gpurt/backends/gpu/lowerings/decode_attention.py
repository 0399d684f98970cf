"""The attention of one query, as in decoding: split-K over the keys, to fill the device."""

import math
from collections.abc import Iterator

from gpurt.backends.gpu.geometry import widest_vector, workgroups_for
from gpurt.backends.gpu.launch import Launch, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.backends.gpu.lowerings.attention import attention_arguments, attention_defines
from gpurt.ir.dims import bound, minimum, same
from gpurt.ir.graph import Node
from gpurt.ir.types import FLOAT32, ceil_div, round_up
from gpurt.ops.attention import Attention

# Small workgroups of one query head keep the code short, which matters most at short contexts.
_WORKGROUP_SIZE = 64
_OWN_KEYS = 4  # of a thread, in a chunk
_MOST_ROWS = 1  # query heads, whose sums a thread keeps
_RESIDENT = 8  # workgroups on a compute unit
_MOST_SPLITS = 64
_MERGED_AT_ONCE = 8
_WIDEST_HEAD = 256


def decodes(node: Node) -> bool:
    """Then it takes its inputs in any format, so a cache is never copied for it."""
    q, k, v = node.inputs[:3]
    fits = same(k.shape[3], v.shape[3]) and 2 <= bound(k.shape[3]) <= _WIDEST_HEAD
    return same(q.shape[2], 1) and fits and k.size > 0


@lowering(Attention, priority=40)
def decode_attention(op: Attention, context: LoweringContext) -> Iterator[Variant]:
    if not decodes(context.node):
        return
    (q, k, v), (y,), device = context.inputs[:3], context.outputs, context.device
    (batch, heads, _, _), keys, size = q.shape, k.shape[2], int(k.shape[3])
    vector = widest_vector(k, v)
    threads = min(round_up(size // vector, _WORKGROUP_SIZE), device.max_workgroup_size)
    if size > threads * vector:
        return
    rows = math.gcd(heads // k.shape[1], _MOST_ROWS)
    all_rows, chunk = batch * heads // rows, threads // (size // vector) * _OWN_KEYS
    most = min(max(_RESIDENT * device.compute_units // bound(all_rows), 1), _MOST_SPLITS)
    splits = minimum(ceil_div(keys, chunk), most)
    partials = context.scratch(FLOAT32, (batch * heads, bound(splits), size + 2))
    arguments = attention_arguments(op, context)
    arguments |= {"partials": partials, "splits": splits, "all_rows": all_rows}
    defines = attention_defines(op, context) | {"SIZE": size}
    attend = Launch(
        "portable/decode_attention.c",
        all_rows * splits,
        threads,
        arguments,
        defines | {"ROWS": rows, "OWN": _OWN_KEYS},
        vector,
    )
    merge = Launch(
        "portable/decode_merge.c",
        workgroups_for(y.size, 64),
        64,
        {
            "partials": partials,
            "y": y,
            "heads": heads,
            "keys": keys,
            "splits": splits,
            "count": y.size,
        },
        defines | {"AT_ONCE": min(bound(splits), _MERGED_AT_ONCE if device.is_gpu else 2)},
    )
    yield Variant("split-K decode", attend, merge, scratch=[partials])
