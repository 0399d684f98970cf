"""Fourier transforms and mel filters."""

import numpy as np
import onnx

from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.frontends.onnx.tensors import dtype_of
from gpurt.ir.dims import Dim
from gpurt.ir.graph import Operand
from gpurt.ir.types import FLOAT32, DType
from gpurt.ops.builder import Builder
from gpurt.ops.checks import normalize_axis, require
from gpurt.ops.indexing import gather
from gpurt.ops.numerics import Fourier
from gpurt.ops.ranges import positions

_LONGEST_FRAME_BY_MATRIX = 4096  # whose matrix for one side takes 64 MiB


def _number(b: Builder, x: Operand | None, default: int) -> int:
    return default if x is None else int(b.value_of(x).item())


@operator("DFT")
def dft(b: Builder, node: OnnxNode) -> Operand:
    x = node[0]
    axis = node.attribute("axis", 1) if node.opset < 20 else _number(b, node.optional(2), -2)
    axis = normalize_axis(axis, x.rank)
    inverse, one_sided = bool(node.attribute("inverse", 0)), bool(node.attribute("onesided", 0))
    whole = 2 * (x.shape[axis] - 1) if inverse and one_sided else x.shape[axis]
    length = _number(b, node.optional(1), whole)
    if length == 0 == x.size and not one_sided:
        return b.full((*x.shape[:axis], 0, *x.shape[axis + 1 : -1], 2), 0, x.dtype)
    return b.apply(Fourier(axis, length, inverse, one_sided), x)


@operator("STFT")
def stft(b: Builder, node: OnnxNode) -> Operand:
    x, step, window = node[0], _number(b, node[1], 0), node.optional(2)
    x = b.reshape(x, (*x.shape, 1)) if x.rank == 2 else x  # as PyTorch exports it
    require(x.rank == 3, f"expected a batch of signals, got {x!r}")
    length = _number(b, node.optional(3), x.shape[1] if window is None else window.size)
    require(step > 0 and 0 < length <= x.shape[1], f"frames of {length} do not fit {x!r}")
    starts = b.call(
        "mul", positions(b, (x.shape[1] - length) // step + 1, -2), min(step, 2**31 - 1)
    )
    frames = gather(b, x, b.call("add", starts, positions(b, length)), 1)
    if window is not None:
        frames = b.call("mul", frames, b.reshape(window, (length, 1)))
    op = Fourier(2, length, one_sided=bool(node.attribute("onesided", 1)))
    if x.shape[-1] != 1 or isinstance(length, Dim) or length > _LONGEST_FRAME_BY_MATRIX:
        return b.apply(op, frames)
    (spectra,), wide = op.infer(frames.type), np.promote_types(x.dtype, FLOAT32)
    rows = b.cast(b.reshape(frames, frames.shape[:-1]), wide)
    y = b.matmul(rows, _fourier_matrix(b, length, spectra.shape[2], wide))
    return b.cast(b.reshape(y, spectra.shape), x.dtype)


def _fourier_matrix(b: Builder, length: int, bins: int, dtype: DType) -> Operand:
    """A row for each sample, with each bin's real and imaginary factor.

    It is folded from small constants, so that all plans share it.
    """
    angles = np.arange(length) * (-2 * np.pi / length)
    # Rounded, so that the bins which must be real are exactly so, and get no phase from noise.
    turns = b.constant(np.stack([np.cos(angles), np.sin(angles)], -1).round(14), dtype)
    steps = b.call("mod", b.call("mul", positions(b, length, -2), positions(b, bins)), length)
    return b.reshape(gather(b, turns, steps, 0), (length, 2 * bins))


@operator("MelWeightMatrix")
def mel_weights(b: Builder, node: OnnxNode) -> Operand:
    bands, length, rate, *limits = (b.value_of(node[position]).item() for position in range(5))
    low, high = np.log1p(np.divide(limits, 700))  # mels, but for a constant factor
    hertz = 700 * np.expm1(np.linspace(low, high, bands + 2, endpoint=False))
    edges = (length + 1) * hertz // rate
    left, peak, right = edges[:-2], edges[1:-1], edges[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    slopes = (bins - peak) / np.maximum(np.where(bins < peak, peak - left, right - peak), 1)
    dtype = dtype_of(node.attribute("output_datatype", onnx.TensorProto.FLOAT))
    return b.constant(np.maximum(1 - np.abs(slopes), 0), dtype)
