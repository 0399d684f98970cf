"""Convolution, as GEMMs over a few taps of the window at a time."""

import math

import numpy as np

from gpurt.backends.cpu.matmul import as_int32, centered
from gpurt.backends.cpu.reference import reference
from gpurt.backends.cpu.window import taps
from gpurt.ir.types import is_8_bit
from gpurt.ops.conv import Conv

_USEFUL_DEPTH = 256  # a shallower GEMM spends its time on adding to the sums in memory


@reference(Conv)
def conv(op: Conv, x: np.ndarray, w: np.ndarray) -> np.ndarray:
    if is_8_bit(x.dtype):
        return as_int32(conv(op, centered(x, op.zero_points[0]), centered(w, op.zero_points[1])))
    pixel_shape = (x.shape[0], *op.window.output_extent(x.shape[1:-1]))
    pixels, groups = math.prod(pixel_shape), op.groups
    depth_in, depth_out = w.shape[-1], w.shape[0] // groups
    y = np.zeros((pixels, groups, depth_out), x.dtype)
    by_tap = np.moveaxis(w, 0, -2).reshape(op.window.taps, groups, depth_out, depth_in)
    seen = [view for _, view in taps(op.window, x, pad=0, overhang=0)]
    at_once = 1 if depth_in < 2 else max(_USEFUL_DEPTH // depth_in, 1)
    for first in range(0, len(seen), at_once):
        views = [
            view.reshape(*pixel_shape, groups, depth_in) for view in seen[first : first + at_once]
        ]
        weights = np.concatenate(by_tap[first : first + at_once], -1)
        patch = np.concatenate(views, -1) if len(views) > 1 else views[0]
        patch = patch.reshape(pixels, groups, weights.shape[-1])
        if depth_in == 1:
            y += patch * weights[:, :, 0]
        else:
            y += (patch.transpose(1, 0, 2) @ weights.transpose(0, 2, 1)).transpose(1, 0, 2)
    return y.reshape(*pixel_shape, w.shape[0])
