"""Spreads dependent commands over in-order lanes: streams or queues."""

from collections.abc import Sequence


def assign_lanes(after: Sequence[Sequence[int]], limit: int) -> list[int]:
    """A lane for each command, such that sharing one orders only what was ordered anyway.

    Past `limit` lanes, a command queues behind the one that has been last the longest.
    """
    lanes: list[int] = []
    tails: list[int] = []  # the last command of each lane
    ancestors: list[int] = []  # as bit sets
    for position, earlier in enumerate(after):
        before = 0
        for i in earlier:
            before |= ancestors[i] | 1 << i
        ancestors.append(before)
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
