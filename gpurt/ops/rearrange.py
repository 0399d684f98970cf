"""Splitting and tiling, spelled in views."""

import itertools
from collections.abc import Sequence

from gpurt.ir.graph import Operand
from gpurt.ir.ranges import Range
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require


def split(b: Builder, x: Operand, axis: int, sizes: Sequence[int]) -> list[Operand]:
    length = x.shape[axis]
    require(
        sum(sizes) == length and all(n >= 0 for n in sizes), f"cannot split {length} into {sizes}"
    )
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [b.slice(x, {axis: Range(start, end)}) for start, end in bounds]


def tile(b: Builder, x: Operand, repeats: Sequence[int]) -> Operand:
    require(len(repeats) == x.rank and all(n >= 0 for n in repeats), f"bad repeats {repeats}")
    pairs = list(zip(repeats, x.shape, strict=True))
    spread = b.reshape(x, [n for size in x.shape for n in (1, size)])
    repeated = b.broadcast(spread, [n for pair in pairs for n in pair])
    return b.reshape(repeated, [count * size for count, size in pairs])
