"""Cases for Suppress."""

from collections.abc import Iterator

import numpy as np

from gpurt.ir.types import FLOAT32
from gpurt.ops.selection import Suppress
from gpurt.validation.cases.case import Case, Sample, cases, thorough_cases


@cases
def suppressions() -> Iterator[Case]:
    random = np.random.default_rng(0)
    lows = random.integers(0, 30, (2, 300, 2))
    boxes = np.concatenate([lows, lows + random.integers(0, 20, lows.shape)], -1).astype(FLOAT32)
    scores = random.integers(0, 50, (2, 3, 300)).astype(FLOAT32)  # with ties
    scores[0, 1, 9:], scores[1, 2], scores[1, 0, ::7] = -np.inf, -np.inf, np.nan
    overlap = np.array(0.3137, FLOAT32)
    yield Case("boxes", Suppress(40), tuple(map(Sample.of, (boxes, scores, overlap))))


@thorough_cases
def more_suppressions() -> Iterator[Case]:
    """On a small grid, many pairs overlap by just the limit, and many boxes have no area."""
    random = np.random.default_rng(0)
    for name, count, limit, size in (("few", 9, 300, 3), ("coarse", 600, 90, 4)):
        lows = random.integers(0, size, (3, count, 2))
        boxes = np.concatenate([lows, lows + random.integers(0, size, lows.shape)], -1)
        given = Sample.of(boxes.astype(FLOAT32) / 4), Sample((3, 2, count))
        yield Case(f"{name} boxes", Suppress(limit), (*given, Sample.of(np.array(0.5, FLOAT32))))
    # Far from the origin, a corner needs all its digits.
    corners = 2000 + random.random((1, 90, 2))
    far = np.concatenate([corners, corners + random.random(corners.shape)], -1).astype(FLOAT32)
    inputs = (Sample.of(far), Sample((1, 2, 90)), Sample.of(np.array(0.2, FLOAT32)))
    yield Case("far boxes", Suppress(90), inputs)
