"""The memory planners: each gives blocks their starts in one address space.

The space is cut into buffers every `limit` bytes, and no block may cross a cut.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpurt.ir.types import round_up

_TIGHT = 1.02  # times the least possible; good enough to stop searching
_MOST_ATTEMPTS = 30
_MOST_WORK = 200_000  # neighbours visited over all the attempts


class Block(NamedTuple):
    nbytes: int
    live_with: list[int]  # the blocks that are live with it even when the steps run in order
    may_meet: list[int]  # those, and the ones that the executor may make live with it


def bump(sizes: Sequence[int], limit: int) -> list[int]:
    """Each after the last, so that every tensor survives the run. For debugging."""
    starts, end = [], 0
    for nbytes in sizes:
        starts.append(in_one_buffer(end, nbytes, limit))
        end = starts[-1] + nbytes
    return starts


def reuse(blocks: Sequence[Block], limit: int, least: int, budget: float) -> list[int]:
    """Blocks that may meet share memory only where they would otherwise exceed the budget."""
    apart = _search(blocks, limit, least, math.inf)
    if _height(blocks, apart) <= budget:
        return apart
    shared = _search(blocks, limit, budget / _TIGHT, budget)
    return min(apart, shared, key=lambda starts: _height(blocks, starts))


PLANNERS = ("reuse", "bump")


def _search(blocks: Sequence[Block], limit: int, goal: float, budget: float) -> list[int]:
    """Largest first. While that leaves gaps, the block that ends highest moves to the front."""
    order = sorted(range(len(blocks)), key=lambda i: -blocks[i].nbytes)
    work = sum(1 + len(block.may_meet) for block in blocks)
    best = starts = _first_fit(blocks, order, limit, budget)
    for _ in range(min(_MOST_ATTEMPTS, _MOST_WORK // work)):
        if _height(blocks, best) <= _TIGHT * goal:
            break
        highest = max((starts[i] + blocks[i].nbytes, i) for i in order)[1]
        order.remove(highest)
        order.insert(0, highest)
        starts = _first_fit(blocks, order, limit, budget)
        best = min(best, starts, key=lambda starts: _height(blocks, starts))
    return best


def _first_fit(
    blocks: Sequence[Block], order: Iterable[int], limit: int, budget: float
) -> list[int]:
    starts: dict[int, int] = {}

    def lowest(block: Block, others: list[int]) -> int:
        start = 0
        for taken, size in sorted((starts[i], blocks[i].nbytes) for i in others if i in starts):
            if start + block.nbytes <= taken:
                break
            start = in_one_buffer(max(start, taken + size), block.nbytes, limit)
        return start

    for i in order:
        start = lowest(blocks[i], blocks[i].may_meet)
        fits = start + blocks[i].nbytes <= budget
        starts[i] = start if fits else lowest(blocks[i], blocks[i].live_with)
    return [starts[i] for i in range(len(blocks))]


def _height(blocks: Sequence[Block], starts: Sequence[int]) -> int:
    return max(start + block.nbytes for block, start in zip(blocks, starts, strict=True))


def in_one_buffer(start: int, nbytes: int, limit: int) -> int:
    return start if start % limit + nbytes <= limit else round_up(start, limit)
