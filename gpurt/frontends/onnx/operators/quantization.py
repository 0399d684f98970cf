"""Moving between floats and quantised integers. ONNX rounds in fp32, with ties to even."""

from typing import NamedTuple

import numpy as np

from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.frontends.onnx.operators.norm import MICROSOFT
from gpurt.frontends.onnx.tensors import dtype_of
from gpurt.ir.dims import minimum
from gpurt.ir.graph import Operand
from gpurt.ir.ranges import Range
from gpurt.ir.types import FLOAT32, INT32, UINT8, DType, ceil_div, is_narrow_float
from gpurt.ops import quantized
from gpurt.ops.block_scaled import dequantized
from gpurt.ops.builder import Builder
from gpurt.ops.checks import normalize_axis, require
from gpurt.ops.reduce import ReduceKind

_EXTREMES: tuple[ReduceKind, ...] = ("min", "max")


class Parameters(NamedTuple):
    """A float32 scale and a zero point. Either may be known only at run time."""

    scale: Operand
    zero_point: Operand

    @classmethod
    def at(cls, b: Builder, node: OnnxNode, position: int, dtype: DType) -> "Parameters":
        """From the inputs at `position` and after it. Without a zero point, it is 0 in `dtype`."""
        zero_point = node.optional(position + 1) or b.constant(0, dtype)
        return cls(b.cast(uniform(b, node[position]), FLOAT32), uniform(b, zero_point))

    def dequantize(self, b: Builder, x: Operand) -> Operand:
        return quantized.dequantize(b, x, self.scale, self.zero_point)

    def quantize(self, b: Builder, x: Operand) -> Operand:
        return self.store(b, b.call("strict_div", b.cast(x, FLOAT32), self.scale))

    def store(self, b: Builder, steps: Operand) -> Operand:
        """Multiples of the scale, rounded and saturated, in the zero point's type."""
        dtype = self.zero_point.dtype
        require(dtype.kind in "iu" and dtype.itemsize <= 2, f"cannot quantise to {dtype}")
        shift, limits = b.cast(self.zero_point, FLOAT32), np.iinfo(dtype)
        low, high = (b.call("sub", limit, shift) for limit in (limits.min, limits.max))
        whole = b.call("nearest_int", b.clip(steps, low, high))
        return b.cast(quantized.plus(b, whole, b.cast(self.zero_point, INT32)), dtype)


def uniform(b: Builder, values: Operand) -> Operand:
    """A scalar, if the values are one, or are known to be all the same."""
    if values.value is not None and values.size and (values.value == values.value.flat[0]).all():
        return b.constant(values.value.flat[0])
    return b.reshape(values, ()) if values.size == 1 else values


def along(b: Builder, values: Operand, axis: int, rank: int) -> Operand:
    """A scalar, or a list shaped to broadcast along `axis`."""
    if values.rank != 1:
        return values
    return b.reshape(values, (values.size, *(1,) * (rank - 1 - normalize_axis(axis, rank))))


def _spread(b: Builder, node: OnnxNode, parameters: Parameters) -> Parameters:
    """Per tensor, per axis or per block, shaped to broadcast against the first input."""
    x, axis, block = node[0], node.attribute("axis", 1), node.attribute("block_size", 0)

    def spread(values: Operand) -> Operand:
        if not values.rank:
            return values
        at = normalize_axis(axis, x.rank)
        before, length, after = x.shape[:at], x.shape[at], x.shape[at + 1 :]
        expected = (*before, ceil_div(length, block), *after) if block > 0 else (length,)
        require(values.shape == expected, f"{values!r} does not fit axis {axis} of {x!r}")
        if block <= 0:
            return along(b, values, at, x.rank)
        blocks = b.reshape(values, (*before, expected[at], 1, *after))
        repeated = b.broadcast(blocks, (*before, expected[at], minimum(block, length), *after))
        return b.slice(b.reshape(repeated, (*before, -1, *after)), {at: Range(0, length)})

    return Parameters(*map(spread, parameters))


@operator("QuantizeLinear")
@operator("QuantizeLinear", domain=MICROSOFT)
def quantize_linear(b: Builder, node: OnnxNode) -> Operand:
    node.ignore("saturate")  # it concerns 8-bit floats alone
    declared, precision = node.attribute("output_dtype", 0), node.attribute("precision", 0)
    target = _spread(b, node, Parameters.at(b, node, 1, dtype_of(declared) if declared else UINT8))
    steps = b.call("strict_div", b.cast(node[0], FLOAT32), target.scale)
    if is_narrow_float(divided_in := dtype_of(precision) if precision else node[1].dtype):
        steps = b.cast(b.cast(steps, divided_in), FLOAT32)
    return target.store(b, steps)


@operator("DequantizeLinear")
@operator("DequantizeLinear", domain=MICROSOFT)
def dequantize_linear(b: Builder, node: OnnxNode) -> Operand:
    x, declared = node[0], node.attribute("output_dtype", 0)
    require(x.dtype.kind in "iu", f"expected integers, got {x!r}")
    dtype, block = (
        dtype_of(declared) if declared else node[1].dtype,
        node.attribute("block_size", 0),
    )
    if block > 0 and node[1].size > 1:
        axis = normalize_axis(node.attribute("axis", 1), x.rank)
        zeros = node.optional(2) or b.constant(0, x.dtype)
        return dequantized(b, x, node[1], zeros, axis, block, dtype)
    return b.cast(_spread(b, node, Parameters.at(b, node, 1, x.dtype)).dequantize(b, x), dtype)


def quantize_dynamically(b: Builder, x: Operand) -> tuple[Operand, Parameters]:
    """To uint8, over the range of the values and zero."""
    low, high = (
        b.call(kind, b.reduce(kind, x, range(x.rank), keep_axes=False), 0) for kind in _EXTREMES
    )
    width = b.call("sub", high, low)
    scale = b.call("where", b.call("equal", width, 0), 1, b.call("strict_div", width, 255))
    zero_point = Parameters(scale, b.constant(0, UINT8)).quantize(b, b.call("neg", low))
    parameters = Parameters(scale, zero_point)
    return parameters.quantize(b, x), parameters


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(b: Builder, node: OnnxNode) -> list[Operand]:
    y, parameters = quantize_dynamically(b, node[0])
    return [y, *parameters]
