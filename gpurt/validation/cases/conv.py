"""Cases for convolution."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gpurt.ir.types import FLOAT16, FLOAT32, Domain, DType, Shape
from gpurt.ops.conv import Conv
from gpurt.ops.window import Window
from gpurt.validation.cases.case import Case, Sample, cases, thorough_cases
from gpurt.validation.cases.elementwise import with_epilogue

UNEVEN_VOLUME: dict[str, Any] = {
    "strides": (2, 3, 2),
    "dilations": (3, 2, 2),
    "padding": [(1, 2), (2, 3), (3, 1)],
}


def conv_case(
    name: str, x: Shape, w: Shape, dtype: DType = FLOAT32, constant: bool = True, **window: Any
) -> Case:
    """`x` is NHWC and `w` is OHWI."""
    op = Conv(Window.over(x[1:-1], w[1:-1], **window), groups=x[-1] // w[-1])
    inputs = (Sample(x, dtype, Domain.FEATURE), Sample(w, dtype, Domain.FILTER, constant))
    return Case(name, op, inputs)


@cases
def convolutions() -> Iterator[Case]:
    yield with_epilogue(conv_case("3x3", (2, 9, 9, 9), (70, 3, 3, 9), padding="same"))
    yield with_epilogue(conv_case("1x1 fp16", (1, 7, 7, 24), (16, 1, 1, 24), FLOAT16))
    uneven: dict[str, Any] = {"strides": (2, 3), "dilations": (2, 1), "padding": [(0, 3), (2, 1)]}
    yield conv_case("uneven groups", (2, 9, 11, 6), (15, 3, 2, 2), constant=False, **uneven)
    yield conv_case("1-D", (2, 19, 3), (5, 4, 3), strides=(2,), padding="same")
    yield conv_case("3-D", (1, 5, 5, 5, 5), (5, 2, 3, 2, 5), padding="same_lower")


@cases
def depthwise() -> Iterator[Case]:
    yield with_epilogue(
        conv_case("depthwise fp16", (2, 7, 9, 16), (16, 3, 3, 1), FLOAT16, padding="same")
    )
    uneven: dict[str, Any] = {"strides": (1, 2), "dilations": (2, 2), "padding": [(1, 2), (3, 0)]}
    yield conv_case("depthwise multiplier", (2, 8, 11, 3), (6, 2, 3, 1), constant=False, **uneven)
    # Taps outside the image must count as zeros, whatever lies at its edge.
    wide = conv_case("depthwise 5x5", (1, 9, 10, 4), (4, 5, 5, 1), padding="same")
    image = np.linspace(-1, 1, 360, dtype=FLOAT32).reshape(1, 9, 10, 4)
    image[0, 0, 0], image[0, -1, -1] = np.inf, -np.inf
    feature = replace(Sample.of(image), domain=Domain.FEATURE)
    yield replace(wide, inputs=(feature, wide.inputs[1]))


@thorough_cases
def uneven_volumes() -> Iterator[Case]:
    """No two sizes are alike, so that none can stand in for another."""
    x = (2, 7, 9, 12, 8)
    yield conv_case("uneven volume", x, (140, 2, 3, 4, 4), **UNEVEN_VOLUME)
    yield conv_case("depthwise volume", x, (8, 2, 3, 4, 1), **UNEVEN_VOLUME)
    blocks = conv_case(
        "a GPU's blocks",
        (2, 7, 9, 8),
        (8, 3, 3, 1),
        strides=(1, 1),
        dilations=(1, 2),
        padding="same",
    )
    yield replace(blocks, as_on_gpu=True)
