"""What the tensor-core kernels need to allow for zero points: see kernels/cuda/fragments.cuh."""

import functools

import numpy as np

from gpurt.backends.gpu.launch import Argument
from gpurt.backends.gpu.lowering import LoweringContext
from gpurt.ir.types import INT32, Shape
from gpurt.ops.conv import Conv
from gpurt.ops.matmul import MatMul
from gpurt.ops.window import Window

_WIDEST_RUN = 8


def zero_point_arguments(op: Conv | MatMul, context: LoweringContext) -> dict[str, Argument]:
    (x, w), (x_zero, w_zero) = context.inputs, op.zero_points
    arguments: dict[str, Argument] = {"w_zero": w_zero}
    if x_zero == 0:
        return arguments
    assert w.value is not None
    filters = w.value if isinstance(op, Conv) else w.value.reshape(w.shape[-2:]).T
    tap_sums = filters.sum(-1, np.int64).reshape(len(filters), -1) - w_zero * filters.shape[-1]
    if isinstance(op, Conv) and op.window.is_padded:
        inside, edges = _edges(op.window, x.shape[1:-1])
        arguments["edges"] = context.table(edges.astype(INT32))
    else:
        inside = np.ones((1, tap_sums.shape[1]), np.int64)
    starts = -x_zero * (inside @ tap_sums.T)
    padded = np.pad(starts, [(0, 0), (0, -len(filters) % _WIDEST_RUN)])
    return arguments | {"starts": context.table(padded.astype(INT32))}


def _edges(window: Window, extent: Shape) -> tuple[np.ndarray, np.ndarray]:
    """The distinct sets of taps that lie inside the image, and which of them each pixel has."""
    sets, numbers = [], []
    for axis, count in enumerate(window.output_extent(extent)):
        corners = np.arange(count) * window.strides[axis] - window.pads[axis][0]
        seen = corners[:, None] + np.arange(window.size[axis]) * window.dilations[axis]
        distinct, number = np.unique(
            (seen >= 0) & (seen < extent[axis]), axis=0, return_inverse=True
        )
        sets.append(distinct.astype(np.int64))
        numbers.append(number.reshape(-1))
    edges = np.ravel_multi_index(np.ix_(*numbers), [len(distinct) for distinct in sets])
    return functools.reduce(np.kron, sets), np.reshape(edges, -1)
