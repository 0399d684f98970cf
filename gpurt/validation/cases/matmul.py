"""Cases for matrix products."""

from collections.abc import Iterator

from gpurt.ir.types import FLOAT16, INT64
from gpurt.ops.matmul import MatMul
from gpurt.validation.cases.case import Case, Sample, cases
from gpurt.validation.cases.elementwise import with_epilogue


@cases
def products() -> Iterator[Case]:
    weights = Sample((40, 72), FLOAT16, constant=True)
    yield with_epilogue(Case("weights fp16", MatMul(), (Sample((2, 35, 40), FLOAT16), weights)))
    wide = Sample((300, 520), FLOAT16), Sample((520, 8200), FLOAT16, constant=True)
    yield Case("weights beyond the cache", MatMul(), wide, for_gpus=True)
    yield Case("broadcast batch", MatMul(), (Sample((2, 1, 17, 17)), Sample((3, 17, 17))))
    yield Case("no terms", MatMul(), (Sample((3, 0)), Sample((0, 5))))
    large = Sample((5, 5), INT64, low=-(2**29), high=2**29)
    yield Case("int64", MatMul(), (large, large))
