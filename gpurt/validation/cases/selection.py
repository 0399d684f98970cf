"""Cases for Suppress."""

from collections.abc import Iterator

import numpy as np

from gpurt.ir.types import FLOAT32
from gpurt.ops.selection import Suppress
from gpurt.validation.cases.case import Case, Sample, cases


@cases
def suppressions() -> Iterator[Case]:
    random = np.random.default_rng(0)
    lows = random.integers(0, 30, (2, 300, 2))
    boxes = np.concatenate([lows, lows + random.integers(0, 20, lows.shape)], -1).astype(FLOAT32)
    scores = random.integers(0, 50, (2, 3, 300)).astype(FLOAT32)  # with ties
    scores[0, 1, 9:], scores[1, 2], scores[1, 0, ::7] = -np.inf, -np.inf, np.nan
    overlap = np.array(0.3137, FLOAT32)
    yield Case("boxes", Suppress(40), tuple(map(Sample.of, (boxes, scores, overlap))))
