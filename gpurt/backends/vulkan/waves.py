"""Groups commands into waves. Barriers stand between waves, and nowhere else."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from gpurt.ir.intervals import IntervalMap


class Access(NamedTuple):
    memory: Hashable
    start: int
    end: int
    writes: bool


def waves(commands: Iterable[Sequence[Access]]) -> list[list[int]]:
    """Each command goes in the first wave after all earlier ones that it conflicts with."""
    grouped: list[list[int]] = []
    # For each byte, the last wave that writes it, and the last that uses it at all.
    written, used = (
        defaultdict[Hashable, IntervalMap[int]](lambda: IntervalMap(-1)) for _ in range(2)
    )
    for position, accesses in enumerate(commands):
        conflicts = (
            wave
            for memory, start, end, writes in accesses
            for wave in (used if writes else written)[memory].within(start, end)
        )
        own = max(conflicts, default=-1) + 1
        if own == len(grouped):
            grouped.append([])
        grouped[own].append(position)
        for memory, start, end, writes in accesses:
            if writes:
                written[memory].assign(start, end, own)
                used[memory].assign(start, end, own)
            else:
                used[memory].raise_to(start, end, own)
    return grouped
