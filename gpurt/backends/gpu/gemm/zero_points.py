"""What matrix units need to allow for zero points: see kernels/portable/zero_points.h."""

import functools
import itertools
import math
from dataclasses import replace

import numpy as np

from gpurt.backends.gpu.launch import Argument, Result
from gpurt.backends.gpu.lowering import LoweringContext
from gpurt.ir.dims import bound, dims_in
from gpurt.ir.types import INT32, Shape, ceil_div
from gpurt.ops.conv import Conv
from gpurt.ops.elementwise import Call, Input
from gpurt.ops.matmul import MatMul
from gpurt.ops.window import Window

_WIDEST_RUN = 8

_TapSets = tuple[tuple[bool, ...], ...]


def zero_point_arguments(
    op: Conv | MatMul, context: LoweringContext
) -> tuple[dict[str, Argument], Result]:
    """With the result, whose bias they may have taken over."""
    (x, w), (x_zero, w_zero) = context.inputs, op.zero_points
    arguments: dict[str, Argument] = {"w_zero": w_zero}
    if x_zero == 0:
        return arguments, context.result
    assert w.value is not None
    filters = w.value if isinstance(op, Conv) else w.value.reshape(w.shape[-2:]).T
    tap_sums = filters.sum(-1, np.int64).reshape(len(filters), -1) - w_zero * filters.shape[-1]
    if isinstance(op, Conv) and op.window.is_padded:
        window, extent = op.window, x.shape[1:-1]
        sets = tuple(_tap_sets(window, extent, axis) for axis in range(len(extent)))
        inside = functools.reduce(np.kron, (np.array(own, np.int64) for own in sets))
        pixels = math.prod(window.output_extent(extent))
        arguments["edges"] = context.table_of(INT32, (pixels,), _edges, window, extent, sets)
    else:
        inside = np.ones((1, tap_sums.shape[1]), np.int64)
    bias, y = _take_bias(context)
    starts = bias - x_zero * (inside @ tap_sums.T)
    padded = np.pad(starts, [(0, 0), (0, -len(filters) % _WIDEST_RUN)])
    return arguments | {"starts": context.table(padded.astype(INT32))}, y


def _take_bias(context: LoweringContext) -> tuple[np.ndarray | int, Result]:
    """What the epilogue first adds to each column's sums, and a result that does not."""
    y = context.result
    terms = list(y.epilogue or ())
    calls = [(i, x) for i, x in enumerate(terms) if isinstance(x, Call)]
    sums = Input(INT32, 0)
    users = [(i, x) for i, x in calls if sums in (terms[at] for at in x.arguments)]
    if len(users) != 1 or users[0][1].function != "add":
        return 0, y
    position, add = users[0]
    first, second = (terms[at] for at in add.arguments)
    if first != sums or not isinstance(second, Input) or second == sums:
        return 0, y
    bias = context.all_inputs[len(context.inputs) + second.position - 1].value
    if bias is None or math.prod(bias.shape[:-1]) != 1:
        return 0, y
    terms[position] = Call(INT32, "cast", add.arguments[:1])
    return bias.reshape(-1), replace(y, epilogue=tuple(terms))


def _inside(window: Window, extent: Shape, axis: int) -> np.ndarray:
    """Along the axis, for each window and each of its taps, whether that lies in the image."""
    count = window.output_extent(extent)[axis]
    corners = np.arange(count) * window.strides[axis] - window.pads[axis][0]
    seen = corners[:, None] + np.arange(window.size[axis]) * window.dilations[axis]
    return np.asarray((seen >= 0) & (seen < extent[axis]))


def _tap_sets(window: Window, extent: Shape, axis: int) -> _TapSets:
    """The distinct rows of `_inside`. With Dims, all that the padding may bring about."""
    if dims_in((window, extent)):
        taps, gap = np.arange(window.size[axis]), window.dilations[axis]
        cuts = (range(min(ceil_div(bound(pad), gap), taps.size) + 1) for pad in window.pads[axis])
        rows = np.array([(taps >= a) & (taps < taps.size - z) for a, z in itertools.product(*cuts)])
    else:
        rows = _inside(window, extent, axis)
    return tuple(map(tuple, np.unique(rows, axis=0).tolist()))


def _edges(window: Window, extent: Shape, sets: tuple[_TapSets, ...]) -> np.ndarray:
    """Which combination of the axes' sets each pixel has."""
    numbers = [
        (_inside(window, extent, axis)[:, None] == own).all(-1).argmax(-1)
        for axis, own in enumerate(sets)
    ]
    return np.reshape(np.ravel_multi_index(np.ix_(*numbers), list(map(len, sets))), -1)
