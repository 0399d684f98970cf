"""Appending to a decoder's cache."""

from collections.abc import Iterator

from gpurt.backends.gpu.geometry import WORKGROUP_SIZE, widest_vector, workgroups_for
from gpurt.backends.gpu.launch import Argument, Launch, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.ir.dims import bound, gcd, maximum
from gpurt.ops.kv_cache import KvAppend

_RAGGED_ROWS = 32  # that clear a short item's tail side by side


@lowering(KvAppend)
def kv_append(op: KvAppend, context: LoweringContext) -> Iterator[Variant]:
    inputs, outputs = context.inputs, context.outputs
    (batch, heads, tokens, size), past = inputs[2].shape, inputs[0].shape[2]
    in_place = [x.root is y.root for x, y in zip(inputs[:2], outputs, strict=False)]
    # In place, only the new positions change, and any that a short item no longer has.
    fewest_rows = _RAGGED_ROWS if bound(batch) > 1 else 1
    rows = maximum(tokens, fewest_rows) if all(in_place) else op.capacity
    # A vector lies within one half of the rotated pairs.
    pairs = 0 if len(inputs) < 7 else 1 if op.interleaved else inputs[6].shape[2]
    vector = gcd(widest_vector(*outputs[:2]), pairs)
    cache_threads = batch * rows * heads * (size // vector)
    threads = cache_threads + (outputs[2].size // vector if outputs[2:] else 0)
    names = ("past_k", "past_v", "k", "v", "starts", "q", "cosines", "sines")
    arguments: dict[str, Argument] = {
        **{name: x for name, x in zip(names, inputs, strict=False) if x.size},
        **dict(zip(("present_k", "present_v", "rotated_q"), outputs, strict=False)),
        "past": past,
        "tokens": tokens,
        "capacity": op.capacity,
        "rows": rows,
        "cache_threads": cache_threads,
        "threads": threads,
    }
    for name, is_there in zip(names, in_place, strict=False):
        arguments |= {name: None} if is_there else {}
    defines: dict[str, int | str] = {
        "HEADS": heads,
        "SIZE": size,
        "INTERLEAVED": op.interleaved,
        "IN_PLACE": all(in_place),
    }
    launch = Launch(
        "portable/kv_append.c", workgroups_for(threads), WORKGROUP_SIZE, arguments, defines, vector
    )
    yield Variant("append in place" if all(in_place) else "append", launch)
