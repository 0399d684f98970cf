"""Products with packed weights, and with a norm before them or a gate after them."""

import numpy as np

from gpurt.backends.cpu.norm import norm
from gpurt.backends.cpu.reference import reference
from gpurt.ops.linear import Linear, Weights
from gpurt.ops.norm import Norm


def matrix_of(op: Linear, weights: Weights[np.ndarray], x: np.ndarray) -> np.ndarray:
    """The weights as [K, N] floats."""
    codes, scales, zeros = weights
    if scales is None:
        return codes.T if op.tied else codes
    if op.bits == 4:
        codes = np.stack([codes & 15, codes >> 4], axis=-1)
    values = codes.reshape(*scales.shape, op.block).astype(x.dtype)
    values -= 1 << op.bits - 1 if zeros is None else zeros[..., None]
    values *= scales[..., None]
    return values.reshape(len(values), scales.shape[1] * op.block)[:, : x.shape[-1]].T


@reference(Linear)
def linear(op: Linear, *inputs: np.ndarray) -> np.ndarray:
    x, weights, gain = op.split(inputs)
    if op.epsilon is not None:
        x = norm(Norm((x.ndim - 1,), op.epsilon, centred=False), x) * gain
    y, *up = (x @ matrix_of(op, w, x) for w in weights)
    return np.asarray(y * (1 / (1 + np.exp(-y))) * up[0] if up else y)
