"""Convolutions and matrix products: in floats, in integers, or with only 8-bit weights."""

import functools
import itertools
import math
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tflite

from gpurt.errors import ModelError, UnsupportedError
from gpurt.frontends.tflite.fixed_point import rescale, rescale_in_double, store
from gpurt.frontends.tflite.operator import TfliteNode, operator, quantized_operator
from gpurt.frontends.tflite.operators.quantization import parameters, real_weights
from gpurt.frontends.tflite.operators.windows import per_axis, window_of
from gpurt.ir.codecs import NHWC, OHWI
from gpurt.ir.graph import Operand
from gpurt.ir.ranges import Range
from gpurt.ir.types import INT8, INT16, INT32, INT64, UINT8, is_8_bit
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.conv import Conv
from gpurt.ops.conv_transpose import conv_transpose
from gpurt.ops.matmul import MatMul
from gpurt.ops.quantized import centered
from gpurt.ops.window import Window

# For each operator, the order that makes its filter OHWI.
_FILTER_AXES = {
    "CONV_2D": (0, 1, 2, 3),
    "DEPTHWISE_CONV_2D": (3, 1, 2, 0),
    "CONV_3D": (4, 0, 1, 2, 3),
}
_MOST_TERMS = 1 << 15  # products of two bytes whose sum int32 is sure to hold


class _Factor(NamedTuple):
    values: Operand
    zero_point: int = 0
    shift: int = 0  # they count 2^shift times


Product = Callable[[Operand, Operand, tuple[int, int]], Operand]  # given the two zero points


def _bytes_of(b: Builder, x: Operand, zero_point: int) -> list[_Factor]:
    if x.dtype != INT16:
        return [_Factor(x, zero_point)]
    high, low = b.call("shift_right", x, 8), b.call("bit_and", x, 255)
    return [
        _Factor(b.cast(high, INT8), zero_point >> 8, 8),
        _Factor(b.cast(low, UINT8), zero_point & 255),
    ]


def _multiplied(
    b: Builder, node: TfliteNode, product: Product, data: int = 0, symmetric: bool = False
) -> Operand:
    """The product of the data and the weights: floats, int32 from 8 bits, or int64 from 16.

    int16 is multiplied a byte at a time, so that it shares the 8-bit kernels. Weights that have
    several zero points, or one where they must be `symmetric`, need int32.
    """
    x, w, quantization = node[data], node[1], node.quantization(1)
    if not node.is_quantized(data):
        return product(x, real_weights(b, node, 1), (0, 0))
    if quantization is None or w.dtype.itemsize > x.dtype.itemsize:
        raise ModelError("its input is quantised, and its weights are not, or are wider")
    x_zero, (w_zero, *others) = node.scheme(data).zero_point, set(quantization.zero_points)
    if others or (symmetric and w_zero):
        require(is_8_bit(x.dtype), "beside int16, its weights must have the zero point 0")
        _, w_zeros = parameters(b, quantization, w)
        return product(centered(b, x, x_zero), centered(b, w, w_zeros), (0, 0))
    if is_8_bit(x.dtype):
        return product(x, w, (x_zero, w_zero))
    terms = []
    for left, right in itertools.product(_bytes_of(b, x, x_zero), _bytes_of(b, w, w_zero)):
        sums = product(left.values, right.values, (left.zero_point, right.zero_point))
        terms.append(b.call("mul", b.cast(sums, INT64), 1 << (left.shift + right.shift)))
    return functools.reduce(functools.partial(b.call, "add"), terms)


def _matrix_product(
    b: Builder, node: TfliteNode, left: Operand, right: Operand, zero_points: tuple[int, int]
) -> Operand:
    depth = left.shape[-1]
    if node[0].dtype != INT16 or depth <= _MOST_TERMS or depth != right.shape[-2]:
        return b.apply(MatMul(zero_points), left, right)
    parts = []
    for start in range(0, depth, _MOST_TERMS):
        kept = range(depth)[start : start + _MOST_TERMS]
        factors = b.slice(left, {left.rank - 1: kept}), b.slice(right, {right.rank - 2: kept})
        parts.append(b.cast(b.apply(MatMul(zero_points), *factors), INT64))
    return functools.reduce(functools.partial(b.call, "add"), parts)


