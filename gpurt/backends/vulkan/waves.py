"""Groups commands into waves. Barriers stand between waves, and nowhere else."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple


class Access(NamedTuple):
    memory: Hashable
    start: int
    end: int
    writes: bool


def waves(commands: Iterable[Sequence[Access]]) -> list[list[int]]:
    """Each command goes in the first wave after all earlier ones that it conflicts with."""
    grouped: list[list[int]] = []
    # For each memory, the last wave of every distinct access.
    readers: dict[Hashable, dict[Access, int]] = defaultdict(dict)
    writers: dict[Hashable, dict[Access, int]] = defaultdict(dict)
    for position, accesses in enumerate(commands):
        conflicts = (
            wave
            for access in accesses
            for earlier in ((writers, readers) if access.writes else (writers,))
            for other, wave in earlier[access.memory].items()
            if other.start < access.end and access.start < other.end
        )
        own = max(conflicts, default=-1) + 1
        if own == len(grouped):
            grouped.append([])
        grouped[own].append(position)
        for access in accesses:
            seen = (writers if access.writes else readers)[access.memory]
            seen[access] = max(own, seen.get(access, 0))
    return grouped
