"""Convolutions and matrix products of 8-bit integers.

Beyond ONNX's definitions, and for the sake of qdq.py, a QLinear product without an output scale
gives floats, and its bias may be a float.
"""

from dataclasses import replace

from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.frontends.onnx.operators.conv import per_channel, window_of
from gpurt.frontends.onnx.operators.norm import MICROSOFT
from gpurt.frontends.onnx.operators.quantization import (
    Parameters,
    along,
    quantize_dynamically,
    uniform,
)
from gpurt.ir.codecs import NCHW, OIHW
from gpurt.ir.graph import Operand
from gpurt.ir.types import FLOAT32, INT32, is_8_bit
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.conv import Conv
from gpurt.ops.matmul import MatMul
from gpurt.ops.quantized import centered


def _known(zero_point: Operand) -> int | None:
    return None if zero_point.value is None or zero_point.rank else int(zero_point.value)


def _zero_point(b: Builder, node: OnnxNode, position: int) -> Operand:
    return uniform(b, node.optional(position) or b.constant(0, INT32))


def _conv_sums(b: Builder, node: OnnxNode, x: Operand, w: Operand, *zeros: Operand) -> Operand:
    require(is_8_bit(x.dtype) and is_8_bit(w.dtype), f"expected 8 bits, got {x!r} and {w!r}")
    window = window_of(node, x, node.attribute("kernel_shape", w.shape[2:]))
    x_zero, w_zero = map(_known, zeros)
    groups = node.attribute("group", 1)
    if w_zero is None or zeros[0].rank:
        x, w = centered(b, x, zeros[0]), centered(b, w, along(b, zeros[1], 0, w.rank))
        return b.conv(Conv(window, groups), x, w, NCHW, OIHW)
    if x_zero is not None:
        return b.conv(Conv(window, groups, (x_zero, w_zero)), x, w, NCHW, OIHW)
    # The zero point comes at run time. Padded with it, the input can stay in 8 bits.
    if window.is_padded:
        shifted = b.pad(b.call("sub", x, zeros[0]), [(0, 0), (0, 0), *window.pads])
        x = b.call("add", shifted, zeros[0])  # both wrap round
    unpadded = replace(window, pads=((0, 0),) * len(window.pads))
    y = b.conv(Conv(unpadded, groups, (0, w_zero)), x, w, NCHW, OIHW)
    sums = b.reduce("sum", centered(b, w, w_zero), range(1, w.rank), keep_axes=False)
    return b.call("sub", y, b.call("mul", b.cast(zeros[0], INT32), per_channel(b, sums, y)))


def _matrix_sums(b: Builder, left: Operand, right: Operand, *zeros: Operand) -> Operand:
    """Zero points that vary, or come at run time, leave the product in 8 bits, and correct it."""
    require(
        all(is_8_bit(x.dtype) and x.rank for x in (left, right)),
        f"expected matrices in 8 bits, got {left!r} and {right!r}",
    )
    rows = left if left.rank > 1 else b.reshape(left, (1, left.size))
    columns = right if right.rank > 1 else b.reshape(right, (right.size, 1))
    row_zeros, column_zeros = along(b, zeros[0], 0, 2), zeros[1]
    row_zero, column_zero = map(_known, zeros)
    y = b.apply(MatMul((row_zero or 0, column_zero or 0)), rows, columns)
    if row_zero is None:
        sums = b.reduce("sum", centered(b, columns, column_zero or 0), (-2,))
        y = b.call("sub", y, b.call("mul", b.cast(row_zeros, INT32), sums))
    if column_zero is None:
        sums = b.reduce("sum", centered(b, rows, row_zeros), (-1,))
        y = b.call("sub", y, b.call("mul", b.cast(column_zeros, INT32), sums))
    return b.reshape(y, y.shape[:-2] + left.shape[-2:-1] + right.shape[1:][-1:])


