"""Cases for 8-bit products and sums, and for the functions that requantise them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gpurt.ir.types import FLOAT32, INT8, INT32, UINT8, Domain, DType, Shape
from gpurt.ops.conv import Conv
from gpurt.ops.elementwise import Call, Elementwise, Fused, Input, Literal, Term
from gpurt.ops.fixed_softmax import FixedSoftmax
from gpurt.ops.matmul import MatMul
from gpurt.ops.pool import Pool
from gpurt.ops.reduce import Reduce
from gpurt.ops.window import Window
from gpurt.validation.cases.case import Case, Sample, cases, thorough_cases

POWERS = Sample.of((np.exp(np.arange(256) * -0.05) * (2**31 - 1)).astype(INT32), constant=True)


def full_range(
    shape: Shape, dtype: DType, domain: Domain = Domain.TENSOR, constant: bool = False
) -> Sample:
    return Sample(shape, dtype, domain, constant, np.iinfo(dtype).min, np.iinfo(dtype).max)


def quantized_conv_case(
    name: str, x: Shape, w: Shape, dtype: DType, zero_points: tuple[int, int], **window: Any
) -> Case:
    """`x` is NHWC and `w` is OHWI."""
    op = Conv(Window.over(x[1:-1], w[1:-1], **window), x[-1] // w[-1], zero_points)
    inputs = (full_range(x, dtype, Domain.FEATURE), full_range(w, dtype, Domain.FILTER, True))
    return Case(name, op, inputs)


def requantized(case: Case) -> Case:
    """The case, followed by a bias and a per-channel rescaling to int8."""
    channels = case.instantiate()[0].output.shape[-1:]
    epilogue: tuple[Term, ...] = (
        *(Input(INT32, position) for position in range(4)),
        Literal.of(-128, INT32),
        Literal.of(127, INT32),
        Call(INT32, "add", (0, 1)),
        Call(INT32, "fixed_mul", (6, 2)),
        Call(INT32, "rounding_shift", (7, 3)),
        Call(INT32, "max", (8, 4)),
        Call(INT32, "min", (9, 5)),
        Call(INT8, "cast", (10,)),
    )
    ranges = ((-9999, 9999), (2**30, 2**31 - 1), (8, 11))
    sides = tuple(Sample(channels, INT32, constant=True, low=a, high=b) for a, b in ranges)
    op = Fused(case.op, len(case.inputs), epilogue)
    return replace(case, name=f"{case.name} requantised", op=op, inputs=case.inputs + sides)


@cases
def products() -> Iterator[Case]:
    conv = quantized_conv_case
    yield requantized(conv("int8", (2, 9, 9, 16), (24, 3, 3, 16), INT8, (-7, 0), padding="same"))
    yield conv("uint8", (1, 8, 7, 3), (5, 3, 3, 3), UINT8, (131, 9), strides=(2, 2), padding="same")
    yield requantized(
        conv("depthwise uint8", (1, 7, 9, 16), (16, 3, 3, 1), UINT8, (255, 120), padding="same")
    )
    factors = (full_range((2, 19, 40), UINT8), full_range((40, 24), INT8, constant=True))
    yield Case("uint8 by int8", MatMul((200, -3)), factors)


@cases
def sums() -> Iterator[Case]:
    window = Window.over((5, 6), (3, 3), padding="same")
    yield Case("sum uint8", Pool("sum", window), (full_range((1, 5, 6, 8), UINT8, Domain.FEATURE),))
    yield Case("sum int8", Reduce("sum", (1,)), (full_range((2, 49, 8), INT8),))


@cases
def softmax() -> Iterator[Case]:
    yield Case("fixed point", FixedSoftmax(8), (full_range((3, 2, 11), INT8), POWERS))
    flat = Sample((2, 5000), UINT8, low=200, high=201)
    yield Case("fixed point saturated", FixedSoftmax(16), (flat, POWERS))


def _calls(name: str, dtype: DType, calls: list[tuple[str, tuple[int, ...]]], *x: Any) -> Case:
    terms = [Input(dtype, position) for position in range(len(x))]
    expression: tuple[Term, ...] = (*terms, *(Call(dtype, *call) for call in calls))
    return Case(name, Elementwise(expression), tuple(Sample.of(np.array(v, dtype)) for v in x))


@cases
def rounding() -> Iterator[Case]:
    edges = [-(2**31), -(2**30) - 1, -(2**30), -6, -3, -1, 0, 1, 3, 6, 2**30, 2**31 - 1]
    column = np.reshape(edges, (-1, 1))
    yield _calls("fixed_mul ties", INT32, [("fixed_mul", (0, 1))], column, edges[1:])
    yield _calls("rounding_shift ties", INT32, [("rounding_shift", (0, 1))], column, range(32))
    yield _calls("leading_zeros edges", INT32, [("leading_zeros", (0,))], edges)
    normal = np.linspace(2**30, 2**31 - 1, 64)
    yield _calls("fixed_reciprocal range", INT32, [("fixed_reciprocal", (0,))], normal)
    halves = [-2.5, -0.5, -0.49999997, 0.49999997, 0.5, 1.5, 2.5, 8388609]
    yield _calls("round_away ties", FLOAT32, [("round_away", (0,))], halves)
    # A fused multiply-add would leave the product's rounding error where this leaves zero.
    factors = np.linspace(1000, 2000, 24, dtype=FLOAT32)
    calls: list[tuple[str, tuple[int, ...]]] = [("strict_mul", (0, 0)), ("sub", (2, 1))]
    yield _calls("strict_mul is not fused", FLOAT32, calls, factors, factors * factors)


def _quantize(terms: list[Term], dtype: DType, zero_point: int, lowest: int | None = None) -> None:
    """Appends ONNX's quantiser of the last term."""
    limits = np.iinfo(dtype)
    low = limits.min if lowest is None else lowest
    for function, limit in (("max", low), ("min", limits.max)):
        _with_literal(terms, function, limit - zero_point)
    terms.append(Call(INT32, "nearest_int", (len(terms) - 1,)))
    _with_literal(terms, "add", zero_point)
    terms.append(Call(dtype, "cast", (len(terms) - 1,)))


