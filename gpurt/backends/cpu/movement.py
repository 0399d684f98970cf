"""Permute, Concat and Pad."""

import numpy as np

from gpurt.backends.cpu.reference import reference
from gpurt.ops.movement import Concat, Pad, Permute


@reference(Permute)
def permute(op: Permute, x: np.ndarray) -> np.ndarray:
    return x


@reference(Concat)
def concat(op: Concat, *parts: np.ndarray) -> np.ndarray:
    return np.concatenate(parts, op.axis)


@reference(Pad)
def pad(op: Pad, x: np.ndarray) -> np.ndarray:
    if op.mode == "constant":
        return np.pad(x, op.pads, constant_values=op.fill.value)
    return np.pad(x, op.pads, op.mode)
