"""Cuts a large op down to a sample of its outputs, and to the parts of its inputs that they need.

The kernel still runs whole. Only numpy's work shrinks.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpurt.ir.graph import Op
from gpurt.ir.types import Shape, TensorType
from gpurt.ops.attention import Attention
from gpurt.ops.conv import Conv
from gpurt.ops.elementwise import Elementwise, Fused
from gpurt.ops.linear import Linear
from gpurt.ops.matmul import MatMul
from gpurt.ops.movement import Permute
from gpurt.ops.norm import Norm
from gpurt.ops.ordering import ArgReduce, Sort
from gpurt.ops.pool import Pool
from gpurt.ops.reduce import Reduce, Softmax
from gpurt.ops.scan import Scan

_MOST_ELEMENTS = 1 << 15
_FLOPS_PER_ELEMENT = 1000  # that BLAS does while the rest of the check handles one element


class _Cut(NamedTuple):
    """An axis along which the outputs are independent, and the same axis in each input."""

    axis: int
    in_inputs: tuple[int | None, ...]
    least: int = 2  # to keep


class Excerpt:
    def __init__(self, op: Op, types: Sequence[TensorType]) -> None:
        """Both are without Dims."""
        self.types = list(types)
        self._of_inputs: list[dict[int, np.ndarray]] = [{} for _ in types]
        self._of_outputs: dict[int, np.ndarray] = {}
        for axis, in_inputs, least in _cuts(op, types):
            shape = op.infer(*self.types)[0].shape
            work = math.prod(shape) + op.flops(*self.types) // _FLOPS_PER_ELEMENT
            # What numpy must convert counts too, where this cut shortens it.
            cut = [
                math.prod(x.shape)
                for x, own in zip(self.types, in_inputs, strict=True)
                if own is not None
            ]
            work = max(work, max(cut, default=0) // (8 if op.head.matrix_inputs else 1))
            count = max(shape[axis] * _MOST_ELEMENTS // max(work, 1), least)
            if count >= shape[axis]:
                continue
            # The first and the last, since the last tile is the ragged one.
            kept = np.r_[: count // 2, shape[axis] - (count + 1) // 2 : shape[axis]]
            self._of_outputs[axis] = kept
            for position, own in enumerate(in_inputs):
                sizes = self.types[position].shape
                if own is not None and sizes[own] > 1:
                    self._of_inputs[position][own] = kept
                    shorter = (*sizes[:own], count, *sizes[own + 1 :])
                    self.types[position] = self.types[position]._replace(shape=shorter)

    @property
    def is_whole(self) -> bool:
        return not self._of_outputs

    def of_input(self, position: int, x: np.ndarray) -> np.ndarray:
        return _taken(x, self._of_inputs[position])

    def of_output(self, y: np.ndarray) -> np.ndarray:
        return _taken(y, self._of_outputs)

    def put_back(self, position: int, whole: np.ndarray, part: np.ndarray) -> np.ndarray:
        """A copy of the whole input, with that part in its place."""
        if not (kept := self._of_inputs[position]):
            return part
        whole = whole.copy("K")
        whole[np.ix_(*(kept.get(axis, range(n)) for axis, n in enumerate(whole.shape)))] = part
        return whole


def _taken(x: np.ndarray, kept: dict[int, np.ndarray]) -> np.ndarray:
    for axis, indices in kept.items():
        x = np.moveaxis(np.moveaxis(x, axis, 0)[indices], 0, axis)
    return x


def _aligned(axis: int, rank: int, shapes: Sequence[Shape]) -> tuple[int | None, ...]:
    """In inputs that broadcast to that rank."""
    return tuple(own if (own := axis - rank + len(x)) >= 0 else None for x in shapes)


def _cuts(op: Op, types: Sequence[TensorType]) -> list[_Cut]:
    shapes, rank = [x.shape for x in types], len(op.infer(*types)[0].shape)
    match op:
        case Fused():
            return [
                cut._replace(in_inputs=cut.in_inputs + _aligned(cut.axis, rank, shapes[op.arity :]))
                for cut in _cuts(op.first, types[: op.arity])
            ]
        case Elementwise() | Permute():
            return [_Cut(axis, _aligned(axis, rank, shapes)) for axis in range(rank)]
        case Reduce() | Norm():
            return [_Cut(axis, (axis,)) for axis in range(rank) if axis not in op.axes]
        case Softmax() | Scan() | ArgReduce() | Sort():
            return [_Cut(axis, (axis,)) for axis in range(rank) if axis != op.axis]
        case Pool():
            return [_Cut(0, (0,)), _Cut(rank - 1, (rank - 1,), 8)]
        case Conv():
            pixels = range(1, rank - 1) if op.window.is_pointwise else ()
            channels = [_Cut(rank - 1, (None, 0), 8)] if op.groups == 1 else []
            return [*(_Cut(axis, (axis, None)) for axis in (0, *pixels)), *channels]
        case MatMul():
            batches = [_Cut(axis, _aligned(axis, rank, shapes)) for axis in range(rank - 2)]
            rows = _Cut(rank - 2, (len(shapes[0]) - 2, None), 16)
            return [*batches, rows, _Cut(rank - 1, (None, len(shapes[1]) - 1), 16)]
        case Linear():
            weights = [int(not op.k_last) if len(x) == 2 else None for x in shapes[1:]]
            others = [None] * len(weights)
            leading = [_Cut(axis, (axis, *others), 16) for axis in range(rank - 1)]
            return [*leading, _Cut(rank - 1, (None, *weights), 16)]
        case Attention():
            cuts = [_Cut(0, _aligned(0, 4, shapes))]
            if shapes[0][1] == shapes[1][1]:
                cuts.append(_Cut(2, _aligned(1, 4, shapes)))
            if op.causal_offset is None:
                cuts.append(_Cut(1, (2, None, None, *_aligned(2, 4, shapes[3:])), 16))
            return cuts
    return []
