"""Writes an elementwise expression as straight-line kernel code."""

from collections.abc import Callable, Sequence

from gpurt.backends.gpu.codegen.scalars import compute_type, literal
from gpurt.ir.types import BFLOAT16, BOOL, FLOAT16, DType, is_float
from gpurt.ops.elementwise import Call, Expression, Input, Literal

Scalar = Callable[[str, int | float], str]


_QUICK = {"div", "sigmoid", "erf"}
# What an activation is made of. None of these turns a small error into a jump, as floor would.
_SMOOTH = _QUICK | {"add", "sub", "mul", "neg", "min", "max", "abs", "tanh", "exp", "sqrt"}


def statements(
    expression: Expression, inputs: Sequence[str], scalar: Scalar, stored: DType
) -> tuple[str, str]:
    """The code, and the name of its result. `scalar` declares a number and gives its name."""
    calls = [term for term in expression if isinstance(term, Call)]
    smooth = all(call.function in _SMOOTH and is_float(call.dtype) for call in calls)
    lines = []
    for position, term in enumerate(expression):
        type_name = compute_type(term.dtype)
        if isinstance(term, Input):
            value = inputs[term.position]
        elif isinstance(term, Literal):
            if type_name in ("int", "float"):
                number = float(term.value) if type_name == "float" else int(term.value)
                value = scalar(f"literal{position}", number)
            else:
                value = literal(term.value, type_name)
        elif smooth and term.function in _QUICK and _may_be_quick(expression, position, stored):
            value = f"quick_{term.function}({', '.join(f'term{i}' for i in term.arguments)})"
        else:
            value = _call(term, expression[term.arguments[-1]].dtype)
        lines.append(f"{type_name} term{position} = {value};")
    return " ".join(lines), f"term{len(expression) - 1}"


def _may_be_quick(expression: Expression, position: int, stored: DType) -> bool:
    """bfloat16 keeps the tiny and huge numbers on which the quick forms are wrong."""
    call = expression[position]
    if stored != BFLOAT16 or not isinstance(call, Call):
        return stored == FLOAT16

    def is_near_one(argument: int) -> bool:
        term = expression[argument]
        return isinstance(term, Literal) and 2**-8 <= abs(float(term.value)) <= 2**8

    if call.function == "erf":  # its error is absolute, which GELU's 1 + erf(x) can bear
        users = [x for x in expression if isinstance(x, Call) and position in x.arguments]
        offset = (x.function == "add" and any(map(is_near_one, x.arguments)) for x in users)
        return bool(users) and all(offset)
    return call.function == "sigmoid" or is_near_one(call.arguments[-1])


def _call(call: Call, argument_dtype: DType) -> str:
    arguments = [f"term{position}" for position in call.arguments]
    type_name = compute_type(argument_dtype)
    if call.function == "where":
        return "{} != 0 ? {} : {}".format(*arguments)
    if call.function != "cast":
        return _wrapped(f"{type_name}_{call.function}({', '.join(arguments)})", call.dtype)
    if call.dtype == BOOL:
        return f"to_int({arguments[0]} != to_{type_name}(0))"
    converted = _wrapped(f"to_{compute_type(call.dtype)}({arguments[0]})", call.dtype)
    narrow = {FLOAT16: "half", BFLOAT16: "bfloat"}.get(call.dtype)
    return f"round_to_{narrow}({converted})" if narrow else converted


def _wrapped(value: str, dtype: DType) -> str:
    """Small integers are computed as ints, and must overflow as they would in memory."""
    return f"wrap_{dtype.name}({value})" if dtype.kind in "iu" and dtype.itemsize < 4 else value
