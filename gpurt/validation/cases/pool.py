"""Cases for pooling."""

from collections.abc import Iterator

from gpurt.ir.types import FLOAT16, INT8, Domain
from gpurt.ops.pool import Pool
from gpurt.ops.window import Window
from gpurt.validation.cases.case import Case, Sample, cases, thorough_cases
from gpurt.validation.cases.conv import UNEVEN_VOLUME
from gpurt.validation.cases.elementwise import with_epilogue


@cases
def pools() -> Iterator[Case]:
    overhanging = Window.over((6, 8), (3, 3), (2, 2), padding=[(1, 1), (1, 1)], ceil_mode=True)
    x = Sample((2, 6, 8, 6), domain=Domain.FEATURE)
    yield Case("average counting pads", Pool("average", overhanging, count_pads=True), (x,))
    in_fp16 = Sample((1, 6, 8, 16), FLOAT16, Domain.FEATURE)
    yield with_epilogue(Case("average fp16", Pool("average", overhanging), (in_fp16,)))
    negative = Sample((2, 5, 5, 5, 5), INT8, Domain.FEATURE, low=-128, high=-1)
    dilated = Window.over((5, 5, 5), (2, 2, 3), dilations=(2, 1, 2), padding="same")
    yield Case("max 3-D int8", Pool("max", dilated), (negative,))
    line = Sample((3, 11, 3), domain=Domain.FEATURE, high=-0.1)
    yield Case("max 1-D", Pool("max", Window.over((11,), (4,), padding="same")), (line,))


@thorough_cases
def uneven_pools() -> Iterator[Case]:
    x = Sample((2, 7, 10, 13, 8), domain=Domain.FEATURE)
    window = Window.over(x.shape[1:-1], (2, 3, 4), ceil_mode=True, **UNEVEN_VOLUME)
    yield Case("uneven average", Pool("average", window, count_pads=True), (x,))
    window = Window.over(x.shape[1:-1], (3, 3, 3), (3, 3, 3), None, [(0, 1)] * 3, ceil_mode=True)
    yield Case("overhanging average", Pool("average", window, count_pads=True), (x,))
