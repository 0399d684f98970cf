"""A product with constant weights that stay packed, or that has a token's norm and gate in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from gpurt.ir.graph import Op
from gpurt.ir.types import UINT8, TensorType, ceil_div, format_shape, is_float
from gpurt.ops.checks import require

FEW_ROWS = 8  # up to here, reading the weights takes a product's time
CHUNK_BYTES = 16  # kernels read weights in these

_T = TypeVar("_T")


class Weights(NamedTuple, Generic[_T]):
    """Floats are [K, N]. Codes are [N, bytes], low bits first, and stand for (code - zero) * scale.

    Scales and zeros are [N, blocks]. Without zeros, the zero is the middle code.
    """

    values: _T
    scales: _T | None = None
    zeros: _T | None = None


class Inputs(NamedTuple, Generic[_T]):
    x: _T
    weights: Sequence[Weights[_T]]
    gain: _T | None = None

    def flat(self) -> list[_T]:
        """In the op's order, which has the factors first."""
        parts = (part for kind in zip(*self.weights, strict=True) for part in kind)
        return [x for x in (self.x, *parts, self.gain) if x is not None]


@dataclass(frozen=True)
class Linear(Op):
    """[..., K] times constant weights gives [..., N]."""

    name = "linear"
    takes_epilogue = True
    bits: int = 0  # of a code: 4 or 8, or 0 if the weights are floats
    block: int = 0  # codes along K that share a scale
    has_zeros: bool = False
    epsilon: float | None = None  # if set, x first passes an RMS norm and is multiplied by a gain
    gated: bool = False  # there are two sets of weights, and the result is silu(first) * second
    tied: bool = False  # the floats are an embedding's table, [N, K], and are read as that lies

    @property
    def k_last(self) -> bool:
        return bool(self.bits or self.tied)

    @property
    def matrix_inputs(self) -> int:  # type: ignore[override]
        return 1 if self.bits else 2 + self.gated

    def split(self, inputs: Sequence[_T]) -> Inputs[_T]:
        sets = 1 + self.gated
        end = 1 + sets * (1 + bool(self.bits) + self.has_zeros)
        require(len(inputs) == end + (self.epsilon is not None), "wrong number of inputs")
        weights = [Weights(*inputs[1 + i : end : sets]) for i in range(sets)]
        return Inputs(inputs[0], weights, *inputs[end:])

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        x, (w, *others), gain = self.split(inputs)
        require(x.shape and is_float(x.dtype), f"expected rows of floats, got {x.dtype}")
        require(len(w.values.shape) == 2, "the weights must be a matrix")
        require(all(other == w for other in others), "the gate's weights differ in type")
        require(gain is None or gain.shape == x.shape[-1:], "the gain does not fit")
        depth, columns = x.shape[-1], w.values.shape[0 if self.k_last else 1]
        if w.scales is None:
            shape = (columns, depth) if self.tied else (depth, columns)
            fits = w.values[:2] == (x.dtype, shape) and depth % 8 == 0
        else:
            blocks = ceil_div(depth, self.block)
            fits = (
                packs(self.bits, self.block, depth)
                and w.values[:2] == (UINT8, (columns, blocks * self.block * self.bits // 8))
                and all(y is None or y.shape == (columns, blocks) for y in w[1:])
            )
        shapes = format_shape(x.shape), format_shape(w.values.shape)
        require(fits, "cannot multiply {} by weights of {}".format(*shapes))
        return [TensorType(x.dtype, (*x.shape[:-1], columns))]

    def reduction_length(self, *inputs: TensorType) -> int:
        return inputs[0].shape[-1]

    def flops(self, *inputs: TensorType) -> int:
        return super().flops(*inputs) * (1 + self.gated)


def packs(bits: int, block: int, depth: int) -> bool:
    """Whether kernels can read such codes: a row is whole chunks, and none straddles a block."""
    if bits not in (4, 8) or block <= 0 or depth <= 0 or depth % 8:
        return False
    chunk = 8 * CHUNK_BYTES // bits
    return (block % chunk == 0 or block == 16) and ceil_div(depth, block) * block % chunk == 0
