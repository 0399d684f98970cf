"""Cases that aim at the GEMMs on matrix units: ragged tiles, every K-tile's width, and split-K."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpurt.ir.types import BFLOAT16, FLOAT16, FLOAT32, INT8, UINT8, DType
from gpurt.ops.conv import Conv
from gpurt.ops.elementwise import Call, Elementwise, Input
from gpurt.ops.matmul import MatMul
from gpurt.validation.cases.case import Case, Sample, cases
from gpurt.validation.cases.conv import conv_case
from gpurt.validation.cases.elementwise import with_epilogue
from gpurt.validation.cases.quantized import requantized, rescaled


def _gemms(half: DType) -> Iterator[Case]:
    yield with_epilogue(
        conv_case("padded", (3, 11, 9, 128), (264, 3, 3, 128), half, padding="same")
    )
    yield conv_case(
        "strided", (2, 15, 17, 24), (40, 3, 3, 24), half, strides=(2, 2), padding="same"
    )
    yield conv_case("strided 1x1", (2, 9, 10, 96), (32, 1, 1, 96), half, strides=(2, 2))
    yield conv_case(
        "dilated", (1, 13, 12, 16), (20, 2, 7, 16), half, dilations=(3, 1), padding=[(4, 0), (1, 5)]
    )
    yield with_epilogue(conv_case("odd depths", (1, 6, 7, 13), (7, 1, 1, 13), half))
    stem = conv_case(
        "stem", (2, 21, 23, 3), (64, 7, 7, 3), half, strides=(2, 2), padding=[(3, 3)] * 2
    )
    yield with_epilogue(stem)
    yield conv_case("patches", (2, 32, 48, 3), (32, 16, 16, 3), half, strides=(16, 16))
    yield conv_case("dilated stem", (1, 9, 40, 4), (90, 3, 2, 4), half, dilations=(2, 3))
    yield conv_case("1-D stem", (2, 70, 2), (24, 9, 2), half, strides=(3,), padding="same")
    yield conv_case("grey stem", (1, 12, 9, 1), (8, 5, 5, 1), half, padding="same")
    yield conv_case("1-D", (3, 50, 32), (32, 3, 32), half, padding="same")
    narrow = conv_case("narrow groups", (2, 9, 11, 80), (80, 3, 3, 4), half, padding="same")
    yield with_epilogue(narrow)
    yield conv_case("uneven groups", (1, 12, 9, 120), (240, 3, 3, 24), half, strides=(2, 2))
    yield conv_case("pointwise groups", (3, 7, 7, 120), (192, 1, 1, 40), half)
    yield conv_case("grouped 3-D", (1, 4, 5, 6, 32), (24, 2, 3, 3, 16), half, False, padding="same")
    yield with_epilogue(
        conv_case("3-D", (2, 5, 9, 11, 72), (40, 3, 3, 3, 72), half, padding="same")
    )
    yield conv_case(
        "strided 3-D",
        (2, 9, 8, 7, 16),
        (72, 3, 1, 2, 16),
        half,
        strides=(2, 3, 2),
        dilations=(2, 1, 3),
        padding=[(2, 1), (0, 0), (3, 0)],
    )
    yield conv_case(
        "3-D stem", (2, 4, 17, 18, 3), (24, 3, 7, 7, 3), half, strides=(1, 2, 2), padding="same"
    )
    weights = Sample((200, 72), half, constant=True)
    yield with_epilogue(Case("weights", MatMul(), (Sample((2, 70, 200), half), weights)))
    yield Case("batched", MatMul(), (Sample((2, 3, 37, 21), half), Sample((3, 21, 50), half)))
    # More tiles than a device runs at once, so that a group makes several.
    tall = (Sample((70000, 16), half), Sample((16, 32), half, constant=True))
    yield with_epilogue(Case("tall", MatMul(), tall))
    wide = (Sample((9000, 136), half), Sample((136, 520), half, constant=True))
    yield with_epilogue(Case("tall and wide", MatMul(), wide))
    yield conv_case("many pixels", (9, 45, 43, 48), (104, 3, 3, 48), half, padding="same")
    yield conv_case(
        "dilated lines", (2, 9, 21, 80), (40, 2, 3, 80), half, dilations=(1, 3), strides=(2, 1)
    )
    yield conv_case("many images", (300, 5, 35, 3), (8, 3, 3, 3), half, padding="same")


def _plain() -> Iterator[Case]:
    """Hopper's largest tiles take no long epilogue."""
    for name, rows, depth in (("one wave", 500, 264), ("two waves", 9000, 136)):
        factors = Sample((rows, depth), FLOAT16), Sample((depth, 520), FLOAT16, constant=True)
        yield Case(name, MatMul(), factors)


