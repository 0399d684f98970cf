"""Cases for RoiAlign."""

from collections.abc import Iterator

import numpy as np

from gpurt.ir.types import FLOAT32, INT64
from gpurt.ops.sampling import RoiAlign
from gpurt.validation.cases.case import Case, Sample, cases, thorough_cases


@cases
def regions() -> Iterator[Case]:
    boxes = np.array([[0.3, 1.2, 7.1, 4.4], [-3.3, 6.1, 16.4, 9.2], [2, 2, 0, 3]], FLOAT32)
    images = Sample((3,), INT64, low=0, high=1)
    inputs = (Sample((2, 9, 11, 5), low=1, high=2), Sample.of(boxes), images)
    yield Case("adaptive", RoiAlign((2, 3), 0), inputs)


@thorough_cases
def more_regions() -> Iterator[Case]:
    # Some samples lie just on the limits: a pixel before the image, and at its end.
    boxes = [
        [-1.5, -1.5, 6, 4],
        [5.5, 5.5, 6, 4],
        [6.5, 4.5, 6, 4],
        [0.37, 1.21, 9.13, 6.71],
        [3, 2, 0, 0],
        [4, 1, 0.7, 1.1],
    ]
    inputs = (
        Sample((3, 9, 11, 9)),
        Sample.of(np.array(boxes, FLOAT32)),
        Sample((6,), INT64, high=2),
    )
    for samples, takes_max in ((2, False), (0, False), (0, True)):
        name = f"{'max' if takes_max else 'mean'} of {samples or 'enough'} samples"
        yield Case(name, RoiAlign((2, 3), samples, takes_max), inputs)
