"""Scaled dot-product attention."""

import math
from dataclasses import dataclass, field
from typing import Literal

from gpurt.ir.graph import Op
from gpurt.ir.types import TensorType, format_shape, is_float, kind_of
from gpurt.ops.checks import broadcast_shapes, require, require_same_dtype

# Which queries get zeros where softmax gives NaN: none, those whose scores are all -inf, or all.
ZeroRows = Literal["none", "masked", "undefined"]


@dataclass(frozen=True)
class Attention(Op):
    """softmax(where(kept, scale * q k', fill) + mask) v.

    q, k and v are [batch, heads, length, head size]; a head of k and v may serve several
    neighbouring heads of q. A mask of floats may follow them, and then `kept`, of bools. Each
    is optional, and broadcasts to [batch, heads, queries, keys]. The output is [batch, queries,
    heads, head size of v], as a projection reads it.
    """

    name = "attention"
    matrix_inputs = 3
    scale: float
    causal_offset: int | None = None  # query i sees only the keys up to i + causal_offset
    softcap: float = 0  # if not 0, a scaled score s becomes softcap * tanh(s / softcap)
    zero_rows: ZeroRows = "none"
    fill: float = field(default=0.0, repr=False)  # reprs key the tunings, which it cannot affect

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        q, k, v, *masks = inputs
        require_same_dtype(q, k, v)
        require(is_float(q.dtype), "attention needs floats")
        require(
            "".join(kind_of(x.dtype) for x in masks) in ("", "f", "b", "fb"),
            "attention takes one mask of floats and then one of bools, at most",
        )
        require(
            len(q.shape) == len(k.shape) == len(v.shape) == 4
            and k.shape[:3] == v.shape[:3]
            and (q.shape[0], q.shape[3]) == (k.shape[0], k.shape[3])
            and k.shape[1] > 0
            and q.shape[1] % k.shape[1] == 0,
            "the queries, keys and values do not fit each other: "
            + ", ".join(format_shape(x.shape) for x in (q, k, v)),
        )
        scores = (*q.shape[:3], k.shape[2])
        for mask in masks:
            require(
                broadcast_shapes(mask.shape, scores) == scores,
                f"a mask of {format_shape(mask.shape)} exceeds the scores' {format_shape(scores)}",
            )
        batch, heads, queries, _ = q.shape
        return [TensorType(q.dtype, (batch, queries, heads, v.shape[3]))]

    def reduction_length(self, *inputs: TensorType) -> int:
        return math.prod(inputs[1].shape[2:])

    def flops(self, *inputs: TensorType) -> int:
        q, k, v = inputs[:3]
        return 2 * math.prod(q.shape[:3]) * k.shape[2] * (k.shape[3] + v.shape[3])