def _in_tf32() -> Iterator[Case]:
    tf32 = conv_case("tf32", (2, 9, 9, 36), (68, 3, 3, 36), padding="same")
    yield replace(with_epilogue(tf32), precision="tf32")
    narrow = conv_case("tf32 groups", (1, 5, 6, 64), (64, 3, 3, 8), padding="same")
    yield replace(narrow, precision="tf32")
    stem = conv_case("tf32 stem", (1, 16, 16, 3), (32, 4, 4, 3), FLOAT32, strides=(4, 4))
    yield replace(stem, precision="tf32")
    stem = conv_case("tf32 odd stem", (2, 19, 37, 3), (40, 3, 3, 3), strides=(2, 2), padding="same")
    yield replace(with_epilogue(stem), precision="tf32")


def _with_holes(case: Case) -> Case:
    """A NaN and an infinity, which must reach only the outputs that depend on them."""
    x = case.inputs[0]
    values = x.draw(np.random.default_rng(0))
    values.flat[[values.size // 3 + 5, values.size - 9]] = np.nan, np.inf
    inputs = (replace(x, values=values), *case.inputs[1:])
    return replace(case, name=f"{case.name} with holes", inputs=inputs)


def _in_8_bits(case: Case, x: DType, w: DType, zero_points: tuple[int, int]) -> Case:
    assert isinstance(case.op, Conv | MatMul)
    inputs = tuple(
        replace(sample, dtype=dtype, low=np.iinfo(dtype).min, high=np.iinfo(dtype).max)
        for sample, dtype in zip(case.inputs, (x, w), strict=True)
    )
    return replace(case, op=replace(case.op, zero_points=zero_points), inputs=inputs)


def _quantized() -> Iterator[Case]:
    padded = conv_case("uint8", (2, 9, 7, 144), (136, 3, 3, 144), strides=(2, 1), padding="same")
    yield with_epilogue(_in_8_bits(padded, UINT8, UINT8, (131, 97)))
    stem = conv_case("int8 stem", (2, 12, 14, 3), (20, 3, 3, 3), strides=(2, 2), padding="same")
    yield _in_8_bits(stem, INT8, INT8, (-128, 0))
    stem = conv_case("uint8 stem", (2, 19, 37, 3), (64, 7, 7, 3), strides=(2, 2), padding="same")
    yield requantized(_in_8_bits(stem, UINT8, UINT8, (3, 140)))
    tall = conv_case("tall int8", (9, 64, 65, 32), (128, 1, 1, 32))
    yield rescaled(_in_8_bits(tall, INT8, INT8, (-128, 0)))
    mixed = Case("mixed 8-bit", MatMul(), (Sample((3, 50, 72)), Sample((72, 35), constant=True)))
    yield _in_8_bits(mixed, UINT8, INT8, (0, -3))


@cases
def tensor_cores() -> Iterator[Case]:
    in_bf16 = (replace(case, name=f"{case.name} bf16") for case in _gemms(BFLOAT16))
    plain = [*_gemms(FLOAT16), *_plain(), *_in_tf32(), *in_bf16]
    holed = [_with_holes(case) for case in plain if re.search("groups|stem|odd|lines", case.name)]
    for case in (*plain, *holed, *_quantized()):
        yield replace(case, name=f"tensor cores, {case.name}", for_gpus=True)


@cases
def quick_functions() -> Iterator[Case]:
    """fp16 results take cheaper forms of some functions."""
    x = Sample.of(np.r_[np.linspace(-12, 12, 501), -6e4, 6e4, -np.inf, np.inf].astype(FLOAT16))
    for function in ("sigmoid", "erf"):
        op = Elementwise((Input(FLOAT16, 0), Call(FLOAT16, function, (0,))))
        yield Case(f"{function} fp16", op, (x,))