def _rescaled(
    b: Builder, sums: Operand, scale: Operand, bias: Operand | None, target: Parameters | None
) -> Operand:
    """`scale` is that of the sums, and of an integer bias."""
    if bias is not None and bias.dtype == INT32:
        sums, bias = b.call("add", sums, bias), None
    if target is not None:
        scale = b.call("strict_div", scale, target.scale)
        bias = bias and b.call("strict_div", bias, target.scale)
    y = b.call("strict_mul", b.cast(sums, FLOAT32), scale)
    y = y if bias is None else b.call("add", y, bias)
    return y if target is None else target.store(b, y)


def _target(b: Builder, node: OnnxNode, position: int) -> Parameters | None:
    return Parameters.at(b, node, position, node[0].dtype) if node.optional(position) else None


def _factors(b: Builder, node: OnnxNode) -> tuple[Parameters, Parameters]:
    """Of the inputs 0 and 3, which their scales and zero points follow."""
    return Parameters.at(b, node, 1, node[0].dtype), Parameters.at(b, node, 4, node[3].dtype)


@operator("ConvInteger")
def conv_integer(b: Builder, node: OnnxNode) -> Operand:
    return _conv_sums(b, node, node[0], node[1], _zero_point(b, node, 2), _zero_point(b, node, 3))


@operator("MatMulInteger")
def matmul_integer(b: Builder, node: OnnxNode) -> Operand:
    return _matrix_sums(b, node[0], node[1], _zero_point(b, node, 2), _zero_point(b, node, 3))


@operator("QLinearConv")
def qlinear_conv(b: Builder, node: OnnxNode) -> Operand:
    (x, w), bias = _factors(b, node), node.optional(8)
    sums = _conv_sums(b, node, node[0], node[3], x.zero_point, w.zero_point)
    scale = along(b, b.call("strict_mul", x.scale, w.scale), 1, sums.rank)
    return _rescaled(b, sums, scale, bias and per_channel(b, bias, sums), _target(b, node, 6))


@operator("QLinearMatMul")
def qlinear_matmul(b: Builder, node: OnnxNode) -> Operand:
    left, right = _factors(b, node)
    sums = _matrix_sums(b, node[0], node[3], left.zero_point, right.zero_point)
    scale = b.call("strict_mul", along(b, left.scale, 0, 2), right.scale)
    return _rescaled(b, sums, scale, None, _target(b, node, 6))


@operator("QGemm", domain=MICROSOFT)
def qgemm(b: Builder, node: OnnxNode) -> Operand:
    left, right = _factors(b, node)
    matrices = (
        b.transpose(x, (1, 0) if node.attribute(flag, 0) else (0, 1))
        for x, flag in ((node[0], "transA"), (node[3], "transB"))
    )
    sums = _matrix_sums(b, *matrices, left.zero_point, right.zero_point)
    scale = b.call("strict_mul", left.scale, node.attribute("alpha", 1.0))
    scale = b.call("strict_mul", scale, right.scale)
    return _rescaled(b, sums, scale, node.optional(6), _target(b, node, 7))


@operator("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(b: Builder, node: OnnxNode) -> Operand:
    sums = _matrix_sums(b, node[0], node[1], _zero_point(b, node, 4), _zero_point(b, node, 5))
    scale = b.call("strict_mul", *(b.cast(uniform(b, node[i]), FLOAT32) for i in (2, 3)))
    bias = node.optional(6) and b.cast(node[6], FLOAT32)
    return b.cast(_rescaled(b, sums, scale, bias, None), node[2].dtype)


@operator("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(b: Builder, node: OnnxNode) -> Operand:
    (x, left), right = quantize_dynamically(b, node[0]), Parameters.at(b, node, 2, node[1].dtype)
    sums = _matrix_sums(b, x, node[1], left.zero_point, right.zero_point)
    return _rescaled(b, sums, b.call("strict_mul", left.scale, right.scale), node.optional(4), None)
