"""Sets two profiles side by side."""

import math
from collections import defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from gpurt.profiling.results import Profile, StepTime
from gpurt.text import aligned, listed, shortened

# Two processes differ by more than one's own rounds do: in clocks, and in where memory lies.
_LEAST_NOISE, _LEAST_NOISE_US = 0.015, 1.0


class Pair(NamedTuple):
    """The same part of the model in both profiles."""

    name: str
    nodes: list[str]
    first_us: float
    second_us: float
    noise_us: float  # of both together

    @property
    def exceeds_noise(self) -> bool:
        return abs(self.first_us - self.second_us) > self.noise_us

    def __str__(self) -> str:
        side = "beyond" if self.exceeds_noise else "within"
        times = f"{self.first_us:,.1f} us against {self.second_us:,.1f} us"
        return f"{self.name}: {times}, {side} a noise of {self.noise_us:,.1f} us"


def noise_of(samples_us: np.ndarray) -> float:
    """The samples' interquartile range, and not the median's error: drift does not average out."""
    low, median, high = np.percentile(samples_us, (25, 50, 75))
    return float(max(high - low, _LEAST_NOISE * median, _LEAST_NOISE_US))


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
            sum(step.noise for step in a + b),
        )
        for a, b in groups.values()
    ]


def totals(first: Profile, second: Profile) -> list[Pair]:
    def pair(name: str, key: str, noise_key: str) -> Pair:
        noises = [x.noise_us[noise_key] for x in (first, second) if noise_key in x.noise_us]
        # A saved profile may not know its noise. Then the other's counts twice, or the rows' does.
        noises = noises or [math.hypot(*(step.noise for step in x.steps)) for x in (first, second)]
        return Pair(name, [], getattr(first, key), getattr(second, key), noises[0] + noises[-1])

    return [
        pair("sum of the rows", "total_us", "linear_us"),
        pair("as executed", "device_us", "device_us"),
        pair("end to end", "end_to_end_us", "end_to_end_us"),
    ]


def slower_totals(first: Profile, second: Profile, percent: float) -> list[Pair]:
    """Those in which the first is over `percent` slower, be it within the noise."""
    return [x for x in totals(first, second) if x.first_us > x.second_us * (1 + percent / 100)]


def as_dict(first: Profile, second: Profile, by_op: bool) -> dict[str, Any]:
    def rows(pairs: list[Pair]) -> list[dict[str, Any]]:
        return [pair._asdict() | {"exceeds_noise": pair.exceeds_noise} for pair in pairs]

    return {
        "compared_with": second.to_dict(),
        "comparison": rows(pairs(first, second, by_op)),
        "compared_totals": rows(totals(first, second)),
    }


def as_text(first: Profile, second: Profile, by_op: bool) -> str:
    rows = [
        [
            shortened(x.name),
            f"{x.first_us:,.1f}",
            f"{x.second_us:,.1f}",
            f"{x.second_us / x.first_us:.2f}" if x.first_us and x.second_us else "-",
            f"{x.noise_us:,.1f}",
            ("A" if x.first_us > x.second_us else "B") if x.exceeds_noise else "-",
            listed(x.nodes, most=3),
        ]
        for x in (*pairs(first, second, by_op), *totals(first, second))
    ]
    header = ("", "A, us", "B, us", "B / A", "noise, us", "slower", "nodes")
    table = aligned(header, rows, numeric=(1, 2, 3, 4))
    legend = "`slower` is marked only where the difference exceeds the noise."
    return f"A: {first.title}\nB: {second.title}\n\n{table}\n\n{legend}"
