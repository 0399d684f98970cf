"""Convolutions and matrix products: in floats, in integers, or with only 8-bit weights."""

import struct
from collections.abc import Sequence

import numpy as np
from flatbuffers import flexbuffers

from gpurt.errors import ModelError, UnsupportedError
from gpurt.frontends.tflite.fixed_point import rescale, rescale_in_double, store
from gpurt.frontends.tflite.operator import TfliteNode, operator, quantized_operator
from gpurt.frontends.tflite.operators.quantization import parameters, real_weights
from gpurt.frontends.tflite.operators.windows import per_axis, window_of
from gpurt.ir.codecs import NHWC, OHWI
from gpurt.ir.graph import Operand
from gpurt.ir.types import INT32, is_8_bit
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


def _multiplied(
    b: Builder, node: TfliteNode, data: int = 0, symmetric: bool = False
) -> tuple[Operand, Operand, tuple[int, int]]:
    """The data and the weights, in the types that they are multiplied in, and their zero points.

    Weights that have several zero points, or one where they must be `symmetric`, need int32.
    """
    x, quantization = node[data], node.quantization(1)
    if not node.is_quantized(data):
        return x, real_weights(b, node, 1), (0, 0)
    if quantization is None or not is_8_bit(node[1].dtype):
        raise ModelError("its input is quantised, and its weights are not")
    x_zero, (w_zero, *others) = node.scheme(data).zero_point, set(quantization.zero_points)
    if others or (symmetric and w_zero):
        _, w_zeros = parameters(b, quantization, node[1])
        return centered(b, x, x_zero), centered(b, node[1], w_zeros), (0, 0)
    return x, node[1], (x_zero, w_zero)


def _biased(b: Builder, y: Operand, bias: Operand | None) -> Operand:
    if bias is None:
        return y
    require(bias.size == y.shape[-1], f"expected one bias for each channel of {y!r}, got {bias!r}")
    return b.call("add", y, b.reshape(bias, (bias.size,)))


def _factors(node: TfliteNode, y: Operand, data: int = 0) -> np.ndarray:
    """From each channel's sums to the output's steps."""
    quantization = node.quantization(1)
    assert quantization is not None
    scales = np.array(quantization.scales) * node.scheme(data).scale
    require(scales.size in (1, y.shape[-1]), "its weights need one scale, or one for each output")
    require(np.all((scales >= 0) & (scales < 1e38)), "a scale is negative or not finite")
    return np.asarray(scales / node.output_scheme.scale)


def _finished(b: Builder, node: TfliteNode, y: Operand, data: int = 0) -> Operand:
    if not node.is_quantized(data):
        return node.activated(b, y)
    factors = _factors(node, y, data)
    return store(b, rescale(b, y, factors), node.output_scheme, node.clamp)


@operator(*_FILTER_AXES)
@quantized_operator("CONV_2D", "DEPTHWISE_CONV_2D")
def conv(b: Builder, node: TfliteNode) -> Operand:
    axes = _FILTER_AXES[node.type]
    node.ranked(0, len(axes))
    x, w, zero_points = _multiplied(b, node)
    w = b.transpose(w, axes)
    groups = x.shape[-1] // max(w.shape[-1], 1)
    op = Conv(window_of(node, x, w.shape[1:-1]), groups, zero_points)
    return _finished(b, node, _biased(b, b.conv(op, x, w, NHWC, OHWI), node.optional(2)))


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
    require(min(extent) > 0, f"cannot make an output of {list(extent)}")
    kept = [range(before, before + n) for (before, _), n in zip(forward.pads, extent, strict=True)]
    return conv_transpose(b, x, w, bias, NHWC, kept, strides, dilations, zero_point=zero_point)


@operator("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE", data_input=2)
@quantized_operator("TRANSPOSE_CONV")
def transpose_conv(b: Builder, node: TfliteNode) -> Operand:
    axes = (3, 0, 1, 2) if node.type == "TRANSPOSE_CONV" else (4, 3, 0, 1, 2)
    node.ranked(2, len(axes))
    x, w, (zero_point, _) = _multiplied(b, node, data=2, symmetric=True)
    y = _transposed(
        b,
        x,
        b.transpose(w, axes),
        node.optional(3),
        node.integers(b, 0, x.rank)[1:-1],
        per_axis(node, "stride_{}", x.rank),
        same=node.option("padding") == 0,
        dilations=per_axis(node, "dilation_{}_factor", x.rank),
        zero_point=zero_point,
    )
    return _finished(b, node, y, data=2)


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
    (units, depth), (x, w, zero_points) = node.ranked(1, 2).shape, _multiplied(b, node)
    sums = b.apply(MatMul(zero_points), b.reshape(x, (-1, depth)), b.transpose(w, (1, 0)))
    y = _biased(b, sums, node.optional(2))
    if node.is_quantized():
        y = store(b, rescale_in_double(b, y, _factors(node, y)), node.output_scheme, node.clamp)
    else:
        y = node.activated(b, y)
    return b.reshape(y, (*x.shape[:-1], units)) if node.option("keep_num_dims", False) else y


def _batch_product(b: Builder, node: TfliteNode, adjoints: Sequence[bool]) -> Operand:
    left, right, zero_points = _multiplied(b, node)
    require(min(left.rank, right.rank) >= 2, "its inputs must be matrices")
    factors = (
        b.transpose(x, (*range(x.rank - 2), -1, -2)) if adjoint else x
        for x, adjoint in zip((left, right), adjoints, strict=True)
    )
    return b.apply(MatMul(zero_points), *factors)


@operator("BATCH_MATMUL")
@quantized_operator("BATCH_MATMUL")
def batch_matmul(b: Builder, node: TfliteNode) -> Operand:
    y = _batch_product(b, node, [node.option("adj_x", False), node.option("adj_y", False)])
    if not node.is_quantized() or node.output_dtype == INT32:
        return y
    return store(b, rescale(b, y, _factors(node, y)), node.output_scheme)


@operator("BatchMatMulV2")
def tensorflow_batch_matmul(b: Builder, node: TfliteNode) -> Operand:
    """What ONE's converter leaves in a Circle file until its optimiser has run."""
    try:
        options = flexbuffers.GetRoot(node.operator.custom_options).AsMap
        adjoints = [options[name].AsBool for name in ("adj_x", "adj_y")]
    except (LookupError, ValueError, TypeError, struct.error):
        raise ModelError("its options are damaged") from None
    return _batch_product(b, node, adjoints)
