"""Transposed convolution, spelled as a plain one so that it shares the fast kernels.

Output o = q * stride + phase sums x[q - t] * w[t * stride + phase] over t. So each phase is a
convolution of stride 1. One Conv makes the phases as channels, and a copy interleaves them; or,
where that copy would be large, each phase has a Conv that stores in the result itself.

Where the stride does not divide the filter, phases have different taps. A weight of zero in place
of a missing tap would not hide an infinity, so floats get a Conv for each run of like phases.
"""

import itertools
import math
from collections.abc import Sequence

from gpurt.ir.codecs import NHWC, OHWI, Codec
from gpurt.ir.dims import bound, dims_in, is_multiple, maximum, minimum
from gpurt.ir.graph import Operand
from gpurt.ir.ranges import Range
from gpurt.ir.types import ceil_div, is_float
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.conv import Conv
from gpurt.ops.magnitudes import are_known_finite
from gpurt.ops.window import Window

_MOST_PHASES_IN_PLACE, _NARROWEST_IN_PLACE, _SMALLEST_PHASE_IN_PLACE = 8, 32, 1 << 17


def conv_transpose(
    b: Builder,
    x: Operand,
    w: Operand,
    bias: Operand | None,
    features: Codec,
    kept: Sequence[range | Range],
    strides: Sequence[int],
    dilations: Sequence[int] | None = None,
    groups: int = 1,
    zero_point: int = 0,
) -> Operand:
    """`w` is [input depth, output depth of a conv group, spatial axes...].

    `kept` has, for each spatial axis, the wanted positions of the uncropped result. They may lie
    beyond its edges, where only the bias remains. `zero_point` is that of an 8-bit `x`.
    """
    x = b.transpose(x, features.encoding(x.rank))
    rank, extent, dilations = x.rank - 2, x.shape[1:-1], dilations or (1,) * (x.rank - 2)
    require(
        w.rank == x.rank and groups > 0 and w.shape[0] == x.shape[-1] and w.shape[0] % groups == 0,
        f"{x.shape[-1]} input channels in {groups} group(s) do not fit the filter {w!r}",
    )
    require(
        len(strides) == len(dilations) == len(kept) == rank and min(*strides, *dilations) > 0,
        f"the strides and the dilations must be {rank} positive numbers each",
    )
    depth = w.shape[1]
    gaps = [d if stride == 1 else 1 for d, stride in zip(dilations, strides, strict=True)]
    require(
        bias is None or bias.shape == (groups * depth,),
        f"expected one bias per channel, got {bias!r}",
    )
    taps_by_axis = list(map(_true_taps, w.shape[2:], strides, dilations))
    if are_known_finite(w):
        filters = _phase_filters(b, w, strides, dilations, groups)
        y = _in_place(b, x, filters, kept, strides, gaps, taps_by_axis) if groups == 1 else None
    else:
        y = _by_taps(b, x, w, kept, strides, dilations, groups)
    if y is not None:
        order = features.decoding(y.rank)
        y, shape = b.transpose(y, order), [y.shape[-1] if axis == rank + 1 else 1 for axis in order]
        return y if bias is None else b.call("add", y, b.reshape(bias, shape))
    pads, crops = [], {}
    for axis, (length, stride, wanted) in enumerate(zip(extent, strides, kept, strict=True)):
        reach = (filters.shape[1 + axis] - 1) * gaps[axis]
        first = minimum(wanted.start // stride, reach)
        pads.append((reach - first, maximum(ceil_div(wanted.stop, stride) - length, 0)))
        crops[1 + axis] = Range(wanted.start - first * stride, wanted.stop - first * stride)
    op = Conv(Window.over(extent, filters.shape[1:-1], None, gaps, pads), groups, (zero_point, 0))
    taps = list(itertools.product(*taps_by_axis))
    if is_float(x.dtype) and len(set(taps)) > 1:
        y = _by_phases(b, op, x, filters, taps)
    else:
        y = b.conv(op, x, filters, NHWC, OHWI)
    if bias is not None:
        each = b.broadcast(b.reshape(bias, (groups, 1, depth)), (groups, math.prod(strides), depth))
        y = b.call("add", y, b.reshape(each, y.shape[-1:]))
    count, *pixels, _ = y.shape
    phases = b.reshape(y, (count, *pixels, groups, *strides, depth))
    pairs = [axis for i in range(1, rank + 1) for axis in (i, i + rank + 1)]
    woven = b.transpose(phases, (0, *pairs, rank + 1, 2 * rank + 2))
    sizes = [size * stride for size, stride in zip(pixels, strides, strict=True)]
    y = b.slice(b.reshape(woven, (count, *sizes, groups * depth)), crops)
    return b.transpose(y, features.decoding(y.rank))


def _in_place(
    b: Builder,
    x: Operand,
    filters: Operand,
    kept: Sequence[range | Range],
    strides: Sequence[int],
    gaps: Sequence[int],
    taps: Sequence[Sequence[range]],
) -> Operand | None:
    """A Conv for each phase, joined by concats, so that each stores straight into the result.

    None where one Conv and a copy cost less, or the phases are not all of one size.
    """
    phases, extent = math.prod(strides), x.shape[1:-1]
    depth = filters.shape[0] // phases
    pays = 1 < phases <= _MOST_PHASES_IN_PLACE and depth >= _NARROWEST_IN_PLACE
    large = bound(math.prod(x.shape[:-1])) * depth >= _SMALLEST_PHASE_IN_PLACE
    if not (pays and large and is_float(x.dtype) and all(all(own) for own in taps)):
        return None
    by_axis = []  # for each place within a stride, its phase and its padding
    for length, stride, wanted, size, gap in zip(
        extent, strides, kept, filters.shape[1:-1], gaps, strict=True
    ):
        count, places = wanted.stop - wanted.start, []
        if dims_in((wanted.start,)) or wanted.start < 0 or not is_multiple(count, stride):
            return None
        for first, phase in (divmod(wanted.start + i, stride) for i in range(stride)):
            pads = ((size - 1) * gap - first, first + count // stride - length)
            if dims_in(pads) or min(pads) < 0:
                return None
            places.append((phase, pads))
        by_axis.append(places)
    by_phase = b.reshape(filters, (*strides, depth, *filters.shape[1:]))

    def woven(places: tuple[tuple[int, tuple[int, int]], ...]) -> Operand:
        if (axis := len(places)) < len(strides):
            parts = [woven((*places, place)) for place in by_axis[axis]]
            return b.concat(parts, 2 * axis + 2) if len(parts) > 1 else parts[0]
        own = [taps[i][phase] for i, (phase, _) in enumerate(places)]
        cuts = [range(phase, phase + 1) for phase, _ in places] + [range(depth), *own]
        w = b.slice(by_phase, dict(enumerate(cuts)))
        window = Window.over(extent, filters.shape[1:-1], None, gaps, [pads for _, pads in places])
        y = _with_taps(b, Conv(window), x, b.reshape(w, w.shape[len(strides) :]), own)
        return b.reshape(y, (y.shape[0], *(n for size in y.shape[1:-1] for n in (size, 1)), depth))

    sizes = (wanted.stop - wanted.start for wanted in kept)
    return b.reshape(woven(()), (x.shape[0], *sizes, depth))


def _by_taps(
    b: Builder,
    x: Operand,
    w: Operand,
    kept: Sequence[range | Range],
    strides: Sequence[int],
    dilations: Sequence[int],
    groups: int,
) -> Operand:
    """One GEMM for all taps, and col2im. The phases' padding would make NaN of infinite weights."""
    extent = x.shape[1:-1]
    rank, taps, depth = len(extent), w.shape[2:], w.shape[1]
    flat = b.reshape(w, (w.shape[0], depth * math.prod(taps), *(1,) * rank))
    filters = _phase_filters(b, flat, (1,) * rank, (1,) * rank, groups)
    y = b.conv(Conv(Window.over(extent, (1,) * rank), groups), x, filters, NHWC, OHWI)
    for axis, wanted in enumerate(kept, start=1):
        before, length, after = y.shape[:axis], y.shape[axis], y.shape[axis + 1 : -1]
        later, size = math.prod(taps[axis:]), taps[axis - 1]
        between = math.prod(after) * groups * depth
        products = b.reshape(y, (math.prod(before), length, between, size, later))
        products = _dilated(b, b.transpose(products, (0, 3, 1, 2, 4)), 1, dilations[axis - 1])
        y = _overlap_added(b, products, strides[axis - 1])
        shift, beyond = maximum(-wanted.start, 0), maximum(wanted.stop - y.shape[1], 0)
        y = b.pad(y, [(0, 0), (shift, beyond), (0, 0)])
        y = b.slice(y, {1: Range(wanted.start + shift, wanted.stop + shift)})
        y = b.reshape(y, (*before, y.shape[1], *after, groups * depth * later))
    return y


def _overlap_added(b: Builder, products: Operand, stride: int) -> Operand:
    """From [outer, tap, pixel, inner...] to [outer, pixel * stride + tap, inner]."""
    outer, taps, length = products.shape[:3]
    rows, inner = ceil_div(taps, stride), math.prod(products.shape[3:])
    y = b.reshape(products, (outer, taps, length, inner))
    y = b.pad(y, [(0, 0), (0, rows * stride - taps), (0, rows), (0, 0)])
    y = b.transpose(b.reshape(y, (outer, rows, stride, length + rows, inner)), (0, 1, 3, 2, 4))
    # Read back in rows that are one pixel shorter, each row begins one pixel later than the last.
    span = (length + rows - 1) * stride
    y = b.reshape(y, (outer, rows * (length + rows) * stride, inner))
    y = b.reshape(b.slice(y, {1: Range(0, rows * span)}), (outer, rows, span, inner))
    return b.reduce("sum", y, (1,), keep_axes=False)


def _true_taps(size: int, stride: int, dilation: int) -> list[range]:
    """For each phase along one axis, the places in its filter that hold a weight."""
    if stride == 1:
        return [range(size)]
    last, step = (size - 1) * dilation // stride, dilation // math.gcd(dilation, stride)
    places: list[list[int]] = [[] for _ in range(stride)]
    for tap in range(size):
        places[tap * dilation % stride].append(last - tap * dilation // stride)
    return [range(min(own), max(own) + 1, step) if own else range(0) for own in places]


def _by_phases(
    b: Builder, op: Conv, x: Operand, filters: Operand, taps: Sequence[Sequence[range]]
) -> Operand:
    """What `op` makes, from only the given taps of each phase."""
    grouped = b.reshape(filters, (op.groups, -1, *filters.shape[1:]))
    shape = (x.shape[0], *op.window.output_extent(x.shape[1:-1]), op.groups)
    parts, start = [], 0
    for own, run in itertools.groupby(taps):
        width = len(list(run)) * grouped.shape[1] // len(taps)
        part = b.slice(grouped, {1: range(start, start + width), **dict(enumerate(own, start=2))})
        y = _with_taps(b, op, x, b.reshape(part, (op.groups * width, *part.shape[2:])), own)
        parts.append(b.reshape(y, (*shape, width) if op.groups > 1 else y.shape))
        start += width
    return b.reshape(b.concat(parts, -1), (*shape[:-1], filters.shape[0]))


def _with_taps(b: Builder, op: Conv, x: Operand, w: Operand, taps: Sequence[range]) -> Operand:
    """`w` holds only these taps of the filter of `op`."""
    window, extent = op.window, x.shape[1:-1]
    counts = window.output_extent(extent)
    seen, pads = {}, []
    for axis, own in enumerate(taps):
        gap, before = window.dilations[axis], window.pads[axis][0]
        start, stop = own.start * gap - before, (own.stop - 1) * gap + counts[axis] - before
        seen[1 + axis] = Range(maximum(start, 0), minimum(stop, extent[axis]))
        pads.append((maximum(-start, 0), maximum(stop - extent[axis], 0)))
    if not all(taps) or not all(pixels.count for pixels in seen.values()):
        return b.full((x.shape[0], *counts, w.shape[0]), 0, x.dtype)
    x = b.slice(x, seen)
    gaps = [gap * own.step for gap, own in zip(window.dilations, taps, strict=True)]
    narrowed = Window.over(x.shape[1:-1], w.shape[1:-1], None, gaps, pads)
    return b.conv(Conv(narrowed, op.groups), x, w, NHWC, OHWI)


def _phase_filters(
    b: Builder, w: Operand, strides: Sequence[int], dilations: Sequence[int], groups: int
) -> Operand:
    """An OHWI filter whose output channels are (group, phases..., channel)."""
    rank, depth_in, depth_out = len(strides), w.shape[0] // groups, w.shape[1]
    for axis, (stride, dilation) in enumerate(zip(strides, dilations, strict=True), start=2):
        if stride > 1 and dilation > 1:
            w = _dilated(b, w, axis, dilation)
    pads = [(0, -size % stride) for size, stride in zip(w.shape[2:], strides, strict=True)]
    w = b.pad(w, [(0, 0), (0, 0), *pads])
    taps = [size // stride for size, stride in zip(w.shape[2:], strides, strict=True)]
    split = [size for pair in zip(taps, strides, strict=True) for size in pair]
    w = b.reshape(w, (groups, depth_in, depth_out, *split))
    tap_axes = range(3, 3 + 2 * rank, 2)
    w = b.slice(w, {axis: range(w.shape[axis])[::-1] for axis in tap_axes})
    w = b.transpose(w, (0, *(axis + 1 for axis in tap_axes), 2, *tap_axes, 1))
    return b.reshape(w, (groups * math.prod(strides) * depth_out, *taps, depth_in))


def _dilated(b: Builder, w: Operand, axis: int, dilation: int) -> Operand:
    before, size, after = w.shape[:axis], w.shape[axis], w.shape[axis + 1 :]
    rows = b.reshape(w, (math.prod(before) * size, 1, math.prod(after)))
    spaced = b.pad(rows, [(0, 0), (0, dilation - 1), (0, 0)])
    whole = b.reshape(spaced, (*before, size * dilation, *after))
    return b.slice(whole, {axis: range((size - 1) * dilation + 1)})
