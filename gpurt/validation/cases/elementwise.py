"""Cases for elementwise expressions, and an epilogue for the cases of other ops."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpurt.ir import types
from gpurt.ir.types import BOOL, FLOAT16, FLOAT32, DType
from gpurt.ops.elementwise import Call, Elementwise, Fused, Input, Literal, Term
from gpurt.ops.functions import FUNCTIONS, result_dtype
from gpurt.validation.cases.case import Case, Sample, cases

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