def _check_filter(node: TfliteNode, x: Operand, terms: int) -> None:
    if x.dtype == INT16 and (terms > 2 * _MOST_TERMS or node[1].dtype != INT8):
        raise UnsupportedError(
            f"beside int16, a filter must be int8, with at most {2 * _MOST_TERMS} weights an output"
        )


def _biased(b: Builder, y: Operand, bias: Operand | None) -> Operand:
    if bias is None:
        return y
    require(bias.size == y.shape[-1], f"expected one bias for each channel of {y!r}, got {bias!r}")
    bias = b.cast(bias, INT64) if (y.dtype, bias.dtype) == (INT64, INT32) else bias
    return b.call("add", y, b.reshape(bias, (bias.size,)))


def _factors(node: TfliteNode, y: Operand, data: int = 0) -> np.ndarray:
    """From each channel's sums to the output's steps."""
    quantization = node.quantization(1)
    assert quantization is not None
    scales = np.array(quantization.scales) * node.scheme(data).scale
    require(scales.size in (1, y.shape[-1]), "its weights need one scale, or one for each output")
    require(np.all((scales >= 0) & (scales < 1e38)), "a scale is negative or not finite")
    return np.asarray(scales / node.output_scheme.scale)


def _finished(
    b: Builder, node: TfliteNode, y: Operand, bias: Operand | None, data: int = 0
) -> Operand:
    """A convolution's output. The bias's type is that of the sums, which decides their rounding."""
    if not node.is_quantized(data):
        return node.activated(b, y)
    wide = node.option("quantized_bias_type", 0) != tflite.TensorType.INT32
    if not (wide if bias is None else bias.dtype == INT64):
        y = b.cast(y, INT32)
    return store(b, rescale(b, y, _factors(node, y, data)), node.output_scheme, node.clamp)


@operator(*_FILTER_AXES)
@quantized_operator("CONV_2D", "DEPTHWISE_CONV_2D")
def conv(b: Builder, node: TfliteNode) -> Operand:
    axes = _FILTER_AXES[node.type]
    node.ranked(0, len(axes))

    def product(x: Operand, w: Operand, zero_points: tuple[int, int]) -> Operand:
        w = b.transpose(w, axes)
        _check_filter(node, node[0], math.prod(w.shape[1:]))
        groups = x.shape[-1] // max(w.shape[-1], 1)
        return b.conv(
            Conv(window_of(node, x, w.shape[1:-1]), groups, zero_points), x, w, NHWC, OHWI
        )

    bias = node.optional(2)
    return _finished(b, node, _biased(b, _multiplied(b, node, product), bias), bias)


def _transposed(
    b: Builder,
    x: Operand,
    w: Operand,
    bias: Operand | None,
    extent: Sequence[int],
    strides: Sequence[int],
    same: bool,
    dilations: Sequence[int] | None = None,
    zero_point: int = 0,
) -> Operand:
    """`w` is [input depth, output depth, spatial axes...]. `extent` is the output's."""
    forward = Window.over(
        tuple(extent), w.shape[2:], strides, dilations, "same" if same else "valid"
    )
    require(all(n > 0 for n in extent), f"cannot make an output of {list(extent)}")
    kept = [Range(before, before + n) for (before, _), n in zip(forward.pads, extent, strict=True)]
    return conv_transpose(b, x, w, bias, NHWC, kept, strides, dilations, zero_point=zero_point)