def _dequantize(terms: list[Term], zero_point: int, scale: float) -> None:
    terms.append(Call(INT32, "cast", (len(terms) - 1,)))
    _with_literal(terms, "sub", zero_point)
    terms.append(Call(FLOAT32, "cast", (len(terms) - 1,)))
    _with_literal(terms, "strict_mul", scale)


def _with_literal(terms: list[Term], function: str, value: float) -> None:
    last, dtype = len(terms) - 1, terms[-1].dtype
    terms += [Literal.of(value, dtype), Call(dtype, function, (last, last + 1))]


def rescaled(case: Case) -> Case:
    """The case, followed by a bias, ONNX's rescaling to int8, and a quantised residual."""
    shape = case.instantiate()[0].output.shape
    terms: list[Term] = [*map(Input, (INT32, INT32, FLOAT32), range(3)), Call(INT32, "add", (0, 1))]
    terms += [Call(FLOAT32, "cast", (3,)), Call(FLOAT32, "strict_mul", (4, 2))]
    _quantize(terms, INT8, 9)
    _dequantize(terms, 9, 0.7)
    first = len(terms) - 1
    terms.append(Input(INT8, 3))
    _dequantize(terms, -128, 0.4)
    terms.append(Call(FLOAT32, "add", (first, len(terms) - 1)))
    _quantize(terms, INT8, -128)
    sides = (
        Sample(shape[-1:], INT32, constant=True, low=-9999, high=9999),
        Sample(shape[-1:], FLOAT32, constant=True, low=5e-4, high=2e-3),
        full_range(shape, INT8, Domain.FEATURE),
    )
    op = Fused(case.op, len(case.inputs), tuple(terms))
    return replace(case, name=f"{case.name} rescaled", op=op, inputs=case.inputs + sides)


@cases
def quantizers() -> Iterator[Case]:
    """Every tie, which an odd zero point must not move, and what saturates."""
    far = np.outer((-1, 1), (0.49999997, 2.0**22, 12582912, 2.0**25, 3e9, 1e30, 3e38, np.inf))
    steps = Sample.of(np.r_[np.arange(-600, 600) / 2, far.flat].astype(FLOAT32))
    for dtype, zero_point, lowest in (
        (INT8, -128, None),
        (INT8, 5, None),
        (UINT8, 0, None),
        (UINT8, 131, None),
        (INT8, -3, -3),
    ):
        terms: list[Term] = [Input(FLOAT32, 0)]
        _quantize(terms, dtype, zero_point, lowest)
        yield Case(f"quantise to {dtype} about {zero_point}", Elementwise(tuple(terms)), (steps,))
    for zero_point in (5, 4):
        terms = [Input(FLOAT32, 0)]
        _quantize(terms, INT8, 5)
        _dequantize(terms, zero_point, 0.5)
        _quantize(terms, UINT8, 127)
        yield Case(f"requantise from about {zero_point}", Elementwise(tuple(terms)), (steps,))


@thorough_cases
def more_softmaxes() -> Iterator[Case]:
    for bits, shape in ((16, (70, 3)), (16, (5, 300)), (8, (9, 600)), (8, (300, 1))):
        name = f"fixed point, {bits} bits, rows of {shape[1]}"
        yield Case(name, FixedSoftmax(bits), (full_range(shape, INT8), POWERS))
