"""The portable attention."""

from collections.abc import Iterator

from gpurt.backends.gpu.launch import Argument, Launch, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.ir.dims import bound
from gpurt.ir.types import ceil_div, kind_of
from gpurt.ops.attention import Attention

_WORKGROUP_SIZE = 128
_THREADS_DOWN = 16
_WIDEST_TALL_HEAD = 128  # beyond it, the sums of four queries do not fit a thread's registers


def attention_arguments(op: Attention, context: LoweringContext) -> dict[str, Argument]:
    q, k, v, *masks = context.inputs
    by_kind = {kind_of(x.dtype): x.broadcast((*q.shape[:3], k.shape[2])) for x in masks}
    return {
        "q": q,
        "k": k,
        "v": v,
        "mask": by_kind.get("f"),
        "kept": by_kind.get("b"),
        "y": context.outputs[0],
        "heads": q.shape[1],
        "queries": q.shape[2],
        "keys": k.shape[2],
        "causal_offset": 0 if op.causal_offset is None else op.causal_offset,
        "scale": op.scale,
        "softcap": op.softcap or 1,
        "fill": op.fill,
    }


def attention_defines(op: Attention, context: LoweringContext) -> dict[str, int | str]:
    q, k, v = context.inputs[:3]
    return {
        "KEY_SIZE": k.shape[3],
        "VALUE_SIZE": v.shape[3],
        "HEADS_PER_KEY": q.shape[1] // k.shape[1],
        "CAUSAL": op.causal_offset is not None,
        "CAPPED": op.softcap != 0,
        "ZERO_ROWS": op.zero_rows.upper(),
    }


@lowering(Attention)
def attention(op: Attention, context: LoweringContext) -> Iterator[Variant]:
    batch, queries, heads, value_size = context.outputs[0].shape

    def workgroups(rows: int) -> int:
        return batch * heads * ceil_div(queries, rows * _THREADS_DOWN)

    tall = (
        bound(queries) > 2 * _THREADS_DOWN
        and bound(workgroups(4)) >= 2 * context.device.compute_units
        and value_size <= _WIDEST_TALL_HEAD
    )
    for rows in (4, 1) if tall else (1, 4):
        launch = Launch(
            "portable/attention.c",
            workgroups(rows),
            _WORKGROUP_SIZE,
            attention_arguments(op, context),
            {"ROWS": rows, **attention_defines(op, context)},
        )
        yield Variant(f"{rows * _THREADS_DOWN} queries", launch)
