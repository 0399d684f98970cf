"""The report's timeline and roofline plot, as SVG."""

import math
from collections.abc import Callable, Mapping
from html import escape

from gpurt.errors import printable
from gpurt.profiling.results import Profile, StepTime

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#b8a900", "#777777")
_GREYS = {"waiting": "#8882", "checks": "#8884", "staging": "#8884", "copies": "#8886"}
_LANE, _TIMELINE_WIDTH, _LETTER = 26, 1100, 6
_PLOT_WIDTH, _PLOT_HEIGHT, _MARGIN = 620, 300, 48


def text(untrusted: object) -> str:
    return escape(printable(str(untrusted)))


def colours(profile: Profile) -> dict[str, str]:
    """By op, the slowest first."""
    ops = dict.fromkeys(row.op for row in profile.by_op().steps)
    return {op: _PALETTE[min(rank, len(_PALETTE) - 1)] for rank, op in enumerate(ops)}


def timeline(profile: Profile, colour: Mapping[str, str]) -> str:
    slices = profile.slices()
    left, lanes = 110, list(dict.fromkeys(x.track for x in slices))
    length = max((x.start_us + x.us for x in slices), default=0) or 1
    scale, bottom = (_TIMELINE_WIDTH - left - 24) / length, _LANE * len(lanes)
    names = (name.partition(" (")[0] for name in lanes)
    parts = [_label(0, _LANE * (i + 0.55), name, "start") for i, name in enumerate(names)]
    for x in slices:
        step = None if x.step is None else profile.steps[x.step]
        about = f"{x.name}: {step.op}, " if step else f"{x.name}: "
        fill = colour[step.op] if step else _GREYS.get(x.name, _GREYS["copies"])
        start, top, width = left + x.start_us * scale, _LANE * lanes.index(x.track), x.us * scale
        parts.append(
            f'<rect class="step" x="{start:.2f}" width="{width:.2f}" y="{top}" '
            f'height="{_LANE - 4}" fill="{fill}"><title>{text(about)}{x.us:,.1f} µs</title></rect>'
        )
        if not step and width > _LETTER * len(x.name):
            parts.append(_label(start + width / 2, top + _LANE * 0.55, x.name))
    unit = 10 ** math.floor(math.log10(length / 2.5))
    unit *= next(n for n in (1, 2, 5) if length / (unit * n) <= 10)
    for tick in range(int(length / unit) + 1):
        parts.append(_label(left + tick * unit * scale, bottom + 10, f"{tick * unit:,g} µs"))
    return _svg("timeline", _TIMELINE_WIDTH, bottom + 16, parts)


def roofline(profile: Profile, colour: Mapping[str, str]) -> str:
    """Steps that only move data have no place on it."""
    points = [(s.flops / s.bytes, s.gflops, s) for s in profile.steps if s.gflops and s.bytes]
    roofs = [
        (f"{backend} {kind}", device.gbytes, peak)
        for backend, device in profile.devices.items()
        for kind, peak in device.gflops.items()
        if peak and device.gbytes
    ]
    if not points or not roofs:
        return "<p>No step does arithmetic.</p>"
    across = _decades([x for x, _, _ in points] + [2 * peak / speed for _, speed, peak in roofs])
    up = _decades([y for _, y, _ in points] + [1.2 * peak for _, _, peak in roofs])
    x_of = _log_scale(across, _MARGIN + 24, _PLOT_WIDTH - 20)
    y_of = _log_scale(up, _PLOT_HEIGHT - _MARGIN + 8, 8)
    left, right, low, high = (10.0**n for n in (across[0], across[-1], up[0], up[-1]))
    parts = [_label(_PLOT_WIDTH / 2, _PLOT_HEIGHT - 6, "FLOP per byte")]
    for x in (10.0**n for n in across):
        parts += [_line("grid", (x_of(x), y_of(low)), (x_of(x), y_of(high)))]
        parts += [_label(x_of(x), y_of(low) + 15, f"{x:,.10g}")]
    for y in (10.0**n for n in up):
        parts += [_line("grid", (x_of(left), y_of(y)), (x_of(right), y_of(y)))]
        parts += [_label(x_of(left) - 5, y_of(y) + 4, f"{y:,.10g}", "end")]
    for name, speed, peak in roofs:
        foot = max(left, low / speed)
        corners = ((foot, min(foot * speed, peak)), (max(peak / speed, foot), peak), (right, peak))
        parts.append(_line("roof", *((x_of(x), y_of(y)) for x, y in corners)))
        parts.append(_label(x_of(right) - 4, y_of(peak) - 4, name, "end"))
    total = profile.total_us
    for x, y, step in points:
        parts.append(
            f'<circle cx="{x_of(x):.1f}" cy="{y_of(y):.1f}" fill="{colour[step.op]}" '
            f'r="{3 + 12 * math.sqrt(step.us / total):.1f}">{_tooltip(step)}</circle>'
        )
    return _svg("roofline", _PLOT_WIDTH, _PLOT_HEIGHT, parts)


def _decades(values: list[float]) -> range:
    low, high = math.floor(math.log10(min(values))), math.ceil(math.log10(max(values)))
    return range(low, max(high, low + 1) + 1)


def _log_scale(decades: range, start: float, end: float) -> Callable[[float], float]:
    return lambda x: start + (math.log10(x) - decades[0]) / (len(decades) - 1) * (end - start)


def _tooltip(step: StepTime) -> str:
    return f"<title>{text(step.name)}: {text(step.op)}, {step.us:,.1f} µs</title>"


def _label(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{text(words)}</text>'


def _line(kind: str, *points: tuple[float, float]) -> str:
    return f'<polyline class="{kind}" points="{" ".join(f"{x:.1f},{y:.1f}" for x, y in points)}"/>'


def _svg(name: str, width: int, height: int, parts: list[str]) -> str:
    body = "\n".join(parts)
    return f'<svg id="{name}" role="img" viewBox="0 0 {width} {height}">\n{body}\n</svg>'
