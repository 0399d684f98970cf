"""Cases for reductions and softmax."""

from collections.abc import Iterator

from gpurt.ir.types import BOOL, FLOAT16, INT64
from gpurt.ops.reduce import Reduce, Softmax
from gpurt.validation.cases.case import Case, Sample, cases, thorough_cases
from gpurt.validation.cases.elementwise import with_epilogue


@cases
def reductions() -> Iterator[Case]:
    yield with_epilogue(
        Case("mean fp16", Reduce("mean", (1, 2)), (Sample((3, 7, 7, 24), FLOAT16),))
    )
    yield Case("sum of all", Reduce("sum", (0, 1)), (Sample((37, 301), low=0),))
    yield Case("long mean fp16", Reduce("mean", (1,)), (Sample((4, 9001, 16), FLOAT16, low=0),))
    yield Case("long max fp16", Reduce("max", (1,)), (Sample((3, 40_008), FLOAT16),))
    yield with_epilogue(Case("long sum of groups", Reduce("sum", (0, 2)), (Sample((9001, 2, 6)),)))
    yield Case("max apart", Reduce("max", (0, 2)), (Sample((5, 5, 5, 5), high=-0.1),))
    yield Case("min int64", Reduce("min", (1,)), (Sample((4, 50), INT64, low=2**40, high=2**62),))
    yield Case("prod", Reduce("prod", (0,)), (Sample((6, 5), low=0.5),))
    yield Case("any", Reduce("max", (1,)), (Sample((9, 2), BOOL),))
    yield Case("no terms", Reduce("sum", (0,)), (Sample((0, 3)),))


@cases
def softmaxes() -> Iterator[Case]:
    yield Case("large logits", Softmax(1), (Sample((3, 1000), low=100, high=120),))
    yield Case("middle axis fp16", Softmax(1), (Sample((5, 21, 21), FLOAT16),))
    yield Case("log", Softmax(2, log=True), (Sample((7, 41, 3), low=-30, high=30),))


@thorough_cases
def more_reductions() -> Iterator[Case]:
    yield Case("min", Reduce("min", (1,)), (Sample((70, 5)),))
    yield Case("long prod", Reduce("prod", (1,)), (Sample((3, 90), low=0.8, high=1.2),))
    yield Case("mean int64", Reduce("mean", (1,)), (Sample((5, 37), INT64, low=-99, high=99),))
    yield Case("short rows", Softmax(1), (Sample((300, 3)),))
    yield Case("log of long rows", Softmax(1, log=True), (Sample((3, 300)),))
