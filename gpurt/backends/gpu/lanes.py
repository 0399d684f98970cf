"""Spreads dependent commands over in-order lanes: streams or queues."""

from collections.abc import Sequence


def assign_lanes(after: Sequence[Sequence[int]], limit: int) -> list[int]:
    """A lane for each command, such that sharing one orders only what was ordered anyway.

    Past `limit` lanes, a command queues behind the one that has been last the longest.
    """
    lanes: list[int] = []
    tails: list[int] = []  # the last command of each lane
    for position, before in enumerate(_ancestors(after)):
        free = [lane for lane, tail in enumerate(tails) if before >> tail & 1]
        if free:
            lane = max(free, key=tails.__getitem__)
        elif len(tails) < limit:
            lane = len(tails)
            tails.append(position)
        else:
            lane = min(range(limit), key=tails.__getitem__)
        tails[lane] = position
        lanes.append(lane)
    return lanes


def runs_alone(after: Sequence[Sequence[int]]) -> list[bool]:
    """For each command, whether every other one is ordered before it or after it."""
    alone, before_all_later = [], -1
    for position, before in reversed(list(enumerate(_ancestors(after)))):
        alone.append(before == (1 << position) - 1 and bool(before_all_later >> position & 1))
        before_all_later &= before
    return alone[::-1]


def _ancestors(after: Sequence[Sequence[int]]) -> list[int]:
    """As bit sets."""
    ancestors: list[int] = []
    for earlier in after:
        before = 0
        for i in earlier:
            before |= ancestors[i] | 1 << i
        ancestors.append(before)
    return ancestors
