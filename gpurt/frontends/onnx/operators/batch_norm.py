"""Normalisation by stored statistics, and across neighbouring channels."""

import math

import numpy as np

from gpurt.errors import UnsupportedError
from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.frontends.onnx.operators.conv import per_channel
from gpurt.ir.codecs import NCHW
from gpurt.ir.graph import Operand
from gpurt.ir.types import FLOAT32
from gpurt.ops.builder import Builder
from gpurt.ops.pool import Pool
from gpurt.ops.window import Window


@operator("BatchNormalization")
def batch_norm(b: Builder, node: OnnxNode) -> Operand:
    node.ignore("momentum")
    if node.attribute("training_mode", 0):
        raise UnsupportedError("training mode is not supported; export the model for inference")
    x, wide = node[0], np.promote_types(node[0].dtype, FLOAT32)
    gain, bias, mean, variance = (b.cast(node[position], wide) for position in range(1, 5))
    deviation = b.call("sqrt", b.call("add", variance, node.attribute("epsilon", 1e-5)))
    scale = b.call("div", gain, deviation)
    shift = b.call("sub", bias, b.call("mul", mean, scale))
    if node.attribute("spatial", 1) and x.rank > 1:
        scale, shift = per_channel(b, scale, x), per_channel(b, shift, x)
    return b.cast(b.call("add", b.call("mul", b.cast(x, wide), scale), shift), x.dtype)


@operator("LRN")
def local_response_norm(b: Builder, node: OnnxNode) -> Operand:
    x, size = b.cast(node[0], np.promote_types(node[0].dtype, FLOAT32)), node.attribute("size")
    if not x.size:
        node.ignore("alpha", "beta", "bias")
        return node[0]
    # A sum over channels is a pool over a feature in which the channels are a spatial axis.
    squares = b.reshape(b.call("mul", x, x), (x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])))
    window = Window.over(
        squares.shape[2:], (size, 1), padding=[((size - 1) // 2, size // 2), (0, 0)]
    )
    total = b.reshape(b.pool(Pool("sum", window), squares, NCHW), x.shape)
    scaled = b.call("mul", total, node.attribute("alpha", 1e-4) / size)
    base = b.call("add", scaled, node.attribute("bias", 1.0))
    return b.cast(
        b.call("div", x, b.call("pow", base, node.attribute("beta", 0.75))), node[0].dtype
    )
