"""onnxruntime's QLinear operators. An input is followed by its scale and its zero point."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpurt.frontends.onnx.operator import OPERATORS, OnnxNode, operator
from gpurt.frontends.onnx.operators.norm import MICROSOFT
from gpurt.frontends.onnx.operators.quantization import Parameters
from gpurt.ir.codecs import NCHW, NHWC
from gpurt.ir.graph import Operand
from gpurt.ir.types import FLOAT32, INT32
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.quantized import dequantize


def _parameters(b: Builder, node: OnnxNode, position: int) -> Parameters:
    return Parameters.at(b, node, position + 1, node[position].dtype)


def _in_steps(b: Builder, node: OnnxNode, position: int, scale: Operand) -> Operand:
    """An input, as float multiples of `scale`."""
    source = _parameters(b, node, position)
    ratio = b.call("strict_div", source.scale, scale)
    return dequantize(b, node[position], ratio, source.zero_point)


def _requantized(b: Builder, node: OnnxNode, position: int, target: Parameters) -> Operand:
    x, source = node[position], _parameters(b, node, position)
    known = zip(source, target, strict=True)
    if all(p.is_constant and p.dtype == q.dtype and np.all(p.value == q.value) for p, q in known):
        return x
    return target.quantize(b, source.dequantize(b, x))


@operator("QLinearAdd", domain=MICROSOFT)
def qlinear_add(b: Builder, node: OnnxNode) -> Operand:
    target = Parameters.at(b, node, 6, node[0].dtype)
    return target.store(b, b.call("add", *(_in_steps(b, node, i, target.scale) for i in (0, 3))))


@operator("QLinearMul", domain=MICROSOFT)
def qlinear_mul(b: Builder, node: OnnxNode) -> Operand:
    target = Parameters.at(b, node, 6, node[0].dtype)
    right = _parameters(b, node, 3).dequantize(b, node[3])
    return target.store(b, b.call("strict_mul", _in_steps(b, node, 0, target.scale), right))


@operator("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(b: Builder, node: OnnxNode) -> Operand:
    target = Parameters.at(b, node, 0, node[2].dtype)
    parts = [_requantized(b, node, i, target) for i in range(2, len(node.inputs), 3)]
    return b.concat(parts, node.attribute("axis"))


@operator("QLinearWhere", domain=MICROSOFT)
def qlinear_where(b: Builder, node: OnnxNode) -> Operand:
    target = Parameters.at(b, node, 7, node[1].dtype)
    return b.call("where", node[0], *(_requantized(b, node, i, target) for i in (1, 4)))


@operator("QLinearGlobalAveragePool", domain=MICROSOFT)
def qlinear_global_average_pool(b: Builder, node: OnnxNode) -> Operand:
    x, source = node[0], _parameters(b, node, 0)
    target = Parameters.at(b, node, 3, x.dtype)
    axes = (NHWC if node.attribute("channels_last", 0) else NCHW).encoding(x.rank)[1:-1]
    count = math.prod(x.shape[axis] for axis in axes)
    zeros = b.call("mul", b.cast(source.zero_point, INT32), count)
    sums = b.call("sub", b.cast(b.reduce("sum", x, axes), INT32), zeros)
    ratio = b.call("strict_div", source.scale, b.call("strict_mul", target.scale, count))
    return target.store(b, b.call("strict_mul", b.cast(sums, FLOAT32), ratio))


@operator(
    *(f"QLinear{x}" for x in ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "ReduceMean")),
    domain=MICROSOFT,
)
def through_floats(b: Builder, node: OnnxNode) -> Operand:
    """These are defined as the float operator between a dequantiser and a quantiser."""
    x, op_type = (
        _parameters(b, node, 0).dequantize(b, node[0]),
        node.op_type.removeprefix("QLinear"),
    )
    channels_last = node.attribute("channels_last", 0)
    x = b.transpose(x, NCHW.decoding(x.rank)) if channels_last else x
    plain = replace(node, op_type=op_type, opset=node.attribute("opset", 13), inputs=[x])
    if op_type == "Softmax":  # the last axis is its default in every opset
        plain.attributes = {"axis": -1, **node.attributes}
    y = OPERATORS["", op_type](b, plain)
    y = y if isinstance(y, Operand) else y[0]
    y = b.transpose(y, NCHW.encoding(y.rank)) if channels_last else y
    return Parameters.at(b, node, 3, node[0].dtype).quantize(b, y)


@operator("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_quantize_lstm(b: Builder, node: OnnxNode) -> Operand | Sequence[Operand]:
    """In floats, with the weights widened. onnxruntime also rounds the state at every step."""

    def widened(w: Operand, position: int) -> Operand:
        require(w.rank == 3, "the weights must have three axes")
        scale, zero_point = (b.reshape(node[position + i], (w.shape[0], 1, -1)) for i in (0, 1))
        return b.transpose(dequantize(b, w, scale, zero_point), (0, 2, 1))

    inputs = [node[0], widened(node[1], 8), widened(node[2], 10), *node.inputs[3:8]]
    return OPERATORS["", "LSTM"](b, replace(node, op_type="LSTM", inputs=inputs))


@operator("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embed_layer_normalization(b: Builder, node: OnnxNode) -> Operand | Sequence[Operand]:
    tables = [
        node.optional(i) and dequantize(b, node[i], node[i + 6], node[i + 11]) for i in range(2, 7)
    ]
    plain = replace(node, inputs=[*node.inputs[:2], *tables, node.optional(7)])
    return OPERATORS[MICROSOFT, "EmbedLayerNormalization"](b, plain)
