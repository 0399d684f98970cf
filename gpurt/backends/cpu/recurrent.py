"""Recurrent cells."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpurt.backends.cpu.elementwise import FUNCTIONS
from gpurt.backends.cpu.reference import reference
from gpurt.ops.recurrent import Recurrent

_ACTIVATIONS: dict[str, Callable[[np.ndarray, float, float], Any]] = {
    "relu": lambda x, alpha, beta: np.maximum(x, 0),
    "tanh": lambda x, alpha, beta: np.tanh(x),
    "sigmoid": lambda x, alpha, beta: FUNCTIONS["sigmoid"](x),
    "affine": lambda x, alpha, beta: alpha * x + beta,
    "leakyrelu": lambda x, alpha, beta: np.where(x < 0, alpha * x, x),
    "thresholdedrelu": lambda x, alpha, beta: np.where(x > alpha, x, 0),
    "scaledtanh": lambda x, alpha, beta: alpha * np.tanh(beta * x),
    "hardsigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "elu": lambda x, alpha, beta: np.where(x < 0, alpha * np.expm1(x), x),
    "softsign": lambda x, alpha, beta: x / (1 + np.abs(x)),
    "softplus": lambda x, alpha, beta: np.logaddexp(0, x),
}


@reference(Recurrent)
def recurrent(
    op: Recurrent, projected: np.ndarray, w: np.ndarray, extra: np.ndarray, *states: np.ndarray
) -> tuple[np.ndarray, ...]:
    def activated(role: int, x: np.ndarray) -> Any:
        name, alpha, beta = op.activations[role]
        return _ACTIVATIONS[name](x if role == 2 else x.clip(-op.clip, op.clip), alpha, beta)

    history = np.empty((len(states), len(projected), *states[0].shape), projected.dtype)
    for step, share in enumerate(projected.transpose(0, 2, 1, 3)):
        h = states[0]
        fed_back = h @ w.transpose(0, 2, 1)
        total = share + fed_back
        if op.cell == "rnn":
            states = (activated(0, total[0]),)
        elif op.cell == "gru":
            update, reset = activated(0, total[:2] + extra[:2, None])
            if op.resets_first:
                remembered = (reset * h) @ w[2].T + extra[2]
            else:
                remembered = reset * (fed_back[2] + extra[2])
            states = ((1 - update) * activated(1, share[2] + remembered) + update * h,)
        else:
            c = states[1]
            taken = activated(0, total[0] + extra[0] * c)
            kept = 1 - taken if op.couples_gates else activated(0, total[2] + extra[2] * c)
            c = kept * c + taken * activated(1, total[3])
            states = (activated(0, total[1] + extra[1] * c) * activated(2, c), c)
        history[:, step] = states
    return tuple(history)
