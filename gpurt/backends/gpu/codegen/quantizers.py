"""Finds the quantisers in an expression, whose usual spelling would bound an 8-bit GEMM's speed."""

from typing import NamedTuple

import numpy as np

from gpurt.ir.types import FLOAT32, INT32, is_8_bit
from gpurt.ops.elementwise import Call, Expression, Literal


class Quantizer(NamedTuple):
    """cast(nearest_int(min(max(steps, low), high)) + zero_point), in bytes that do not wrap."""

    steps: int  # these two are positions of terms
    clipped: int
    zero_point: int
    saturates: bool  # whether it clips at its type's own limits


def quantizer_at(expression: Expression, position: int) -> Quantizer | None:
    dtype = expression[position].dtype
    if not is_8_bit(dtype) or (shifted := _argument(expression, position, "cast")) is None:
        return None
    whole, zero_point = _with_literal(expression, shifted, "add") or (shifted, 0)
    clipped = _argument(expression, whole, "nearest_int")
    if clipped is None or expression[clipped].dtype != FLOAT32:
        return None
    above = _with_literal(expression, clipped, "min")
    below = above and _with_literal(expression, above[0], "max")
    if not above or not below:
        return None
    low, high, limits = below[1] + zero_point, above[1] + zero_point, np.iinfo(dtype)
    if not limits.min <= low <= high <= limits.max:
        return None
    return Quantizer(below[0], clipped, int(zero_point), (low, high) == (limits.min, limits.max))


def without_round_trips(expression: Expression) -> Expression:
    """A value that is quantised and dequantised at once is rounded as a float instead."""
    terms = list(expression)
    for position in range(len(expression)):
        if (clipped := _dequantized(expression, position)) is not None:
            terms[position] = Call(FLOAT32, "round", (clipped,))
    return tuple(terms)


def _dequantized(expression: Expression, position: int) -> int | None:
    centered = _argument(expression, position, "cast")
    if centered is None or expression[position].dtype != FLOAT32:
        return None
    # `round` can give -0, which only these turn into the 0 that an integer gives.
    users = {x.function for x in expression if isinstance(x, Call) and position in x.arguments}
    widened, zero_point = _with_literal(expression, centered, "sub") or (centered, 0)
    codes = _argument(expression, widened, "cast")
    if users != {"strict_mul"} or codes is None or expression[widened].dtype != INT32:
        return None
    quantizer = quantizer_at(expression, codes)
    return quantizer.clipped if quantizer and quantizer.zero_point == zero_point else None


def _argument(expression: Expression, position: int, function: str) -> int | None:
    call = expression[position]
    return call.arguments[0] if isinstance(call, Call) and call.function == function else None


def _with_literal(expression: Expression, position: int, function: str) -> tuple[int, float] | None:
    """The first argument and the value of the second, if that is known."""
    call = expression[position]
    if not isinstance(call, Call) or call.function != function:
        return None
    second = expression[call.arguments[1]]
    return (call.arguments[0], float(second.value)) if isinstance(second, Literal) else None
