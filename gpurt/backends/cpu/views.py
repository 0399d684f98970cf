"""Views, as numpy spells them."""

import numpy as np

from gpurt.backends.cpu.reference import reference
from gpurt.ops import views


@reference(views.AxisPermutation)
def transpose(op: views.AxisPermutation, x: np.ndarray) -> np.ndarray:
    return x.transpose(op.permutation(x.ndim))


@reference(views.Reshape)
def reshape(op: views.Reshape, x: np.ndarray) -> np.ndarray:
    return x.reshape(op.shape)


@reference(views.Slice)
def strided_slice(op: views.Slice, x: np.ndarray) -> np.ndarray:
    started = x[tuple(slice(a, None, step) for a, step in zip(op.starts, op.steps, strict=True))]
    return started[tuple(map(slice, op.shape))]


@reference(views.Broadcast)
def broadcast(op: views.Broadcast, x: np.ndarray) -> np.ndarray:
    return np.broadcast_to(x, op.shape)
