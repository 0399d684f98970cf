"""What a profile holds. Its JSON is the saved form, which `--compare` reads back."""

import dataclasses
import itertools
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from gpurt.backends.tracing import LaunchInfo
from gpurt.errors import printable

FORMAT = 1  # a field with a default may be missing from a saved profile

Bound = Literal["memory", "compute", "launch"]


@dataclass(frozen=True)
class StepTime:
    name: str
    op: str
    nodes: list[str]  # the model's nodes that it covers
    backend: str
    variant: str
    kernels: list[str]
    inputs: list[str]  # stored types and shapes
    outputs: list[str]
    calls: int  # in one run; above 1 in a loop. All figures are for all the calls
    us: float  # the median
    p95_us: float
    flops: int
    bytes: int  # the least traffic: each input read once and each output written once
    roofline_us: float  # what the device's ceilings would allow; 0 for a transfer
    bound: Bound | None = None
    noise_us: float | None = None  # how far `us` may lie from that of another measurement
    launches: list[LaunchInfo] = field(default_factory=list)

    @property
    def gflops(self) -> float:
        """Per second, as is `gbytes`."""
        return self.flops / self.us / 1e3 if self.us else 0.0

    @property
    def gbytes(self) -> float:
        return self.bytes / self.us / 1e3 if self.us else 0.0

    @property
    def noise(self) -> float:
        """A saved profile may have only its 95th percentile to go by."""
        return max(self.p95_us - self.us, 0) if self.noise_us is None else self.noise_us

    @property
    def roofline(self) -> float | None:
        """The fraction of the ceiling that it reaches."""
        return self.roofline_us / self.us if self.us and self.roofline_us else None


@dataclass(frozen=True)
class DeviceCeilings:
    name: str
    gbytes: float  # per second
    gflops: dict[str, float]  # per second, by kind of arithmetic
    launch_us: float | None = None  # the least that one more kernel takes


@dataclass(frozen=True)
class Slice:
    """Something that happened in one real run."""

    track: str  # "host", or as "cuda copies" and "cuda stream 0"
    name: str
    step: int | None  # its row, unless it is a copy or a phase of the host
    start_us: float
    us: float


@dataclass(frozen=True, repr=False)
class Profile:
    """`print` gives the table."""

    model: str
    precision: str | None
    devices: dict[str, DeviceCeilings]  # by backend
    steps: list[StepTime]
    linear_us: float  # one replay of the steps in order, which the rows should add up to
    device_us: float  # one replay under the session's executor
    end_to_end_us: float  # numpy to numpy
    host: dict[str, float] = field(default_factory=dict)  # `end_to_end_us` by phase
    noise_us: dict[str, float] = field(default_factory=dict)  # of the totals, by their names
    timeline: list[Slice] = field(default_factory=list)
    uncounted_ops: list[str] = field(default_factory=list)  # custom ops that state no FLOPs

    @property
    def total_us(self) -> float:
        return sum(step.us for step in self.steps)

    @property
    def title(self) -> str:
        where = ", ".join(f"{backend} ({device.name})" for backend, device in self.devices.items())
        precision = f" in {self.precision}" if self.precision else ""
        return printable(f"{self.model} on {where or 'the host'}{precision}")

    def share(self, step: StepTime) -> float:
        return step.us / (self.total_us or 1)

    def by_op(self) -> "Profile":
        """One row for each op and backend, slowest first."""
        groups = defaultdict(list)
        for step in self.steps:
            groups[step.op, step.backend].append(step)
        rows = [merged(op, steps) for (op, _), steps in groups.items()]
        timeline = [dataclasses.replace(x, step=None) for x in self.timeline]
        return dataclasses.replace(self, steps=sorted(rows, key=lambda x: -x.us), timeline=timeline)

    def slices(self) -> list[Slice]:
        """The run or, if a saved profile has none, the medians laid end to end."""
        if self.timeline:
            return self.timeline
        # In whole nanoseconds, so that rounding cannot make neighbours overlap.
        ends = itertools.accumulate((round(step.us * 1e3) for step in self.steps), initial=0)
        tracks = {backend: f"{backend} ({device.name})" for backend, device in self.devices.items()}
        places = zip(self.steps, itertools.pairwise(ends), strict=True)
        return [
            Slice(tracks[step.backend], step.name, number, start / 1e3, (end - start) / 1e3)
            for number, (step, (start, end)) in enumerate(places)
        ]

    def to_dict(self) -> dict[str, Any]:
        total = self.total_us or 1
        steps = [
            asdict(step)
            | {
                "share": step.us / total,
                "gflops_per_s": step.gflops,
                "gbytes_per_s": step.gbytes,
                "roofline": step.roofline,
            }
            for step in self.steps
        ]
        return {"format": FORMAT, "total_us": self.total_us, **asdict(self), "steps": steps}

    def __repr__(self) -> str:
        from gpurt.profiling.tables import as_text

        return as_text(self)


def merged(name: str, steps: list[StepTime]) -> StepTime:
    """Several steps as one row, which is bound by what bounds most of their time."""
    sums: dict[str, Any] = {
        key: sum(getattr(step, key) for step in steps)
        for key in ("calls", "us", "p95_us", "flops", "bytes", "roofline_us")
    }
    nodes = list(dict.fromkeys(node for step in steps for node in step.nodes))
    kernels = list(dict.fromkeys(file for step in steps for file in step.kernels))
    bound = max((x.bound for x in steps), key=lambda b: sum(x.us for x in steps if x.bound == b))
    sums |= {"bound": bound, "noise_us": sum(step.noise for step in steps)}
    return StepTime(name, steps[0].op, nodes, steps[0].backend, "", kernels, [], [], **sums)
