"""Cases for Resize."""

from collections.abc import Iterator

from gpurt.ir.types import FLOAT16, UINT8
from gpurt.ops.resize import Interpolation, Resize, Sampling
from gpurt.validation.cases.case import Case, Sample, cases, thorough_cases


@cases
def resizes() -> Iterator[Case]:
    both = (Sampling.by_rule("half_pixel", 1, 4, 9), Sampling.by_rule("half_pixel", 2, 7, 3))
    features = Sample((2, 4, 7, 8), FLOAT16)
    yield Case("linear fp16", Resize(Interpolation("linear"), both), (features,))
    pixels = Sample((2, 4, 7), UINT8, high=255)
    yield Case("nearest uint8", Resize(Interpolation("nearest"), both), (pixels,))
    shrunk = Sampling.by_rule("half_pixel", 1, 23, 9)._replace(stretch=23 / 9)
    yield Case("cubic antialiased", Resize(Interpolation("cubic"), (shrunk,)), (Sample((3, 23)),))


@thorough_cases
def more_resizes() -> Iterator[Case]:
    both = (Sampling.by_rule("align_corners", 1, 5, 11), Sampling.by_rule("asymmetric", 2, 9, 7))
    for kind in ("nearest", "cubic"):
        yield Case(f"{kind} planes", Resize(Interpolation(kind), both), (Sample((3, 5, 9, 8)),))
