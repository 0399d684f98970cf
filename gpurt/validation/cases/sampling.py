"""Cases for RoiAlign."""

from collections.abc import Iterator

import numpy as np

from gpurt.ir.types import FLOAT32, INT64
from gpurt.ops.sampling import RoiAlign
from gpurt.validation.cases.case import Case, Sample, cases


@cases
def regions() -> Iterator[Case]:
    boxes = np.array([[0.3, 1.2, 7.1, 4.4], [-3.3, 6.1, 16.4, 9.2], [2, 2, 0, 3]], FLOAT32)
    images = Sample((3,), INT64, low=0, high=1)
    inputs = (Sample((2, 9, 11, 5), low=1, high=2), Sample.of(boxes), images)
    yield Case("adaptive", RoiAlign((2, 3), 0), inputs)
