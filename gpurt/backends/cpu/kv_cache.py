"""Appending to a decoder's cache."""

from typing import Any

import numpy as np

from gpurt.backends.cpu.reference import reference
from gpurt.ops.kv_cache import KvAppend


@reference(KvAppend)
def kv_append(op: KvAppend, *inputs: np.ndarray) -> Any:
    past_k, past_v, k, v, starts, *rotary = inputs
    queries = []
    if rotary:
        k, *queries = (_rotated(x, rotary[1], rotary[2], op.interleaved) for x in (k, rotary[0]))
    return (*(_appended(*x, starts, op.capacity) for x in ((past_k, k), (past_v, v))), *queries)


def _appended(past: np.ndarray, new: np.ndarray, starts: np.ndarray, capacity: int) -> np.ndarray:
    present = np.zeros((*new.shape[:2], capacity, new.shape[3]), new.dtype)
    for item, start in enumerate(starts.tolist()):
        kept = min(max(start, 0), past.shape[2])
        present[item, :, :kept] = past[item, :, :kept]
        if (first := max(start, 0)) < (end := min(start + new.shape[2], capacity)):
            present[item, :, first:end] = new[item, :, first - start : end - start]
    return present


def _rotated(x: np.ndarray, cos: np.ndarray, sin: np.ndarray, interleaved: bool) -> np.ndarray:
    y, pairs, cos, sin = x.copy(), cos.shape[-1], cos[:, None], sin[:, None]
    halves = slice(pairs), slice(pairs, 2 * pairs)
    a, b = (slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)) if interleaved else halves
    y[..., a], y[..., b] = x[..., a] * cos - x[..., b] * sin, x[..., b] * cos + x[..., a] * sin
    return y
