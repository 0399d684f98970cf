"""A profile as rows of text."""

from gpurt.errors import printable
from gpurt.profiling.results import Profile, StepTime
from gpurt.text import aligned, listed, shortened

HEADER = (
    "step",
    "op",
    "backend",
    "output",
    "calls",
    "median us",
    "p95 us",
    "share",
    "GFLOP/s",
    "GB/s",
    "roofline",
    "nodes",
)
NUMERIC_COLUMNS = range(4, 11)


def row(profile: Profile, step: StepTime, most_nodes: int = 3) -> list[str]:
    return [
        shortened(step.name),
        step.op,
        step.backend,
        ", ".join(step.outputs),
        str(step.calls),
        f"{step.us:,.1f}",
        f"{step.p95_us:,.1f}",
        f"{profile.share(step):.1%}",
        rate(step.gflops),
        rate(step.gbytes),
        "-" if step.roofline is None else f"{step.roofline:.0%}",
        listed(step.nodes, most_nodes),
    ]


def rate(value: float) -> str:
    return "-" if value == 0 else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def summary(profile: Profile) -> list[str]:
    lines = [
        f"sum of the rows {profile.total_us:,.1f} us; replay in order {profile.linear_us:,.1f} us, "
        f"as executed {profile.device_us:,.1f} us; end to end {profile.end_to_end_us:,.1f} us"
    ]
    for backend, device in profile.devices.items():
        peaks = "".join(f", {rate(peak)} GFLOP/s in {kind}" for kind, peak in device.gflops.items())
        lines.append(f"roofline of {backend} ({device.name}): {rate(device.gbytes)} GB/s{peaks}")
    return lines


def as_text(profile: Profile) -> str:
    rows = [row(profile, step) for step in profile.steps]
    table = aligned(HEADER, rows, NUMERIC_COLUMNS)
    return "\n".join([profile.title, "", table, "", *map(printable, summary(profile))])
