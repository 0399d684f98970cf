"""The scalar functions that an expression may call.

Each has a numpy twin in backends/cpu/elementwise.py, and a kernel twin in
kernels/portable/float_functions.h or integer_functions.h.
"""

from collections.abc import Sequence
from typing import NamedTuple

from gpurt.errors import ModelError, UnsupportedError
from gpurt.ir.types import BOOL, INT32, INT64, UINT64, DType, kind_of

EXPONENT_BITS = 56  # after the point, in the exponent of fixed_pow


class Signature(NamedTuple):
    arity: int
    kinds: str  # the numpy dtype kinds that it takes
    gives: DType | None = None  # if not the type that it takes
    only: DType | None = None  # if it takes just one type


def _all(names: str, signature: Signature) -> dict[str, Signature]:
    return dict.fromkeys(names.split(), signature)


FUNCTIONS = {
    **_all("exp log sqrt reciprocal sigmoid tanh erf softplus", Signature(1, "f")),
    **_all("sin cos tan asin acos atan sinh cosh asinh acosh atanh", Signature(1, "f")),
    **_all("expm1 log1p floor ceil round trunc", Signature(1, "f")),  # round: ties to even
    **_all("isnan isinf", Signature(1, "f", gives=BOOL)),
    **_all("neg abs sign", Signature(1, "fiu")),
    # Integer div truncates. mod takes the divisor's sign, rem the dividend's.
    **_all("add sub mul div mod rem pow", Signature(2, "fiu")),
    **_all("min max", Signature(2, "fiub")),  # NaN wins
    **_all("equal less less_equal", Signature(2, "fiub", gives=BOOL)),
    **_all("bit_and bit_or bit_xor", Signature(2, "iub")),
    **_all("shift_left shift_right", Signature(2, "iu")),
    "round_away": Signature(1, "f"),  # ties away from zero
    "nearest_int": Signature(1, "f", gives=INT32),  # ties to even, for sizes below 2^22
    # Rounded to fp32 by themselves, as what feeds a quantiser must be: never fused or widened.
    **_all("strict_mul strict_div", Signature(2, "f")),
    # Fixed point. fixed_mul is a * b / 2^31, with ties upwards; rounding_shift is a / 2^b for b
    # from 0 to 31, with ties away from zero.
    **_all("fixed_mul rounding_shift", Signature(2, "i", only=INT32)),
    # fixed_reciprocal is about 2^61 / a for a from 2^30 up, by three steps of Newton's method.
    **_all("leading_zeros fixed_reciprocal", Signature(1, "i", only=INT32)),
    # mul_high is a * b / 2^64, and wide_sqrt the root of a * 2^64 + b. Both round downwards.
    **_all("mul_high wide_sqrt", Signature(2, "u", only=UINT64)),
    # a to the power b / 2^EXPONENT_BITS, rounded as a float64, then downwards. It saturates, and
    # gives 0 for a below 1.
    "fixed_pow": Signature(2, "i", only=INT64),
    "where": Signature(3, "fiub"),  # condition, if true, if false
}


def result_dtype(function: str, arguments: Sequence[DType]) -> DType:
    signature = FUNCTIONS.get(function)
    if signature is None:
        raise ModelError(f"there is no function {function!r}; known: {', '.join(FUNCTIONS)}")
    if len(arguments) != signature.arity:
        raise ModelError(f"{function} takes {signature.arity} arguments, got {len(arguments)}")
    if function == "where":
        if arguments[0] != BOOL:
            raise ModelError(f"the condition must be bool, got {arguments[0]}")
        arguments = arguments[1:]
    if any(dtype != arguments[0] for dtype in arguments):
        raise ModelError(f"{function} needs one type, got {', '.join(map(str, arguments))}")
    other_type = signature.only is not None and arguments[0] != signature.only
    if other_type or kind_of(arguments[0]) not in signature.kinds:
        raise UnsupportedError(f"{function} is not defined for {arguments[0]}")
    return arguments[0] if signature.gives is None else signature.gives
