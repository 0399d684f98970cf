"""Cases for Gather and Scatter."""

from collections.abc import Iterator

from gpurt.ir.types import FLOAT16, INT32, INT64
from gpurt.ops.indexing import Gather, Scatter
from gpurt.validation.cases.case import Case, Sample, cases, thorough_cases


@cases
def gathers() -> Iterator[Case]:
    table, tokens = Sample((11, 1, 16), FLOAT16), Sample((3, 7, 1, 1), INT64, low=-11, high=10)
    yield Case("rows fp16", Gather((0,)), (table, tokens))
    wide = Sample((2, 4, 5), INT64, low=-(2**62), high=2**62)
    pairs = Sample((2, 9, 3, 2), INT32, low=-4, high=3)
    yield Case("coordinates int64", Gather((1, 2)), (wide, pairs))


@cases
def scatters() -> Iterator[Case]:
    rows = Sample((90, 1, 1, 2), INT64, low=-3, high=2)
    inputs = (Sample((3, 4, 5), INT32, high=99), rows, Sample((90, 1, 5), INT32, high=99))
    yield Case("the last wins", Scatter((0, 1)), inputs)
    elements = Sample((2, 9, 3, 1), INT32, low=0, high=3)
    yield Case("add", Scatter((1,), "add"), (Sample((3, 4, 3)), elements, Sample((2, 9, 3))))


@thorough_cases
def more_indexing() -> Iterator[Case]:
    columns = Sample((1, 1, 90, 1), INT32, low=-7, high=6)
    yield Case("columns", Gather((2,)), (Sample((3, 5, 7)), columns))
    indices = Sample((3, 70, 2, 1), INT64, low=-4, high=3)
    for combination in ("replace", "mul", "max", "min"):
        inputs = (Sample((3, 4, 2)), indices, Sample((3, 70, 2), low=0.5, high=1.5))
        yield Case(f"{combination} in rows", Scatter((1,), combination), inputs)
