"""Constant integers with a scale for each block, where a format presents them as floats.

A product or a lookup reads them packed. They are widened only if anything else needs their value.
"""

import functools
import weakref
from collections.abc import Sequence

import numpy as np

from gpurt.ir.graph import Op, Operand, constant_operand
from gpurt.ir.types import FLOAT32, UINT8, DType, ceil_div, is_float
from gpurt.ops.blocks import blocked_product, blocked_rows, dequantize_blocks
from gpurt.ops.builder import Builder, Compressed
from gpurt.ops.linear import Weights, packs
from gpurt.ops.matmul import MatMul
from gpurt.ops.views import Transpose

_made = weakref.WeakKeyDictionary[Operand, dict[tuple[object, ...], "BlockScaled"]]()


class BlockScaled(Compressed):
    """(code - zero) * scale. There is one of each for every block, of which the last may be cut."""

    def __init__(
        self,
        name: str,
        dtype: DType,
        codes: np.ndarray,
        scales: np.ndarray,
        zeros: np.ndarray,
        block: Sequence[int],
    ) -> None:
        super().__init__(name, dtype, codes)
        counts = tuple(map(ceil_div, codes.shape, block))
        self._scales, self._zeros = (np.broadcast_to(x, counts) for x in (scales, zeros))
        self._block = tuple(block)

    @functools.cached_property
    def value(self) -> np.ndarray:  # type: ignore[override]
        def spread(x: np.ndarray) -> np.ndarray:
            for axis, (size, block) in enumerate(zip(self.shape, self._block, strict=True)):
                x = x.take(np.arange(size) // block, axis) if block > 1 else x
            return x

        steps = self.stored.astype(FLOAT32)
        with np.errstate(all="ignore"):
            steps -= spread(self._zeros.astype(FLOAT32))
            steps *= spread(self._scales.astype(FLOAT32))
            value = steps.astype(self.dtype, copy=False)
        value.flags.writeable = False
        return value

    def applied(self, b: Builder, op: Op, inputs: Sequence[Operand]) -> Operand | None:
        if op == Transpose((1, 0)):
            return self._transposed
        x = inputs[0]
        if op != MatMul() or x.is_constant or self.rank != 2:
            return None
        packed = self._transposed._packed
        return packed and blocked_product(b, x, *packed)

    def rows(self, b: Builder, indices: Operand) -> Operand | None:
        if self._packed is None:
            return None
        w, bits, block = self._packed
        y = blocked_rows(b, w, indices, 0, bits, block, self.dtype)
        return b.slice(y, {y.rank - 1: range(self.shape[1])})

    @functools.cached_property
    def _transposed(self) -> "BlockScaled":
        codes, scales, zeros = (x.T for x in (self.stored, self._scales, self._zeros))
        other = BlockScaled(self.name, self.dtype, codes, scales, zeros, self._block[::-1])
        other.__dict__["_transposed"] = self  # a tied table and its head then share one packing
        return other

    @functools.cached_property
    def _packed(self) -> tuple[Weights[Operand], int, int] | None:
        """The rows as `Linear` takes them, with their bits and their block, if it does."""
        codes, scales, zeros = self.stored, self._scales, self._zeros
        is_usual = {codes.dtype.kind, zeros.dtype.kind} <= {"i", "u"} and is_float(scales.dtype)
        if self.rank != 2 or self._block[0] != 1 or not (self.size and is_usual):
            return None
        low, high = (int(f((f(codes), f(zeros)))) for f in (np.min, np.max))
        block = self._block[1]
        widths = (n for n in (4, 8) if high - low < 1 << n and packs(n, block, self.shape[1]))
        if not (bits := next(widths, 0)):
            return None
        middle = 1 << bits - 1
        centred = int(zeros.flat[0]) - middle  # the code that becomes 0, if no zeros are stored
        is_centred = (zeros == zeros.flat[0]).all() and high - 2 * middle < centred <= low
        shift = np.uint8(-(centred if is_centred else low) % 256)
        values = np.zeros((len(codes), zeros.shape[1] * block), UINT8)
        np.add(codes.astype(UINT8), shift, out=values[:, : codes.shape[1]])
        values = values if bits == 8 else values[:, ::2] | values[:, 1::2] << 4
        arrays = (values, scales, zeros.astype(UINT8) + shift)[: 2 if is_centred else 3]
        operands = (constant_operand(self.name, np.ascontiguousarray(x)) for x in arrays)
        return Weights(*operands), bits, block


def dequantized(
    b: Builder, x: Operand, scales: Operand, zeros: Operand, axis: int, block: int, dtype: DType
) -> Operand:
    """As `dequantize_blocks`, but a constant matrix is not widened yet."""
    blocks = [block if i == axis else 1 for i in range(x.rank)]
    counts = tuple(map(ceil_div, x.shape, blocks)) if x.is_constant and block > 0 else ()
    fits = len(counts) == 2 and all(y.shape in ((), counts) for y in (scales, zeros))
    if not fits or x.value is None or scales.value is None or zeros.value is None:
        return dequantize_blocks(b, x, scales, zeros, axis, block, dtype)
    known, key = _made.setdefault(x, {}), (scales, zeros, axis, block, dtype)
    if key not in known:  # once, so that all plans share its packing
        known[key] = BlockScaled(x.name, dtype, x.value, scales.value, zeros.value, blocks)
    return known[key]
