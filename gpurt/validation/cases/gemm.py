"""Cases for the fast portable products: deep enough to split, with ragged edges on every side."""

from collections.abc import Iterator

from gpurt.ir.types import FLOAT16
from gpurt.ops.matmul import MatMul
from gpurt.validation.cases.case import Case, Sample, cases, thorough_cases
from gpurt.validation.cases.conv import conv_case
from gpurt.validation.cases.elementwise import with_epilogue


@cases
def deep_products() -> Iterator[Case]:
    yield with_epilogue(
        conv_case("deep groups fp16", (2, 7, 6, 176), (72, 3, 3, 88), FLOAT16, padding="same")
    )
    yield conv_case("pointwise groups", (1, 13, 11, 24), (42, 1, 1, 12))
    yield Case("deep batch", MatMul(), (Sample((2, 3, 1030)), Sample((2, 1030, 36))))


@thorough_cases
def whole_tiles() -> Iterator[Case]:
    yield Case("whole tiles", MatMul(), (Sample((3, 256, 64)), Sample((3, 64, 256))))
    yield Case("ragged tiles", MatMul(), (Sample((3, 131, 36)), Sample((3, 36, 260))))
    yield Case("uneven splits", MatMul(), (Sample((3, 1048)), Sample((1048, 8))))
    for m, k, n in ((250, 70, 188), (13, 200, 28)):
        yield Case(
            f"a GPU's tiles for {m} rows",
            MatMul(),
            (Sample((m, k)), Sample((k, n))),
            as_on_gpu=True,
        )
