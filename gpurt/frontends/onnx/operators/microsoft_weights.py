"""Weights of a few bits, with a scale for each block. Those that kernels can read stay packed."""

import numpy as np

from gpurt.errors import UnsupportedError
from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.frontends.onnx.operators.norm import MICROSOFT
from gpurt.ir.graph import Operand
from gpurt.ir.types import FLOAT32, UINT8, ceil_div
from gpurt.ops.block_scaled import dequantized
from gpurt.ops.blocks import blocked_product, blocked_rows, dequantize_blocks, unpack
from gpurt.ops.builder import Builder
from gpurt.ops.checks import normalize_axis, require
from gpurt.ops.indexing import gather
from gpurt.ops.linear import Weights

_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
# Quantiles of the normal distribution, from the QLoRA paper (arXiv 2305.14314, appendix E).
_NF4 = """-1 -0.6961928 -0.52507305 -0.39491749 -0.28444138 -0.18477343 -0.09105004 0
    0.0795803 0.1609302 0.2461123 0.33791524 0.44070983 0.562617 0.72295684 1"""
_BNB4_VALUES = {0: np.concatenate([_FP4, -_FP4]), 1: np.array(_NF4.split(), FLOAT32)}


def _sizes(node: OnnxNode) -> tuple[int, int, int]:
    sizes = node.attribute("N"), node.attribute("K"), node.attribute("block_size")
    require(min(sizes) > 0, f"N, K and block_size must be positive, got {sizes}")
    return sizes


@operator("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(b: Builder, node: OnnxNode) -> Operand:
    node.ignore("accuracy_level")  # the least that is asked for
    if node.attribute("weight_prepacked", 0) or node.optional(4):
        raise UnsupportedError("prepacked weights and g_idx are not supported")
    (columns, depth, block), bits, x = _sizes(node), node.attribute("bits", 4), node[0]
    require(x.shape[-1:] == (depth,), f"K is {depth}, which does not fit {x!r}")
    if node[1].size:
        y = blocked_product(b, x, _n_bit_weights(b, node, bits), bits, block)
    else:  # a projection that is left out
        y = b.full((*x.shape[:-1], columns), 0, x.dtype)
    return y if node.optional(5) is None else b.call("add", y, node[5])


def _n_bit_weights(b: Builder, node: OnnxNode, bits: int) -> Weights[Operand]:
    columns, depth, block = _sizes(node)
    blocks = ceil_div(depth, block)
    codes = b.reshape(node[1], (columns, blocks * block * bits // 8))
    if zeros := node.optional(3):
        zeros = b.reshape(zeros, (columns, -1))
        zeros = unpack(b, zeros, bits, blocks) if zeros.dtype == UINT8 else zeros
    return Weights(codes, b.reshape(node[2], (columns, blocks)), zeros)


@operator("MatMulBnb4", domain=MICROSOFT)
def matmul_bnb4(b: Builder, node: OnnxNode) -> Operand:
    node.ignore("training_mode")
    (rows, depth, block), kind = _sizes(node), node.attribute("quant_type")
    require(kind in _BNB4_VALUES, f"quant_type must be 0 or 1, got {kind}")
    codes = unpack(b, b.reshape(node[1], (-1,)), 4, rows * depth, low_first=False)
    values = gather(b, b.constant(_BNB4_VALUES[kind], FLOAT32), codes, 0)
    scales, zero = b.reshape(node[2], (-1,)), b.constant(0, FLOAT32)
    flat = dequantize_blocks(b, values, scales, zero, 0, block, node[0].dtype)
    axes = (1, 0) if node.attribute("transB", 1) else (0, 1)
    return b.matmul(node[0], b.transpose(b.reshape(flat, (rows, depth)), axes))


@operator("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(b: Builder, node: OnnxNode) -> Operand:
    codes, scales, zeros = node[0], node[2], node.optional(3)
    bits, block = node.attribute("bits", 4), node.attribute("block_size", 128)
    axis = normalize_axis(node.attribute("quantize_axis", 1), codes.rank)
    at, indices = normalize_axis(node.attribute("gather_axis", 0), codes.rank), node[1]
    is_packed = codes.dtype == UINT8  # and not a type of 4 bits, which arrives as int8
    zeros = unpack(b, zeros, bits, scales.shape[-1]) if zeros and is_packed else zeros
    by_rows = is_packed and at < axis == codes.rank - 1
    if not by_rows:
        codes = unpack(b, codes, bits) if is_packed else codes
        zeros = zeros or b.constant(1 << bits - 1 if is_packed else 0, codes.dtype)
        codes = dequantized(b, codes, scales, zeros, axis, block, scales.dtype)
    inside = b.clip(indices, -codes.shape[at], codes.shape[at] - 1)
    found = b.call("equal", inside, indices)  # any other index gives zeros
    found = b.reshape(found, (*indices.shape, *(1,) * (codes.rank - 1 - at)))
    if by_rows:
        y = blocked_rows(b, Weights(codes, scales, zeros), inside, at, bits, block, scales.dtype)
    else:
        y = gather(b, codes, inside, at)
    return b.call("where", found, y, 0)
