"""Sets two profiles side by side."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

from gpurt.profiling.results import Profile, StepTime
from gpurt.text import aligned, listed, shortened


class Pair(NamedTuple):
    """The same part of the model in both profiles."""

    name: str
    nodes: list[str]
    first_us: float
    second_us: float


def pairs(first: Profile, second: Profile, by_op: bool) -> list[Pair]:
    """The two may be fused differently, so steps that share a source node go in one row."""
    leaders: dict[Hashable, Hashable] = {}

    def group_of(key: Hashable) -> Hashable:
        while leaders.setdefault(key, key) != key:
            key = leaders[key]
        return key

    def keys(step: StepTime) -> list[str]:
        return [step.op] if by_op else step.nodes or [step.name]

    for step in (*first.steps, *second.steps):
        for key in keys(step)[1:]:
            leaders[group_of(key)] = group_of(keys(step)[0])
    groups: dict[Hashable, tuple[list[StepTime], ...]] = defaultdict(lambda: ([], []))
    for side, profile in enumerate((first, second)):
        for step in profile.steps:
            groups[group_of(keys(step)[0])][side].append(step)
    return [
        Pair(
            keys((a + b)[0])[0],
            list(dict.fromkeys(node for step in a + b for node in step.nodes)),
            sum(step.us for step in a),
            sum(step.us for step in b),
        )
        for a, b in groups.values()
    ]


def as_dict(first: Profile, second: Profile, by_op: bool) -> dict[str, Any]:
    rows = [pair._asdict() for pair in pairs(first, second, by_op)]
    return {"compared_with": second.to_dict(), "comparison": rows}


def as_text(first: Profile, second: Profile, by_op: bool) -> str:
    totals = [
        Pair("sum of the rows", [], first.total_us, second.total_us),
        Pair("as executed", [], first.device_us, second.device_us),
        Pair("end to end", [], first.end_to_end_us, second.end_to_end_us),
    ]
    rows = [
        [
            shortened(name),
            f"{a:,.1f}",
            f"{b:,.1f}",
            f"{b / a:.2f}" if a and b else "-",
            listed(nodes, most=3),
        ]
        for name, nodes, a, b in (*pairs(first, second, by_op), *totals)
    ]
    table = aligned(("", "A, us", "B, us", "B / A", "nodes"), rows, numeric=(1, 2, 3))
    return f"A: {first.title}\nB: {second.title}\n\n{table}"
