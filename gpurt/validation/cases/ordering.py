"""Cases for the ops that compare the elements along an axis."""

from collections.abc import Iterator

import numpy as np

from gpurt.ir.types import FLOAT32, INT8
from gpurt.ops.ordering import ArgReduce, Sort
from gpurt.validation.cases.case import Case, Sample, cases, thorough_cases


def _with_ties_and_nan(rows: int, cols: int) -> Sample:
    values = np.random.default_rng(0).integers(-40, 40, (rows, cols)).astype(FLOAT32)
    values[0, 3::50], values[1, 1::9], values[1, 2::9] = np.nan, np.inf, -np.inf
    return Sample.of(values)


@cases
def arg_reductions() -> Iterator[Case]:
    yield Case("first max", ArgReduce("max", 1), (_with_ties_and_nan(3, 700),))
    yield Case("long rows", ArgReduce("max", 1, last=True), (_with_ties_and_nan(3, 4200),))
    yield Case("last min int8", ArgReduce("min", 1, last=True), (Sample((2, 21, 37), INT8),))


@cases
def sorts() -> Iterator[Case]:
    yield Case("top 70", Sort(1, 70, descending=True), (_with_ties_and_nan(2, 4200),))
    yield Case("columns int8", Sort(0, 37), (Sample((37, 5), INT8),))


@thorough_cases
def more_orderings() -> Iterator[Case]:
    yield Case("short rows", ArgReduce("min", 1), (Sample((300, 5)),))
    yield Case("one long row", ArgReduce("min", 1), (Sample((1, 5000)),))
    for cols, kept in ((64, 64), (65, 1), (513, 513)):
        yield Case(f"{kept} of {cols}", Sort(1, kept), (Sample((3, cols)),))
