"""A decoder's cache of keys and values."""

from dataclasses import dataclass

from gpurt.ir.graph import Op
from gpurt.ir.types import TensorType, format_shape
from gpurt.ops.checks import require, require_same_dtype


@dataclass(frozen=True)
class KvAppend(Op):
    """Gives the present keys and values, of `capacity` positions: for each item of the batch, its
    past up to its start, then its new tokens, then zeros. Its inputs are:

    - the past keys and values, and then the new ones: [batch, heads, length, head size]
    - the items' starts: [batch]
    - optionally the queries, and cosines and sines of [batch, new length, pairs]. Then it applies
      the rotary embedding to the new keys, and gives the rotated queries as a third output.
    """

    name = "kv_append"
    capacity: int
    interleaved: bool = False  # a pair's members are neighbours, rather than `pairs` apart

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        past_k, past_v, k, v, starts, *rotary = inputs
        require_same_dtype(past_k, past_v, k, v, *rotary)
        shown = ", ".join(format_shape(x.shape) for x in inputs)
        require(
            all(len(x.shape) == 4 for x in inputs[:4])
            and (past_k.shape, k.shape, starts.shape) == (past_v.shape, v.shape, k.shape[:1])
            and (*past_k.shape[:2], past_k.shape[3]) == (*k.shape[:2], k.shape[3])
            and past_k.shape[2] <= self.capacity,
            f"the past, the new keys and values and their starts do not fit each other: {shown}",
        )
        batch, heads, tokens, size = k.shape
        if rotary:
            q, cos, sin = rotary
            require(
                (q.shape[0], *q.shape[2:]) == (batch, tokens, size)
                and cos.shape == sin.shape == (batch, tokens, cos.shape[-1])
                and 2 * cos.shape[-1] <= size,
                f"the queries and the rotations do not fit the keys: {shown}",
            )
        present = TensorType(k.dtype, (batch, heads, self.capacity, size))
        return [present, present, *rotary[:1]]
