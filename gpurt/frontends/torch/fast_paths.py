"""The fused operators that nn's transformer layers call under no_grad, which have no export."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_PADDING, _PER_HEAD = 1, 2  # kinds of mask


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    # One view for each tensor, so that self-attention keeps its single projection.
    views = {id(x): x.transpose(0, 1) for x in {id(x): x for x in (query, key, value)}.values()}
    if mask is not None:
        mask = (mask.flatten(0, 1) if mask_type == _PER_HEAD else mask).bool()
    y, weights = functional.multi_head_attention_forward(
        *(views[id(x)] for x in (query, key, value)),
        *(width, heads, qkv_weight, qkv_bias, None, None, False, 0.0, out_weight, out_bias),
        training=False,
        key_padding_mask=mask if mask_type == _PADDING else None,
        need_weights=need_weights,
        attn_mask=None if mask_type == _PADDING else mask,
        average_attn_weights=average_attn_weights,
    )
    return y.transpose(0, 1), weights


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    projections, (is_gelu, is_norm_first, epsilon) = rest[:4], rest[4:7]
    norms, (up, down) = (rest[7:9], rest[9:11]), (rest[11:13], rest[13:15])
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(x: Tensor) -> Tensor:
        rest: Any = (*projections, mask, False, False, mask_type)
        return _attention(x, x, x, width, heads, *rest)[0]

    def feed_forward(x: Tensor) -> Tensor:
        activation = functional.gelu if is_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *up)), *down)

    for block, norm in zip((attend, feed_forward), norms, strict=True):
        if is_norm_first:
            x = x + block(functional.layer_norm(x, (width,), *norm, epsilon))
        else:
            x = functional.layer_norm(x + block(x), (width,), *norm, epsilon)
    return x


SPELLED_OUT: dict[Any, Callable[..., Any]] = {
    torch._native_multi_head_attention: _attention,
    torch._transformer_encoder_layer_fwd: _encoder_layer,
}
