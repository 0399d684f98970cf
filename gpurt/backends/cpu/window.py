"""Sliding windows, one tap at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpurt.ops.window import Window


def taps(
    window: Window, x: np.ndarray, pad: Any, overhang: Any
) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
    """Each position in the window, with what it sees of the feature `x` at every output pixel."""
    extent = x.shape[1:-1]
    beyond = [(0, extra) for extra in window.overhang]
    for pads, fill in ((window.pads, pad), (beyond, overhang)):
        if any(map(any, pads)):
            x = np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=fill)
    for tap, seen in window.slices(extent):
        yield tap, x[(slice(None), *seen)]
