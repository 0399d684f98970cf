"""Reading an image at computed positions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gpurt.ir.graph import Op, Operand
from gpurt.ir.ranges import Range
from gpurt.ir.types import INT32, TensorType, format_shape
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.indexing import Gather

Kind = Literal["nearest", "linear", "cubic"]
Outside = Literal["zeros", "edge", "reflect", "symmetric"]

MOST_SAMPLES = 1024  # along a side of a bin, so that an absurd region cannot hang the device
_OFFSETS = {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}
_CUBIC_COEFFICIENT = -0.75


@dataclass(frozen=True)
class RoiAlign(Op):
    """Pools bilinear samples over a grid of bins in each region.

    It takes images [count, height, width, depth], regions [regions, 4] as (left, top, width,
    height) in pixels, and the image of each region. It gives [regions, *bins, depth].
    """

    name = "roi_align"
    bins: tuple[int, int]
    samples: int  # along each side of a bin; 0 is one for each pixel that the bin spans
    takes_max: bool = False  # of the weighted pixels, as ONNX defines it; or else the mean

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        x, regions, images = inputs
        require(
            len(x.shape) == 4 and len(images.shape) == 1 and regions.shape == (*images.shape, 4),
            f"the regions {format_shape(regions.shape)} do not fit the images or their indices",
        )
        require(images.dtype.kind in "iu", f"the indices must be integers, got {images.dtype}")
        require(all(x.shape[:3]) or not images.shape[0], "cannot sample an empty image")
        require(min(self.bins) > 0 and self.samples >= 0, "the bins or the samples are too few")
        return [TensorType(x.dtype, (*images.shape, *self.bins, x.shape[-1]))]

    def reduction_length(self, *inputs: TensorType) -> int:
        """A position's rounding error grows with the image's size."""
        return math.prod(inputs[0].shape[1:3])

    def flops(self, *inputs: TensorType) -> int:
        return 8 * max(self.samples, 1) ** 2 * math.prod(self.infer(*inputs)[0].shape)


def sample(
    b: Builder, x: Operand, positions: Sequence[Operand], kind: Kind, outside: Outside
) -> Operand:
    """x is [count, depth, spatial axes...], and the result [count, depth, points].

    `positions` has, for each spatial axis, the points' coordinates in pixels: [count, points].
    Each tap is one gather, which adds its share in its epilogue.
    """
    count, depth, *extent = x.shape
    require(all(extent), "cannot sample an empty image")
    rank, wide, points = len(extent), positions[0].dtype, positions[0].shape[1]
    indices, weights = b.constant(0, INT32), b.constant(1, wide)
    for axis, (length, position) in enumerate(zip(extent, positions, strict=True)):
        offsets = np.reshape(_OFFSETS[kind], (-1, *(1,) * (rank - axis + 1)))
        anchor = b.call("round" if kind == "nearest" else "floor", position)
        at = b.call("add", anchor, b.constant(offsets, wide))
        weight = _weight(b, kind, b.call("abs", b.call("sub", at, position)))
        inside = _brought_inside(b, at, length, outside)
        if outside == "zeros":
            weight = b.call("where", b.call("equal", at, inside), weight, 0)
        index = b.clip(b.cast(inside, INT32), 0, length - 1)  # again, for NaN
        indices = b.call("add", b.call("mul", indices, length), index)
        weights = b.call("mul", weights, weight)

    pixels, taps = b.reshape(x, (count, depth, math.prod(extent))), len(_OFFSETS[kind]) ** rank
    indices, weights = (b.reshape(t, (taps * count, 1, points)) for t in (indices, weights))
    total = None
    for tap in range(taps):
        rows = {0: Range(tap * count, (tap + 1) * count)}
        own = b.reshape(b.slice(indices, rows), (count, 1, points, 1))
        values, weight = b.apply(Gather((2,)), pixels, own), b.slice(weights, rows)
        share = values if kind == "nearest" else b.call("mul", b.cast(values, wide), weight)
        share = b.call("where", b.call("equal", weight, 0), 0, share)
        total = share if total is None else b.call("add", total, share)
    assert total is not None
    return b.cast(total, x.dtype)


def _weight(b: Builder, kind: Kind, distance: Operand) -> Operand:
    if kind == "nearest":
        return b.full(distance.shape, 1, distance.dtype)
    if kind == "linear":
        return b.call("sub", 1, distance)
    a = _CUBIC_COEFFICIENT
    slope = b.call("sub", b.call("mul", distance, a + 2), a + 3)
    near = b.call("add", b.call("mul", slope, b.call("pow", distance, 2)), 1)
    rest = b.call("pow", b.call("sub", distance, 2), 2)
    far = b.call("mul", b.call("mul", b.call("sub", distance, 1), a), rest)
    return b.call("where", b.call("less_equal", distance, 1), near, far)


def _brought_inside(b: Builder, at: Operand, length: int, outside: Outside) -> Operand:
    if outside in ("zeros", "edge") or length == 1:
        return b.clip(at, 0, length - 1)
    edge_twice = int(outside == "symmetric")
    period = 2 * (length - 1 + edge_twice)
    phase = b.call("mod", at, period)
    return b.call("min", phase, b.call("sub", period - edge_twice, phase))
