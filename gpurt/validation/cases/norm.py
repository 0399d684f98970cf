"""Cases for normalisation."""

from collections.abc import Iterator

import numpy as np

from gpurt.ir.types import FLOAT16, FLOAT32
from gpurt.ops.elementwise import Call, Expression, Fused, Input
from gpurt.ops.norm import Norm
from gpurt.validation.cases.case import Case, Sample, cases, thorough_cases
from gpurt.validation.cases.elementwise import with_epilogue


@cases
def norms() -> Iterator[Case]:
    large = Sample((3, 5, 776), FLOAT16, low=-900, high=900)
    yield with_epilogue(Case("layer fp16", Norm((2,), 1e-5), (large,)))
    rows = Sample((1501, 512), FLOAT16), *[Sample((512,), constant=True)] * 2
    affine: Expression = (
        *map(Input, (FLOAT16, FLOAT32, FLOAT32), range(3)),
        Call(FLOAT32, "cast", (0,)),
        Call(FLOAT32, "mul", (3, 1)),
        Call(FLOAT32, "add", (4, 2)),
        Call(FLOAT16, "cast", (5,)),
    )
    op = Fused(Norm((1,), 1e-5), 1, affine)
    yield Case("many rows with gains fp16", op, rows, for_gpus=True)
    yield Case("large mean", Norm((1, 3), 1e-5), (Sample((2, 3, 5, 7), low=400, high=402),))
    yield Case("long rms", Norm((1,), 0.5, centred=False), (Sample((2, 9001)),))
    # Channels last: an instance norm, and a group norm.
    pixels = Sample((2, 47, 45, 8), low=400, high=402)
    yield with_epilogue(Case("interleaved", Norm((1, 2), 1e-5), (pixels,)))
    yield Case("groups fp16", Norm((1, 3), 1e-5), (Sample((2, 601, 3, 4), FLOAT16),))
    yield Case("long and level", Norm((1,), 1e-12), (Sample.of(np.full((1, 40_000), 0.7, "f4")),))


@thorough_cases
def more_norms() -> Iterator[Case]:
    for rows, length in ((70, 1), (67, 3), (9, 64), (5, 1023), (5, 8195)):
        yield Case(f"rows of {length}", Norm((1,), 1e-3), (Sample((rows, length)),))
    yield Case("many small planes", Norm((1, 2), 1e-3), (Sample((40, 2, 3)),))
    yield with_epilogue(Case("rms of planes", Norm((1, 2), 1e-3, False), (Sample((5, 3, 8)),)))
