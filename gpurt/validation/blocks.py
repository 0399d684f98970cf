"""Works through large arrays in blocks that stay in the cache, on all cores.

A formula of ten steps over whole tensors in float64 would wait for memory ten times.
"""

import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import EllipsisType
from typing import TypeVar

import numpy as np

Block = tuple[slice, ...] | EllipsisType
_Result = TypeVar("_Result")

_BLOCK_ELEMENTS = 1 << 16


def over_blocks(function: Callable[[Block], _Result], like: np.ndarray) -> list[_Result]:
    """Calls `function` with indices that together cover `like` once. NaN raises no warning."""

    def quietly(block: Block) -> _Result:
        with np.errstate(all="ignore"):
            return function(block)

    if like.size <= _BLOCK_ELEMENTS:
        return [quietly(...)]
    cuts, elements = [[slice(None)]] * like.ndim, like.size
    for axis in sorted(range(like.ndim), key=lambda axis: -abs(like.strides[axis])):
        elements //= like.shape[axis]
        step = max(_BLOCK_ELEMENTS // elements, 1)
        cuts[axis] = [slice(at, at + step) for at in range(0, like.shape[axis], step)]
        if elements <= _BLOCK_ELEMENTS:
            break
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(quietly, itertools.product(*cuts)))
