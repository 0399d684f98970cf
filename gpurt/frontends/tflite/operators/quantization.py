"""Moving between floats and quantised integers."""

import numpy as np

from gpurt.frontends.tflite.fixed_point import rescale, round_away, store
from gpurt.frontends.tflite.operator import TfliteNode, operator
from gpurt.ir.graph import Operand
from gpurt.ir.types import FLOAT16, FLOAT32, INT8, INT32, UINT8, Quantization
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.quantized import centered, dequantize, per_channel, saturate


def parameters(b: Builder, quantization: Quantization, x: Operand) -> tuple[Operand, Operand]:
    """The scales and the zero points, shaped to broadcast against `x`."""
    axis, count = quantization.axis, len(quantization.scales)
    require(
        axis is None or (0 <= axis < x.rank and x.shape[axis] == count),
        f"{x!r} has {count} scales, which do not fit its axis {axis}",
    )
    require(max(map(abs, quantization.zero_points)) < 2**16, "a zero point is out of range")
    shape = () if axis is None else (count, *(1,) * (x.rank - 1 - axis))
    return (
        per_channel(b, np.reshape(quantization.scales, shape), FLOAT32),
        per_channel(b, np.reshape(quantization.zero_points, shape), INT32),
    )


def real_weights(b: Builder, node: TfliteNode, position: int) -> Operand:
    """An input beside float activations. If it is stored in fewer bits, it is widened once."""
    w, quantization = node[position], node.quantization(position)
    if quantization is None:
        return b.cast(w, FLOAT32) if w.dtype == FLOAT16 and node[0].dtype != FLOAT16 else w
    if w.dtype == UINT8 and not any(quantization.zero_points):
        w = b.cast(w, INT8)  # older converters stored symmetric weights under this type
    return dequantize(b, w, *parameters(b, quantization, w))


@operator("DEQUANTIZE", data_input=None)
def dequantize_operator(b: Builder, node: TfliteNode) -> Operand:
    x, quantization = node[0], node.quantization(0)
    if quantization is not None:
        return dequantize(b, x, *parameters(b, quantization, x))
    require(x.dtype.kind == "f", f"{x!r} has no scale")
    return b.cast(x, FLOAT32)


@operator("QUANTIZE", data_input=None)
def quantize(b: Builder, node: TfliteNode) -> Operand:
    x, target = node[0], node.output_scheme
    if x.dtype.kind == "f":
        require(target.dtype.itemsize <= 2, f"cannot quantise to {target.dtype}")
        steps = b.call("strict_div", b.cast(x, FLOAT32), target.scale)
        return saturate(b, b.call("round_away", steps), target)
    source = node.scheme()
    return store(
        b, rescale(b, centered(b, x, source.zero_point), source.scale / target.scale), target
    )


@operator("FAKE_QUANT")
def fake_quant(b: Builder, node: TfliteNode) -> Operand:
    low, high, bits = node.option("min"), node.option("max"), node.option("num_bits")
    require(2 <= bits <= 16 and -1e38 < low < high < 1e38, "its range or its bits are not valid")
    first, last = FLOAT32.type(node.option("narrow_range")), FLOAT32.type(2**bits - 1)
    scale = (FLOAT32.type(high) - FLOAT32.type(low)) / (last - first)
    zero_point = FLOAT32.type(np.clip(round_away(first - low / scale), first, last))
    low, high = float((first - zero_point) * scale), float((last - zero_point) * scale)
    shifted = b.call("sub", b.clip(node[0], low, high), low)
    steps = b.call("round_away", b.call("strict_mul", shifted, float(1 / scale)))
    return b.call("add", b.call("strict_mul", steps, float(scale)), low)
