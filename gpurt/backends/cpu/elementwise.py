"""The scalar functions, and expressions over them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpurt.backends.cpu.reference import compute, reference
from gpurt.ir.types import (
    FLOAT32,
    FLOAT64,
    INT64,
    UINT64,
    DType,
    is_float,
    is_narrow_float,
)
from gpurt.ops.elementwise import Elementwise, Expression, Fused, Input, Literal
from gpurt.ops.functions import EXPONENT_BITS


def _erf(x: np.ndarray) -> Any:
    from scipy import special  # slow to import, and few models need it

    return special.erf(x)


def _divide(a: np.ndarray, b: np.ndarray) -> Any:
    return a / b if is_float(a.dtype) else (a - np.fmod(a, b)) // b


def _power(base: np.ndarray, exponent: np.ndarray) -> Any:
    if is_float(base.dtype):
        return np.power(base, exponent)
    # numpy refuses negative exponents; their results truncate to 0 unless the base is 1 or -1.
    power = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), np.zeros_like(power), power)


def _fixed_power(base: np.ndarray, exponent: np.ndarray) -> Any:
    power = np.where(base > 0, np.power(base.astype(FLOAT64), exponent / 2**EXPONENT_BITS), 0)
    return np.where(power < 2.0**63, power.astype(INT64), np.iinfo(INT64).max)


def _unbounded(function: Callable[[int, int], int]) -> Callable[..., Any]:
    """The function of Python's integers, for arrays of uint64."""
    return lambda a, b: np.asarray(np.frompyfunc(function, 2, 1)(a, b), UINT64)


def _round_away(x: np.ndarray) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _fixed_mul(a: np.ndarray, b: np.ndarray | int) -> Any:
    return (a.astype(INT64) * b + 2**30) >> 31


def _fixed_reciprocal(a: np.ndarray) -> Any:
    a = np.maximum(a, 2**30)
    estimate = round(48 / 17 * 2**29) + _fixed_mul(a, round(-32 / 17 * 2**29))
    for _ in range(3):
        estimate = estimate + 4 * _fixed_mul(estimate, 2**29 - _fixed_mul(a, estimate))
    return np.minimum(2 * estimate, 2**31 - 1)


def _rounding_shift(a: np.ndarray, count: np.ndarray) -> Any:
    half = np.int64(1) << count >> 1
    return np.sign(a) * ((np.abs(a.astype(INT64)) + half) >> count)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "reciprocal": np.reciprocal,
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "tanh": np.tanh,
    "erf": _erf,
    "softplus": lambda x: np.logaddexp(0, x),
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "expm1": np.expm1,
    "log1p": np.log1p,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "trunc": np.trunc,
    "isnan": np.isnan,
    "isinf": np.isinf,
    "neg": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "mod": np.mod,
    "rem": np.fmod,
    "pow": _power,
    "min": np.minimum,
    "max": np.maximum,
    "equal": np.equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "bit_and": np.bitwise_and,
    "bit_or": np.bitwise_or,
    "bit_xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "round_away": _round_away,
    "nearest_int": lambda a: np.rint(a.astype(FLOAT32)),
    "strict_mul": lambda a, b: a.astype(FLOAT32) * b.astype(FLOAT32),
    "strict_div": lambda a, b: a.astype(FLOAT32) / b.astype(FLOAT32),
    "fixed_mul": _fixed_mul,
    "fixed_reciprocal": _fixed_reciprocal,
    "rounding_shift": _rounding_shift,
    "leading_zeros": lambda a: np.where(a < 0, 0, 32 - np.frexp(a.astype(FLOAT64))[1]),
    "mul_high": _unbounded(lambda a, b: a * b >> 64),
    "wide_sqrt": _unbounded(lambda a, b: math.isqrt(a << 64 | b)),
    "fixed_pow": _fixed_power,
    "where": np.where,
}


def evaluate_expression(expression: Expression, *inputs: np.ndarray) -> np.ndarray:
    narrowest_float = FLOAT64 if any(x.dtype == FLOAT64 for x in inputs) else FLOAT32
    declared_wide = any(term.dtype == FLOAT64 for term in expression)

    def working(dtype: DType) -> DType:
        if not is_float(dtype):
            return dtype
        return np.promote_types(dtype, FLOAT32 if declared_wide else narrowest_float)

    values: list[np.ndarray] = []
    for term in expression:
        if isinstance(term, Input):
            value = inputs[term.position]
        elif isinstance(term, Literal):
            value = term.value
        elif term.function == "cast":
            value = values[term.arguments[0]]
            if is_narrow_float(term.dtype) or declared_wide:
                value = value.astype(term.dtype)
        else:
            value = FUNCTIONS[term.function](*(values[i] for i in term.arguments))
        values.append(np.asarray(value).astype(working(term.dtype), copy=False))
    return np.broadcast_to(values[-1], np.broadcast_shapes(*(x.shape for x in inputs)))


@reference(Elementwise)
def elementwise(op: Elementwise, *inputs: np.ndarray) -> np.ndarray:
    return evaluate_expression(op.expression, *inputs)


@reference(Fused)
def fused(op: Fused, *inputs: np.ndarray) -> np.ndarray:
    (result,) = compute(op.first, *inputs[: op.arity])
    return evaluate_expression(op.epilogue, result, *inputs[op.arity :])
