"""Convolution, as one matrix product for each tap of the window."""

import math

import numpy as np

from gpurt.backends.cpu.matmul import as_int32, centered
from gpurt.backends.cpu.reference import reference
from gpurt.backends.cpu.window import taps
from gpurt.ir.types import is_8_bit
from gpurt.ops.conv import Conv


@reference(Conv)
def conv(op: Conv, x: np.ndarray, w: np.ndarray) -> np.ndarray:
    if is_8_bit(x.dtype):
        return as_int32(conv(op, centered(x, op.zero_points[0]), centered(w, op.zero_points[1])))
    pixel_shape = (x.shape[0], *op.window.output_extent(x.shape[1:-1]))
    pixels, groups = math.prod(pixel_shape), op.groups
    depth_in, depth_out = w.shape[-1], w.shape[0] // groups
    y = np.zeros((pixels, groups, depth_out), x.dtype)
    for tap, seen in taps(op.window, x, pad=0, overhang=0):
        patch = seen.reshape(pixels, groups, depth_in)
        weights = np.ascontiguousarray(np.moveaxis(w, 0, -2)[tap]).reshape(
            groups, depth_out, depth_in
        )
        if depth_in == 1:
            y += patch * weights[:, :, 0]
        else:
            y += (patch.transpose(1, 0, 2) @ weights.transpose(0, 2, 1)).transpose(1, 0, 2)
    return y.reshape(*pixel_shape, w.shape[0])
