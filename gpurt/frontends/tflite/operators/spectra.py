"""Fourier transforms. A graph has no complex type, so the two halves travel in one uint64."""

import numpy as np

from gpurt.frontends.tflite.operator import TfliteNode, operator
from gpurt.ir.dims import bound, minimum
from gpurt.ir.graph import Operand
from gpurt.ir.ranges import Range
from gpurt.ir.types import FLOAT32, UINT32, UINT64
from gpurt.ops.bits import BitCast
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require

# All that may touch a complex tensor: these operators, and those that only move elements.
TAKE_COMPLEX = (
    *("RFFT2D", "REAL", "IMAG", "COMPLEX_ABS", "SHAPE", "RESHAPE", "SQUEEZE", "EXPAND_DIMS"),
    *("TRANSPOSE", "SLICE", "STRIDED_SLICE", "GATHER", "CONCATENATION"),
)
_LONGEST_TRANSFORM = 4096  # it is a matrix product, of so many terms


def _waves(b: Builder, inputs: int, outputs: int, length: int) -> list[Operand]:
    """The real and the imaginary part of the DFT's matrix, as [inputs, outputs]."""
    angles = -2 * np.pi / length * (np.outer(range(bound(inputs)), range(outputs)) % length)
    waves = (b.constant(part(angles), FLOAT32) for part in (np.cos, np.sin))
    return [b.slice(wave, {0: Range(0, inputs)}) for wave in waves]


@operator("RFFT2D")
def rfft2d(b: Builder, node: TfliteNode) -> Operand:
    x, (height, width) = node[0], map(int, node.integers(b, 1, 2))
    fits = x.rank >= 2 and 0 < min(height, width) <= max(height, width) <= _LONGEST_TRANSFORM
    require(fits, f"cannot transform {height}x{width} points of {x!r}")
    rows, columns = minimum(x.shape[-2], height), minimum(x.shape[-1], width)
    x = b.slice(x, {x.rank - 2: Range(0, rows), x.rank - 1: Range(0, columns)})
    real, imaginary = (b.matmul(x, wave) for wave in _waves(b, columns, width // 2 + 1, width))
    if height > 1:
        cos, sin = (b.transpose(wave, (1, 0)) for wave in _waves(b, rows, height, height))
        real, imaginary = (
            b.call("sub", b.matmul(cos, real), b.matmul(sin, imaginary)),
            b.call("add", b.matmul(sin, real), b.matmul(cos, imaginary)),
        )
    low, high = (b.cast(b.apply(BitCast(UINT32), part), UINT64) for part in (real, imaginary))
    return b.call("bit_or", low, b.call("shift_left", high, 32))


@operator("REAL", "IMAG", "COMPLEX_ABS")
def complex_part(b: Builder, node: TfliteNode) -> Operand:
    require(node[0].dtype == UINT64, f"expected complex numbers, got {node[0]!r}")
    real, imaginary = (
        b.apply(BitCast(FLOAT32), b.cast(half, UINT32))
        for half in (node[0], b.call("shift_right", node[0], 32))
    )
    if node.type != "COMPLEX_ABS":
        return real if node.type == "REAL" else imaginary
    return b.call("sqrt", b.call("add", *(b.call("mul", part, part) for part in (real, imaginary))))
