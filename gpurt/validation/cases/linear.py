"""Cases for products with packed weights, norms and gates."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpurt.ir.types import BFLOAT16, FLOAT16, FLOAT32, UINT8, DType, Shape, ceil_div
from gpurt.ops.linear import Inputs, Linear, Weights
from gpurt.validation.cases.case import Case, Sample, cases, thorough_cases
from gpurt.validation.cases.elementwise import with_epilogue


def linear_case(
    name: str, op: Linear, x: Shape, n: int, dtype: DType = FLOAT16, zeros: DType = UINT8
) -> Case:
    k, size = x[-1], 2 / x[-1] ** 0.5
    w = Weights(Sample((n, k) if op.tied else (k, n), dtype, constant=True, low=-size, high=size))
    if op.bits:
        blocks, size = ceil_div(k, op.block), size / (1 << op.bits - 1)
        w = Weights(
            Sample((n, blocks * op.block * op.bits // 8), UINT8, constant=True, high=255),
            Sample((n, blocks), dtype, constant=True, low=-size, high=size),
            Sample((n, blocks), zeros, constant=True, high=(1 << op.bits) - 1),
        )
        w = w if op.has_zeros else w._replace(zeros=None)
    gain = None if op.epsilon is None else Sample((k,), dtype, constant=True)
    inputs = Inputs(Sample(x, dtype), [w] * (1 + op.gated), gain)
    return Case(name, op, tuple(inputs.flat()))


@cases
def linears() -> Iterator[Case]:
    token = Linear(epsilon=1e-5, gated=True)
    yield linear_case("norm and gate fp16", token, (1, 1, 584), 72)
    yield with_epilogue(linear_case("norm", Linear(epsilon=0.5), (3, 136), 44, FLOAT32))
    coded = replace(token, bits=4, block=32, has_zeros=True)
    yield linear_case("4 bits, norm and gate", coded, (2, 1, 584), 37)
    yield with_epilogue(linear_case("8 bits", Linear(8, 64), (11, 320), 21))
    yield linear_case("float zeros", Linear(4, 16, True), (1, 96), 19, FLOAT32, FLOAT32)
    yield with_epilogue(linear_case("many rows", Linear(4, 32, True), (2, 35, 184), 72))
    yield linear_case("float zeros fp16", Linear(8, 32, True), (2, 96), 19, zeros=FLOAT16)
    yield linear_case("deep fp16", Linear(epsilon=1e-6), (1, 2056), 11)
    yield linear_case("deep codes", Linear(4, 32), (1, 8224), 11)
    yield linear_case("tied", Linear(tied=True), (33, 8), 8200, FLOAT32)
    yield linear_case("norm and gate bf16", token, (1, 1, 136), 24, BFLOAT16)
    yield linear_case("tied bf16", Linear(tied=True), (33, 8), 72, BFLOAT16)


@cases
def linears_on_tensor_cores() -> Iterator[Case]:
    narrowed = [
        linear_case("narrowed 4 bits", Linear(4, 16, True), (5, 1056), 50, FLOAT32),
        linear_case("narrowed many rows", Linear(8, 32), (130, 512), 100, FLOAT32),
    ]
    for case in (
        *(replace(case, precision="fp16") for case in narrowed),
        *(replace(case, name=f"{case.name} bf16", precision="bf16") for case in narrowed),
        linear_case("eight rows bf16", Linear(epsilon=1e-6), (8, 2056), 1001, BFLOAT16),
        linear_case("4 bits bf16", Linear(4, 32, True, 1e-5, True), (2, 1056), 40, BFLOAT16),
        linear_case("8 bits bf16", Linear(8, 16, True), (7, 1040), 40, BFLOAT16),
        linear_case("many rows bf16", Linear(4, 32), (70, 184), 72, BFLOAT16),
        linear_case("eight rows", Linear(epsilon=1e-6), (8, 2056), 1001),
        with_epilogue(linear_case("deep", Linear(), (1, 8192), 96)),
        with_epilogue(linear_case("deep 4 bits", Linear(4, 128), (1, 8192), 96)),
        with_epilogue(linear_case("tied fp16", Linear(tied=True), (40, 72), 8203)),
        linear_case("tied token", Linear(epsilon=1e-5, tied=True), (2, 520), 203),
        linear_case("8 bits with zeros", Linear(8, 16, True, 1e-5, True), (7, 1040), 40),
    ):
        yield replace(case, for_gpus=True)


@thorough_cases
def more_linears() -> Iterator[Case]:
    """In fp32, whose bounds are the tightest, and with more rows than one workgroup takes."""
    token = Linear(epsilon=0.1, gated=True)
    yield linear_case("gate", token, (7, 328), 40, FLOAT32)
    yield linear_case("ragged gate", token, (7, 328), 37, FLOAT32)
    coded = replace(token, bits=4, block=16, has_zeros=True)
    yield linear_case("gate of 4 bits", coded, (7, 1112), 37, FLOAT32)
    yield linear_case("float zeros, 8 bits", Linear(8, 32, True), (19, 296), 21, FLOAT32, FLOAT32)
    yield linear_case("many rows of 8 bits", Linear(8, 16), (70, 104), 37, FLOAT32)
    # Where K / 8 and N share no factor, even a wrong order of threads lays out every weight.
    yield linear_case("many rows, even sizes", Linear(8, 16), (70, 96), 36, FLOAT32)
    for op, n in ((token, 24), (replace(coded, block=32), 7)):
        case = linear_case(f"a GPU's tiles for {n} columns", op, (2, 2312), n, FLOAT32)
        yield replace(case, as_on_gpu=True)
    # Loads beyond K repeat the last weights, and a zero in x does not hide an infinity.
    weights = np.random.default_rng(0).uniform(-1, 1, (5, 264)).astype(FLOAT16)
    weights[::2, -1] = np.inf
    inputs = (Sample((2, 264), FLOAT16), Sample.of(weights, constant=True))
    yield Case("infinite weights", Linear(tied=True), inputs)
