"""A profile as rows of text."""

from collections.abc import Mapping

from gpurt.errors import printable
from gpurt.profiling.results import Profile, StepTime
from gpurt.text import aligned, listed, shortened

HEADER = (
    "#",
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
    "bound",
    "grid",
    "workgroup",
    "registers",
    "spills",
    "shared",
    "occupancy",
    "nodes",
)
NUMERIC_COLUMNS = {0, *range(5, 12), *range(13, 19)}
_MOST_DISTORTION = 0.1
_RESOURCES = {  # a launch's field, and its format
    "grid": "d",
    "workgroup": "d",
    "registers": "d",
    "spilled_bytes": "d",
    "shared_bytes": "d",
    "occupancy": ".0%",
}


def row(profile: Profile, number: int, most_nodes: int = 3) -> list[str]:
    step = profile.steps[number]
    return [
        str(number),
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
        step.bound or "-",
        *(_of_launches(step, *resource) for resource in _RESOURCES.items()),
        listed(step.nodes, most_nodes),
    ]


def _of_launches(step: StepTime, name: str, style: str) -> str:
    values = (getattr(launch, name) for launch in step.launches)
    return " / ".join(format(x, style) for x in values if x is not None) or "-"


def phases(host: Mapping[str, float]) -> str:
    return ", ".join(f"{phase} {us:,.1f} us" for phase, us in host.items())


def rate(value: float) -> str:
    return "-" if value == 0 else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def summary(profile: Profile) -> list[str]:
    lines = [
        f"sum of the rows {profile.total_us:,.1f} us; replay in order {profile.linear_us:,.1f} us, "
        f"as executed {profile.device_us:,.1f} us; end to end {profile.end_to_end_us:,.1f} us"
    ]
    lines += [f"the host: {phases(profile.host)}"] if profile.host else []
    for backend, device in profile.devices.items():
        peaks = "".join(f", {rate(peak)} GFLOP/s in {kind}" for kind, peak in device.gflops.items())
        peaks += f", {device.launch_us:,.1f} us a launch" if device.launch_us else ""
        lines.append(f"roofline of {backend} ({device.name}): {rate(device.gbytes)} GB/s{peaks}")
    return [*lines, *caveats(profile)]


def caveats(profile: Profile) -> list[str]:
    lines = [
        f"{key} states no `flops`, so its roofline and bound leave its arithmetic out"
        for key in profile.uncounted_ops
    ]
    sums = [("the rows", profile.total_us, "the replay in order", profile.linear_us)]
    if profile.host:
        sums += [("the host's phases", sum(profile.host.values()), "a run", profile.end_to_end_us)]
    return lines + [
        f"{parts} add up to {us / whole_us:.0%} of {whole}: the timers, or other load, distort them"
        for parts, us, whole, whole_us in sums
        if whole_us and abs(us / whole_us - 1) > _MOST_DISTORTION
    ]


def as_text(profile: Profile) -> str:
    rows = [row(profile, number) for number in range(len(profile.steps))]
    # A terminal has no room for the columns of which the API tells nothing.
    kept = [
        i for i in range(len(HEADER)) if i < HEADER.index("bound") or any(x[i] != "-" for x in rows)
    ]
    header, *rows = ([cells[i] for i in kept] for cells in (HEADER, *rows))
    table = aligned(header, rows, [kept.index(i) for i in NUMERIC_COLUMNS if i in kept])
    return "\n".join([profile.title, "", table, "", *map(printable, summary(profile))])
