"""Carries errors through an elementwise expression, term by term."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from gpurt.backends.cpu.elementwise import FUNCTIONS
from gpurt.ir.types import FLOAT32, FLOAT64, float_limits, is_float, is_narrow_float
from gpurt.ops.elementwise import Call, Expression, Input, Literal
from gpurt.validation.blocks import Block, over_blocks
from gpurt.validation.rounding.estimate import (
    EPSILON,
    TINY,
    Arithmetic,
    Estimate,
    distance,
    overflowed,
    rounding_of,
)
from gpurt.validation.rounding.undefined import outside_domain, overflows_signed

_NEVER_ROUND = {"neg", "abs", "sign", "min", "max", "where", "floor", "ceil", "round", "trunc"}
_ALWAYS_IEEE = {"add", "sub", "mul", "cast", "mod", "rem"}
_IEEE_ON_REQUEST = {"div", "reciprocal", "sqrt"}
_HAVE_EDGES = {"sqrt", "log", "log1p", "pow", "asin", "acos", "acosh", "atanh", "exp", "div"}
_ABSOLUTE_WHEN_APPROXIMATE = {"tanh", "erf", "sigmoid", "expm1", "softplus"}


def estimate_expression(
    expression: Expression, inputs: Sequence[Estimate], arithmetic: Arithmetic
) -> Estimate:
    shape = np.broadcast_shapes(*(x.value.shape for x in inputs))
    largest = max((x.value for x in inputs), key=np.size, default=np.zeros(()))
    like, dtype = np.broadcast_to(largest, shape), expression[-1].dtype
    value = np.empty_like(like, FLOAT64 if is_float(dtype) else dtype)
    radius = np.empty_like(like, FLOAT64)
    inputs = [x.broadcast(shape) for x in inputs]

    def is_exact(block: Block) -> bool:
        result = _estimate_terms(expression, [x.part(block) for x in inputs], arithmetic)
        value[block], radius[block] = result.value, result.spread
        return result.radius is None

    return Estimate(value, None if all(over_blocks(is_exact, like)) else radius)


def _estimate_terms(
    expression: Expression, inputs: Sequence[Estimate], arithmetic: Arithmetic
) -> Estimate:
    terms: list[Estimate] = []
    for term in expression:
        if isinstance(term, Input):
            terms.append(inputs[term.position])
        elif isinstance(term, Literal):
            terms.append(Estimate.exact(np.asarray(term.value)))
        else:
            arguments = [terms[i] for i in term.arguments]
            result = _call(term, list(arguments), arithmetic)
            if arithmetic.worst_case and term is not expression[-1]:
                result = result.unless(overflows_signed(term, arguments))
            for marks in (
                outside_domain(term, arguments, arithmetic),
                *_unspecified(term, arguments),
            ):
                result = result.unless(marks)
            terms.append(result)
    return terms[-1]


def _unspecified(call: Call, arguments: Sequence[Estimate]) -> Iterator[np.ndarray | None]:
    """Where an argument may be anything, or where its error decides if the result is finite."""
    marks = [x.unspecified for x in arguments]
    if call.function == "where":
        condition, ends = arguments[0], arguments[0].ends()
        for branch, own, taken in zip(arguments[1:], marks[1:], (ends[-1], ~ends[0]), strict=True):
            yield None if own is None else own & taken
            if condition.radius is not None:
                yield (condition.radius > 0) & ~np.isfinite(branch.value)
        return
    yield from marks
    if call.function in _HAVE_EDGES and any(x.radius is not None for x in arguments):
        results = [
            np.asarray(FUNCTIONS[call.function](*corner), FLOAT32)
            for corner in itertools.product(*(x.ends() for x in arguments))
        ]
        if not all(np.isfinite(y).all() for y in results):
            kinds = [
                np.where(np.isnan(y), 2, np.where(np.isinf(y), np.sign(y), 0)) for y in results
            ]
            yield functools.reduce(np.logical_or, (kind != kinds[0] for kind in kinds))


def _call(call: Call, arguments: list[Estimate], arithmetic: Arithmetic) -> Estimate:
    name, gives_float = call.function, is_float(call.dtype)
    ieee = name in _ALWAYS_IEEE or name in _IEEE_ON_REQUEST
    if gives_float and not ieee and name not in _NEVER_ROUND:
        # Library functions reduce their argument first, which is as if they had rounded it.
        arguments[0] = arguments[0].widened(2 * EPSILON * np.abs(arguments[0].value))

    def function(*values: np.ndarray) -> np.ndarray:
        result = values[0] if name == "cast" else FUNCTIONS[name](*values)
        return np.asarray(result).astype(FLOAT64 if gives_float else call.dtype, copy=False)

    value = function(*(x.value for x in arguments))
    exact = all(x.radius is None for x in arguments)
    inherited = None if exact else _inherited(name, function, arguments, value)
    if name == "fixed_pow":  # numpy's goes through float64, and the kernels' has more digits
        is_rounded = (value > 2**24) & (value < np.iinfo(value.dtype).max)
        return Estimate(value, inherited).widened(np.where(is_rounded, 1 + value * 2.0**-44, 0))
    if not gives_float or name in _NEVER_ROUND:
        return Estimate(value) if inherited is None else Estimate(value).widened(inherited)

    # A narrow float is computed in fp32, so only a cast rounds to it.
    working = call.dtype if name == "cast" else np.promote_types(call.dtype, FLOAT32)
    value = overflowed(value, working)
    size = np.abs(value)
    if ieee and exact and (arithmetic.decides or name == "cast"):
        # Either is sound: the rounded result, or the exact one that a fused multiply-add keeps.
        own = distance(value, value.astype(working)) * (1 + EPSILON)
        if not own.any():
            return Estimate(value)
    elif is_narrow_float(working):
        own = rounding_of(working) * (size + float(float_limits(working).tiny))
    elif name in _ALWAYS_IEEE:
        own = EPSILON * size + TINY
    elif arithmetic.approximates and name in _ABSOLUTE_WHEN_APPROXIMATE:
        own = arithmetic.function_error * np.maximum(size, 1)
    else:
        own = arithmetic.function_error * size + TINY
    return Estimate(value, inherited).widened(own)


def _inherited(
    name: str,
    function: Callable[..., np.ndarray],
    arguments: Sequence[Estimate],
    value: np.ndarray,
) -> np.ndarray:
    """How far the arguments' errors can move the result."""
    first, last = arguments[0], arguments[-1]
    if name in ("add", "sub"):
        return np.asarray(first.spread + last.spread)
    if name == "mul" and last.radius is None:
        return np.asarray(first.spread * np.abs(last.value))
    if name in ("sin", "cos"):
        return np.asarray(np.minimum(first.spread, 2))
    if name == "equal":
        reach = first.spread + last.spread
        return np.asarray((reach > 0) & (distance(first.value, last.value) <= reach), FLOAT64)
    # Over so short a range a function is monotonic, so its extremes are at the corners.
    corners = itertools.product(*(x.ends() for x in arguments))
    radius = functools.reduce(np.fmax, (distance(value, function(*corner)) for corner in corners))
    if name in ("div", "reciprocal") and last.radius is not None:
        return np.where((last.radius > 0) & (last.radius >= np.abs(last.value)), np.inf, radius)
    return radius
