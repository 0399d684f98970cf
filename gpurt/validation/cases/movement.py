"""Cases for Permute, Concat and Pad."""

import typing
from collections.abc import Iterator

from gpurt.ir.types import FLOAT16, FLOAT32, INT64, UINT8
from gpurt.ops.elementwise import Literal
from gpurt.ops.movement import Concat, Pad, PadMode, Permute
from gpurt.tensor.descriptor import Layout
from gpurt.validation.cases.case import Case, Sample, cases, thorough_cases


@cases
def permutes() -> Iterator[Case]:
    yield Case("ragged", Permute(), (Sample((67, 3, 70)),))
    yield Case("vectors fp16", Permute(), (Sample((72, 2, 3, 80), FLOAT16),))
    yield Case("int64", Permute(), (Sample((9, 40), INT64, low=-(2**62), high=2**62),))
    widened = Layout((0, 1, 2), ((0, 0), (2, 1), (0, 5)), zero_padded=True)
    yield Case("into zero padding", Permute(), (Sample((5, 9, 3), FLOAT16),), output_layout=widened)


@cases
def concats() -> Iterator[Case]:
    yield Case("five parts", Concat(1), tuple(Sample((2, n, 3)) for n in (1, 4, 2, 7, 3)))
    in_fp16 = (Sample((9, 16), FLOAT16), Sample((9, 8), FLOAT16, constant=True))
    yield Case("vectors fp16", Concat(1), in_fp16)


@cases
def pads() -> Iterator[Case]:
    for mode in typing.get_args(PadMode):
        op = Pad(((0, 0), (5, 9), (2, 1)), mode, Literal.of(1.5, FLOAT32))
        yield Case(mode, op, (Sample((2, 4, 3)),))
    op = Pad(((1, 2), (0, 0)), "constant", Literal.of(200, UINT8))
    yield Case("vectors uint8", op, (Sample((3, 16), UINT8, high=255),))


@thorough_cases
def more_movements() -> Iterator[Case]:
    for shape in ((3, 136, 72), (2, 67, 131)):
        yield Case(
            f"{shape[1]} rows turned", Permute(), (Sample(shape),), output_layout=Layout((0, 2, 1))
        )
    for depth, spare in ((9, 7), (3, 2)):
        widened = Layout((0, 1, 2), ((0, 0), (1, 3), (0, spare)), zero_padded=True)
        yield Case(f"{depth} widened", Permute(), (Sample((5, 19, depth)),), output_layout=widened)
    yield Case("four wide parts", Concat(1), tuple(Sample((19, n)) for n in (8, 40, 16, 24)))
    columns = (Sample((5, 1)), Sample((5, 1)), Sample((5, 1)))
    yield Case("single columns", Concat(1), columns)
    everywhere = ((1, 1), (2, 0), (1, 2), (0, 3), (3, 1), (2, 2))
    for mode in typing.get_args(PadMode):
        op = Pad(everywhere, mode, Literal.of(1.5, FLOAT32))
        yield Case(f"{mode} on six axes", op, (Sample((2, 3, 1, 2, 4, 5)),))