@operator("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE", data_input=2)
@quantized_operator("TRANSPOSE_CONV")
def transpose_conv(b: Builder, node: TfliteNode) -> Operand:
    axes = (3, 0, 1, 2) if node.type == "TRANSPOSE_CONV" else (4, 3, 0, 1, 2)
    bias, by_bytes = node.optional(3), node.ranked(2, len(axes)).dtype == INT16

    def product(x: Operand, w: Operand, zero_points: tuple[int, int]) -> Operand:
        w = b.transpose(w, axes)
        _check_filter(node, node[2], w.shape[0] * math.prod(w.shape[2:]))
        return _transposed(
            b,
            x,
            w,
            None if by_bytes else bias,
            node.integers(b, 0, x.rank)[1:-1],
            per_axis(node, "stride_{}", x.rank),
            same=node.option("padding") == 0,
            dilations=per_axis(node, "dilation_{}_factor", x.rank),
            zero_point=zero_points[0],
        )

    y = _multiplied(b, node, product, data=2, symmetric=True)
    return _finished(b, node, _biased(b, y, bias if by_bytes else None), bias, data=2)


@operator("Convolution2DTransposeBias")
def mediapipe_transpose_conv(b: Builder, node: TfliteNode) -> Operand:
    """Its options are a C struct, in which the padding is 1 for SAME."""
    require(len(node.operator.custom_options) >= 12, "its options are cut short")
    padding, *strides = struct.unpack_from("<3i", node.operator.custom_options)
    x, w = node.ranked(0, 4), b.transpose(real_weights(b, node, 1), (3, 0, 1, 2))
    extent = [
        stride * length + (0 if padding == 1 else size - stride)
        for length, size, stride in zip(x.shape[1:3], w.shape[2:], strides[::-1], strict=True)
    ]
    return _transposed(b, x, w, node.optional(2), extent, strides[::-1], same=padding == 1)


@operator("FULLY_CONNECTED")
@quantized_operator("FULLY_CONNECTED")
def fully_connected(b: Builder, node: TfliteNode) -> Operand:
    if node.option("weights_format", 0):
        raise UnsupportedError("shuffled weights are not supported")
    (units, depth), leading = node.ranked(1, 2).shape, node[0].shape[:-1]

    def product(x: Operand, w: Operand, zero_points: tuple[int, int]) -> Operand:
        rows, columns = b.reshape(x, (-1, depth)), b.transpose(w, (1, 0))
        return _matrix_product(b, node, rows, columns, zero_points)

    y = _biased(b, _multiplied(b, node, product), node.optional(2))
    if node.is_quantized():
        y = y if is_8_bit(node.output_dtype) else b.cast(y, INT64)
        y = store(b, rescale_in_double(b, y, _factors(node, y)), node.output_scheme, node.clamp)
    else:
        y = node.activated(b, y)
    return b.reshape(y, (*leading, units)) if node.option("keep_num_dims", False) else y


def _batch_product(b: Builder, node: TfliteNode, adjoints: Sequence[bool]) -> Operand:
    require(min(node[0].rank, node[1].rank) >= 2, "its inputs must be matrices")

    def product(x: Operand, w: Operand, zero_points: tuple[int, int]) -> Operand:
        left, right = (
            b.transpose(factor, (*range(factor.rank - 2), -1, -2)) if adjoint else factor
            for factor, adjoint in zip((x, w), adjoints, strict=True)
        )
        return _matrix_product(b, node, left, right, zero_points)

    return _multiplied(b, node, product)


@operator("BATCH_MATMUL")
@quantized_operator("BATCH_MATMUL")
def batch_matmul(b: Builder, node: TfliteNode) -> Operand:
    names = ("adj_x", "adjoint_lhs"), ("adj_y", "adjoint_rhs")  # TFLite's and Circle's
    y = _batch_product(b, node, [any(node.option(name, False) for name in pair) for pair in names])
    if not node.is_quantized() or node.output_dtype == INT32:
        return y
    return store(b, rescale(b, y, _factors(node, y)), node.output_scheme)


@operator("BatchMatMulV2")
def tensorflow_batch_matmul(b: Builder, node: TfliteNode) -> Operand:
    """What ONE's converter leaves in a Circle file until its optimiser has run."""
    return _batch_product(b, node, [node.custom_option(name, bool) for name in ("adj_x", "adj_y")])
