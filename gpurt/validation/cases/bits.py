"""Cases for BitCast."""

from collections.abc import Iterator

from gpurt.ir.types import FLOAT16, INT16
from gpurt.ops.bits import BitCast
from gpurt.validation.cases.case import Case, Sample, cases


@cases
def bit_casts() -> Iterator[Case]:
    yield Case("fp16", BitCast(INT16), (Sample((3, 5), FLOAT16),))
