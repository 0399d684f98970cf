"""Cases for Scan."""

from collections.abc import Iterator

from gpurt.ir.types import INT64
from gpurt.ops.scan import Scan
from gpurt.validation.cases.case import Case, Sample, cases, thorough_cases


@cases
def scans() -> Iterator[Case]:
    yield Case("sum int64", Scan("sum", 1), (Sample((3, 700), INT64, high=2**50),))
    yield Case("log sum exp", Scan("log_sum_exp", 1), (Sample((2, 21, 37), low=-200, high=200),))


@thorough_cases
def more_scans() -> Iterator[Case]:
    yield Case("sum", Scan("sum", 1), (Sample((37, 50)),))
    yield Case("short prod", Scan("prod", 1), (Sample((300, 5)),))
