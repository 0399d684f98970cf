"""Narrow conv groups, joined into bands that fill a wgmma tile."""

from dataclasses import replace

import numpy as np

from gpurt.backends.gpu.gemm.chunks import in_chunks
from gpurt.backends.gpu.gemm.operands import Operands, as_volumes, windowed
from gpurt.backends.gpu.geometry import as_volume, volume_window
from gpurt.backends.gpu.lowering import LoweringContext, packed
from gpurt.backends.gpu.nvidia.tensor_cores import band_of, element_of
from gpurt.ops.conv import Conv
from gpurt.ops.matmul import MatMul


def banded_operands_of(op: Conv | MatMul, context: LoweringContext) -> Operands | None:
    """A grouped convolution as one GEMM: x has all channels, and w those of each column's band."""
    element = element_of(op, context.node, context.target)
    band = isinstance(op, Conv) and element and band_of(op, context.node, element, context.target)
    if not (isinstance(op, Conv) and element and band):
        return None
    x, w = as_volume(context.inputs[0]), context.inputs[1]
    if w.dtype != element.weights or not in_chunks(x.descriptor, element):
        return None
    filters = packed(w, as_volumes)
    w = packed(filters, _block_diagonal, op.groups, band.depth)
    whole = windowed(x, w, context.result, volume_window(op.window))
    gemm = replace(whole.gemm, channels=band.depth, band_n=band.cols)
    return whole._replace(gemm=gemm, filters=filters)


def _block_diagonal(filters: np.ndarray, groups: int, band_depth: int) -> np.ndarray:
    depth = filters.shape[-1]
    widened = np.zeros((*filters.shape[:-1], band_depth), filters.dtype)
    for group, (part, own) in enumerate(
        zip(*(np.split(a, groups) for a in (widened, filters)), strict=True)
    ):
        start = group * depth % band_depth
        part[..., start : start + depth] = own
    return widened
