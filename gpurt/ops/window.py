"""Sliding windows. SAME, VALID and ceil_mode become numbers here and nowhere else."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from gpurt.ir.dims import Dim, maximum, minimum, same
from gpurt.ir.types import Shape, ceil_div, format_shape
from gpurt.ops.checks import require

Pads = tuple[tuple[int, int], ...]  # (before, after) for each axis
Padding = Literal["valid", "same", "same_lower"] | Sequence[tuple[int, int]]


@dataclass(frozen=True)
class Window:
    size: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: Pads
    overhang: tuple[int, ...]  # what ceil_mode adds past the pads; an average never counts it

    @classmethod
    def over(
        cls,
        extent: Shape,
        size: Sequence[int],
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        padding: Padding = "valid",
        ceil_mode: bool = False,
    ) -> "Window":
        """The window that slides over spatial axes of sizes `extent`."""
        rank = len(extent)
        size, strides = tuple(size), tuple(strides or (1,) * rank)
        dilations = tuple(dilations or (1,) * rank)
        for name, values in (("window", size), ("strides", strides), ("dilations", dilations)):
            require(
                len(values) == rank and min(values, default=0) > 0,
                f"the {name} must be {rank} positive numbers, got {values}",
            )
        spans = _spans(size, dilations)
        pads = _resolve_pads(padding, extent, spans, strides)
        overhang = tuple(
            _overhang(*axis) if ceil_mode else 0
            for axis in zip(extent, spans, strides, pads, strict=True)
        )
        return cls(size, strides, dilations, pads, overhang)

    @property
    def spans(self) -> Shape:
        """The window's size with its dilation."""
        return _spans(self.size, self.dilations)

    @property
    def taps(self) -> int:
        return math.prod(self.size)

    @property
    def is_padded(self) -> bool:
        return not all(same(pad, 0) for pair in self.pads for pad in pair)

    @property
    def is_pointwise(self) -> bool:
        """Whether each output pixel sees just the input pixel at its own place."""
        return self.taps == 1 and max(self.strides) == 1 and not self.is_padded

    def output_extent(self, extent: Shape) -> Shape:
        require(len(extent) == len(self.size), f"expected {len(self.size)} spatial axes")
        room = [
            length + sum(pads) + overhang - span
            for length, pads, overhang, span in zip(
                extent, self.pads, self.overhang, self.spans, strict=True
            )
        ]
        require(
            all(free >= 0 for free in room),
            f"a window of {format_shape(self.spans)} does not fit in {format_shape(extent)}",
        )
        return tuple(free // stride + 1 for free, stride in zip(room, self.strides, strict=True))

    def slices(self, extent: Shape) -> Iterator[tuple[Shape, tuple[slice, ...]]]:
        """Each position in the window, with what it sees of the padded input over all outputs."""
        counts = self.output_extent(extent)
        for tap in itertools.product(*map(range, self.size)):
            axes = zip(tap, self.dilations, self.strides, counts, strict=True)
            yield tap, tuple(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in axes)


def _spans(size: Shape, dilations: tuple[int, ...]) -> Shape:
    return tuple((taps - 1) * dilation + 1 for taps, dilation in zip(size, dilations, strict=True))


def _resolve_pads(padding: Padding, extent: Shape, spans: Shape, strides: tuple[int, ...]) -> Pads:
    if not isinstance(padding, str):
        pads = tuple((_size(before), _size(after)) for before, after in padding)
        require(
            len(pads) == len(extent) and all(pad >= 0 for pair in pads for pad in pair),
            f"the pads must be {len(extent)} pairs, none negative, got {pads}",
        )
        return pads
    require(padding in ("valid", "same", "same_lower"), f"unknown padding {padding!r}")
    if padding == "valid":
        return ((0, 0),) * len(extent)
    totals = [
        maximum((ceil_div(length, stride) - 1) * stride + span - length, 0)
        for length, span, stride in zip(extent, spans, strides, strict=True)
    ]
    pads = tuple((total // 2, total - total // 2) for total in totals)
    return pads if padding == "same" else tuple((after, before) for before, after in pads)


def _size(value: int) -> int:
    return value if isinstance(value, Dim) else int(value)


def _overhang(length: int, span: int, stride: int, pads: tuple[int, int]) -> int:
    room = length + sum(pads) - span
    last_start = ceil_div(room, stride) * stride
    # A window that would start past the input and its leading pad is dropped.
    return (last_start - room) * minimum(maximum(length + pads[0] - last_start, 0), 1)
