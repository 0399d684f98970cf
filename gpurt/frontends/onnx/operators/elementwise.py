"""Elementwise arithmetic, comparisons and casts."""

import functools
import math

import numpy as np

from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.frontends.onnx.tensors import dtype_of
from gpurt.ir.graph import Operand
from gpurt.ir.types import BOOL, FLOAT32, is_float
from gpurt.ops import integers
from gpurt.ops.builder import Builder

_SAME_NAME = """Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Div Equal Erf Exp Expm1
    Floor IsNaN Less Log Log1p Mul Neg Reciprocal Round Sigmoid Sign Sin Sinh Softplus Sqrt Sub
    Tan Tanh"""
_FUNCTIONS = {op_type: op_type.lower() for op_type in _SAME_NAME.split()} | {
    "LessOrEqual": "less_equal",
    "And": "bit_and",
    "Or": "bit_or",
    "Xor": "bit_xor",
}
_SWAPPED = {"Greater": "less", "GreaterOrEqual": "less_equal"}
_VARIADIC = {"Sum": "add", "Mean": "add", "Max": "max", "Min": "min"}


@operator(*_FUNCTIONS)
def function(b: Builder, node: OnnxNode) -> Operand:
    return b.call(_FUNCTIONS[node.op_type], *node.all)


@operator(*_SWAPPED)
def swapped_comparison(b: Builder, node: OnnxNode) -> Operand:
    return b.call(_SWAPPED[node.op_type], node[1], node[0])


@operator(*_VARIADIC)
def variadic(b: Builder, node: OnnxNode) -> Operand:
    y = functools.reduce(functools.partial(b.call, _VARIADIC[node.op_type]), node.all)
    return b.call("div", y, len(node.inputs)) if node.op_type == "Mean" else y


@operator("Where")
def where(b: Builder, node: OnnxNode) -> Operand:
    chosen, flags = b.call("where", *node.all), node[0].value
    if flags is None or flags.any() != flags.all():
        return chosen
    # A mask that is known to change nothing would only hide patterns such as attention.
    return b.broadcast(node[1 if flags.all() else 2], chosen.shape)


@operator("Not")
def logical_not(b: Builder, node: OnnxNode) -> Operand:
    return b.call("bit_xor", node[0], True)


@operator("IsInf")
def is_infinite(b: Builder, node: OnnxNode) -> Operand:
    x, signs = node[0], (("detect_negative", -math.inf), ("detect_positive", math.inf))
    tests = [b.call("equal", x, infinity) for name, infinity in signs if node.attribute(name, 1)]
    if len(tests) == 2:
        return b.call("isinf", x)
    return tests[0] if tests else b.full(x.shape, False, BOOL)


@operator("Mod")
def modulo(b: Builder, node: OnnxNode) -> Operand:
    return b.call("rem" if node.attribute("fmod", 0) else "mod", node[0], node[1])


@operator("Pow")
def power(b: Builder, node: OnnxNode) -> Operand:
    base, exponent = node[0], node[1]
    if not is_float(base.dtype):
        return integers.power(b, base, exponent)
    narrow = b.cast(exponent, base.dtype)
    if exponent.dtype == base.dtype or _is_same(b.cast(narrow, exponent.dtype), exponent):
        return b.call("pow", base, narrow)
    x, rounded = (b.cast(x, np.promote_types(base.dtype, FLOAT32)) for x in (base, exponent))
    y = b.call("pow", x, rounded)
    if not is_float(exponent.dtype):  # a large odd exponent rounds to an even one
        is_odd = b.cast(b.call("bit_and", exponent, 1), BOOL)
        lost = b.call("bit_and", is_odd, b.call("equal", b.call("rem", rounded, 2), 0))
        y = b.call("where", b.call("bit_and", lost, b.call("less", x, 0)), b.call("neg", y), y)
    return b.cast(y, base.dtype)


def _is_same(x: Operand, y: Operand) -> bool:
    return x.value is not None and y.value is not None and np.array_equal(x.value, y.value)


@operator("Clip")
def clip(b: Builder, node: OnnxNode) -> Operand:
    if node.opset < 11:
        return b.clip(node[0], node.attribute("min", None), node.attribute("max", None))
    return b.clip(node[0], node.optional(1), node.optional(2))


@operator("Cast", "CastLike")
def cast(b: Builder, node: OnnxNode) -> Operand:
    node.ignore("saturate", "round_mode")  # they concern 8-bit floats alone
    return b.cast(
        node[0], dtype_of(node.attribute("to")) if node.op_type == "Cast" else node[1].dtype
    )
