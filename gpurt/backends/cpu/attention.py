"""Attention."""

from typing import Any

import numpy as np

from gpurt.backends.cpu.reduce import softmax
from gpurt.backends.cpu.reference import reference
from gpurt.ops.attention import Attention
from gpurt.ops.reduce import Softmax


@reference(Attention)
def attention(
    op: Attention, q: np.ndarray, k: np.ndarray, v: np.ndarray, *masks: np.ndarray
) -> Any:
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) * op.scale
    if op.softcap:
        scores = op.softcap * np.tanh(scores / op.softcap)
    for mask in reversed(masks):
        scores = np.where(mask, scores, op.fill) if mask.dtype == bool else scores + mask
    if op.causal_offset is not None:
        seen = np.tri(q.shape[2], k.shape[2], op.causal_offset, bool)
        scores = np.where(seen, scores, -np.inf)
    weights = softmax(Softmax(3), scores)
    if op.zero_rows == "masked":
        weights = np.where(np.isneginf(scores).all(3, keepdims=True), 0, weights)
    elif op.zero_rows == "undefined":
        weights = np.where(np.isnan(weights), 0, weights)
    return (weights @ v).swapaxes(1, 2)
