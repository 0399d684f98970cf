"""Values of a few bits, and scales that each hold for a block of them.

These are mostly weights, and each op's folded result stays in memory. So each function here makes
its large result with a single op.
"""

import numpy as np

from gpurt.errors import UnsupportedError
from gpurt.ir.dims import minimum
from gpurt.ir.graph import Operand
from gpurt.ir.ranges import Range
from gpurt.ir.types import FLOAT32, UINT8, DType, ceil_div
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.elementwise import Call, Elementwise, Expression, Input, Literal
from gpurt.ops.indexing import gather
from gpurt.ops.linear import Inputs, Linear, Weights, packs


def unpack(
    b: Builder, packed: Operand, bits: int, length: int | None = None, low_first: bool = True
) -> Operand:
    """A byte for each group of `bits` on the last axis, or for the first `length` of them."""
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"values of {bits} bits are not supported, only of 2, 4 and 8")
    require(packed.dtype == UINT8 and packed.rank, f"expected packed bytes, got {packed!r}")
    held = packed.shape[-1] * 8 // bits
    length = held if length is None else length
    require(length <= held, f"{packed!r} does not hold {length} values of {bits} bits")
    if bits < 8:
        shifts = b.constant(np.arange(0, 8, bits)[:: 1 if low_first else -1], UINT8)
        expression = (
            Input(UINT8, 0),
            Input(UINT8, 1),
            Call(UINT8, "shift_right", (0, 1)),
            Literal.of((1 << bits) - 1, UINT8),
            Call(UINT8, "bit_and", (2, 3)),
        )
        groups = b.apply(Elementwise(expression), b.reshape(packed, (*packed.shape, 1)), shifts)
        packed = b.reshape(groups, (*packed.shape[:-1], held))
    return b.slice(packed, {packed.rank - 1: Range(0, length)})


def dequantize_blocks(
    b: Builder, x: Operand, scales: Operand, zeros: Operand, axis: int, block: int, dtype: DType
) -> Operand:
    """(x - zero) * scale in fp32, as `dtype`. Both are scalars, or go by blocks along `axis`."""
    require(block > 0, f"a block cannot have {block} elements")
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    count, block = ceil_div(length, block), minimum(block, length)

    def per_block(values: Operand) -> Operand:
        if not values.rank:
            return values
        fits = values.shape == (*before, count, *after)
        require(fits, f"{values!r} does not fit axis {axis} of {x!r}")
        return b.reshape(values, (*before, count, 1, *after))

    whole = b.pad(x, [(0, count * block - length if i == axis else 0) for i in range(x.rank)])
    inputs = b.reshape(whole, (*before, count, block, *after)), per_block(zeros), per_block(scales)
    expression: Expression = (
        *(Input(operand.dtype, position) for position, operand in enumerate(inputs)),
        *(Call(FLOAT32, "cast", (position,)) for position in range(3)),
        Call(FLOAT32, "sub", (3, 4)),
        Call(FLOAT32, "strict_mul", (6, 5)),
        Call(dtype, "cast", (7,)),
    )
    y = b.reshape(b.apply(Elementwise(expression), *inputs), whole.shape)
    return b.slice(y, {axis: Range(0, length)})


def widened(
    b: Builder, w: Weights[Operand], bits: int, block: int, dtype: DType, length: int | None = None
) -> Operand:
    """The values of packed codes, whose blocks lie along the last axis."""
    assert w.scales is not None
    codes, zeros = unpack(b, w.values, bits, length), w.zeros or b.constant(1 << bits - 1, UINT8)
    return dequantize_blocks(b, codes, w.scales, zeros, codes.rank - 1, block, dtype)


def blocked_product(b: Builder, x: Operand, w: Weights[Operand], bits: int, block: int) -> Operand:
    """x times codes of [N, K]. They stay packed if they are constants that kernels can read."""
    depth, inputs = x.shape[-1], Inputs(x, [w]).flat()
    if all(y.is_constant for y in inputs[1:]) and packs(bits, block, int(depth)):
        return b.apply(Linear(bits, block, w.zeros is not None), *inputs)
    return b.matmul(x, b.transpose(widened(b, w, bits, block, x.dtype, depth), (1, 0)))


def blocked_rows(
    b: Builder,
    w: Weights[Operand],
    indices: Operand,
    axis: int,
    bits: int,
    block: int,
    dtype: DType,
) -> Operand:
    """Gathers along an axis that is not the blocks', and widens only what it has gathered."""
    assert w.scales is not None
    fits = all(y is None or y.shape[:-1] == w.values.shape[:-1] for y in w)
    require(fits, f"{w.scales!r} or its zero points do not fit {w.values!r}")
    rows = Weights(*(gather(b, y, indices, axis) for y in w if y is not None))
    return widened(b, rows, bits, block, dtype)
