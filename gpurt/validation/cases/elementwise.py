"""Cases for elementwise expressions, and an epilogue for the cases of other ops."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gpurt.ir import types
from gpurt.ir.types import BOOL, FLOAT16, FLOAT32, DType
from gpurt.ops.elementwise import Call, Elementwise, Fused, Input, Literal, Term
from gpurt.ops.functions import FUNCTIONS, result_dtype
from gpurt.validation.cases.case import Case, Sample, cases, thorough_cases

_RANGES: dict[str, tuple[float, float]] = {
    "log": (0.1, 9.0),
    "sqrt": (0, 9),
    "log1p": (-0.9, 9),
    "acosh": (1, 9),
    "pow": (0.1, 3),
}
_RANGES |= dict.fromkeys(("asin", "acos", "atanh", "tan"), (-0.95, 0.95))


def with_epilogue(case: Case) -> Case:
    """The case, followed by a bias, a residual and a ReLU."""
    ((dtype, shape, _),) = (y.type for y in case.instantiate()[0].outputs)
    epilogue: tuple[Term, ...] = (
        *(Input(dtype, position) for position in range(3)),
        Literal.of(0, dtype),
        Call(dtype, "add", (0, 1)),
        Call(dtype, "add", (4, 2)),
        Call(dtype, "max", (5, 3)),
    )
    sides = (Sample(shape[-1:], dtype, constant=True), Sample(shape, dtype))
    op = Fused(case.op, len(case.inputs), epilogue)
    return replace(case, name=f"{case.name} with epilogue", op=op, inputs=case.inputs + sides)


def _call(name: str, function: str, *inputs: Sample, to: DType | None = None) -> Case:
    dtypes = [sample.dtype for sample in inputs]
    terms: list[Term] = [Input(dtype, position) for position, dtype in enumerate(dtypes)]
    terms.append(Call(to or result_dtype(function, dtypes), function, tuple(range(len(inputs)))))
    return Case(name, Elementwise(tuple(terms)), inputs)


@cases
def functions() -> Iterator[Case]:
    for function, signature in FUNCTIONS.items():
        if function == "where":
            continue
        if "f" in signature.kinds:
            low, high = _RANGES.get(function, (-4, 4))
            yield _call(function, function, *[Sample((5, 7), low=low, high=high)] * signature.arity)
        if "i" in signature.kinds and signature.only != types.INT64:
            low, high = (0, 6) if "shift" in function else (-6, 6)
            right = Sample((5, 7), types.INT32, low=low, high=high)
            inputs = (Sample((5, 7), types.INT32, low=-9, high=9), right)[: signature.arity]
            yield _call(f"{function} int32", function, *inputs)


@cases
def edges() -> Iterator[Case]:
    extremes = Sample.of(np.array([-np.inf, -1e30, -100, -0.0, 1e-9, 100, np.inf, np.nan], FLOAT32))
    for function in ("sigmoid", "tanh", "softplus", "isnan", "isinf"):
        yield _call(f"{function} extremes", function, extremes)
    yield _call("max passes NaN", "max", extremes, Sample((8,)))
    yield _call("round ties", "round", Sample.of(np.arange(-3.5, 4, dtype=FLOAT32)))
    huge = Sample((3, 5), types.INT64, low=-(2**61), high=2**61)
    yield _call("add int64", "add", huge, huge)
    yield _call("div uint64", "div", *[Sample((9,), types.UINT64, high=2**63 + 2**62)] * 2)
    for function in ("mul_high", "wide_sqrt"):
        yield _call(function, function, *[Sample((9,), types.UINT64, high=2**63 + 2**62)] * 2)
    bases, exponents = Sample((9,), types.INT64, high=2**20), Sample((9,), types.INT64, high=2**57)
    yield _call("fixed_pow", "fixed_pow", bases, exponents)
    yield _call("mul int8 wraps", "mul", *[Sample((4, 8), types.INT8, low=-128, high=127)] * 2)
    yield _call("where", "where", Sample((3, 1, 4), BOOL), Sample((5, 1)), Sample(()))
    yield _call("broadcast fp16", "mul", Sample((2, 3, 16), FLOAT16), Sample((3, 1), FLOAT16))
    for source, target in (
        (FLOAT32, FLOAT16),
        (FLOAT32, types.INT64),
        (FLOAT16, BOOL),
        (types.INT32, types.UINT8),
        (types.UINT16, FLOAT32),
    ):
        sample = Sample((3, 8), source, low=-999, high=999)
        yield _call(f"cast {source} to {target}", "cast", sample, to=target)


@thorough_cases
def other_integers() -> Iterator[Case]:
    """Each width and sign has functions of its own."""
    for dtype in (types.INT64, types.UINT32, types.UINT64):
        for function, signature in FUNCTIONS.items():
            if dtype.kind in signature.kinds and signature.only is None and function != "where":
                inputs = (Sample((9, 31), dtype, low=-9, high=9),) * signature.arity
                if "shift" in function:
                    inputs = (inputs[0], Sample((9, 31), dtype, low=-2, high=66))
                yield _call(f"{function} of {dtype}", function, *inputs)


@thorough_cases
def tables() -> Iterator[Case]:
    """Every pair of some numbers at which a function's formula changes."""

    def pairs(function: str, dtype: DType, left: Sequence[float], right: Sequence[float]) -> Case:
        a, b = np.array(left, dtype)[:, None], np.array(right, dtype)
        return _call(f"{function} table {dtype}", function, Sample.of(a), Sample.of(b))

    halves = [x / 2 for x in range(-9, 10)]
    for function in ("mod", "rem", "pow"):
        yield pairs(function, FLOAT32, halves, halves)
    small = [-(2**31), *range(-4, 5), 30, 31, 32, 33, 2**31 - 1]
    for function in ("div", "mod", "pow", "shift_left", "shift_right"):
        yield pairs(function, types.INT32, small, small)
    words = [0, 1, 2, 9, 2**32 - 1, 2**32, 3**40, 2**63, 2**64 - 1]
    for function in ("mul_high", "wide_sqrt"):
        yield pairs(function, types.UINT64, words, words)
    bases = [-1, 0, 1, 2, 3, 9, 10, 49, 1000, 3**30, 2**53, 2**62]
    exponents = [-1, 1, *(int(x * 2**56) for x in (0, 0.1, 0.5, 1, 1.5, 2, 7.3, 31, 62, 63, 127))]
    yield pairs("fixed_pow", types.INT64, bases, exponents)
    sizes = [sign * x * 10.0**n for n in range(-36, 38, 6) for x, sign in ((1, 1), (7.3, -1))]
    yield pairs("div", FLOAT32, [*sizes, 0, 3e38, np.inf], [*sizes, 0, 3e38, np.inf])
