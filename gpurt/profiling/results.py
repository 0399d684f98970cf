"""What a profile holds. Its JSON is the saved form, which `--compare` reads back."""

import dataclasses
from collections import defaultdict
from dataclasses import asdict, dataclass
from typing import Any

from gpurt.errors import printable

FORMAT = 1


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

    @property
    def gflops(self) -> float:
        """Per second, as is `gbytes`."""
        return self.flops / self.us / 1e3 if self.us else 0.0

    @property
    def gbytes(self) -> float:
        return self.bytes / self.us / 1e3 if self.us else 0.0

    @property
    def roofline(self) -> float | None:
        """The fraction of the ceiling that it reaches."""
        return self.roofline_us / self.us if self.us and self.roofline_us else None


@dataclass(frozen=True)
class DeviceCeilings:
    name: str
    gbytes: float  # per second
    gflops: dict[str, float]  # per second, by kind of arithmetic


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
        return dataclasses.replace(self, steps=sorted(rows, key=lambda row: -row.us))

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
    """Several steps as one row."""
    sums = {
        key: sum(getattr(step, key) for step in steps)
        for key in ("calls", "us", "p95_us", "flops", "bytes", "roofline_us")
    }
    nodes = list(dict.fromkeys(node for step in steps for node in step.nodes))
    kernels = list(dict.fromkeys(file for step in steps for file in step.kernels))
    return StepTime(name, steps[0].op, nodes, steps[0].backend, "", kernels, [], [], **sums)
