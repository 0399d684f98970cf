"""One self-contained HTML page. Every name goes through `text` on its way into it."""

import base64
import hashlib
import string
from collections.abc import Container, Iterable, Sequence
from importlib import resources

from gpurt.profiling import charts, tables
from gpurt.profiling.charts import text
from gpurt.profiling.results import Profile
from gpurt.validation import verdict
from gpurt.validation.results import Validation


def as_html(profile: Profile, validation: Validation | None) -> str:
    files = resources.files(__package__)
    script = (files / "report.js").read_text("utf-8")
    colour = charts.colours(profile)
    ops = [
        [
            f'<td><i style="background: {colour[row.op]}"></i>{text(row.op)}</td>',
            *map(_cell, (row.backend, str(row.calls), f"{row.us:,.1f}")),
            _cell(f"{profile.share(row):.1%}"),
        ]
        for row in profile.by_op().steps
    ]
    steps = [
        map(_cell, tables.row(profile, number, most_nodes=len(step.nodes)))
        for number, step in enumerate(profile.steps)
    ]
    return string.Template((files / "report.html").read_text("utf-8")).substitute(
        title=text(profile.title),
        figures=_figures(profile, validation),
        caveats="".join(f"<p>{text(line)}</p>" for line in tables.caveats(profile)),
        timeline=charts.timeline(profile, colour),
        roofline=charts.roofline(profile, colour),
        ops=_table("ops", ("op", "backend", "calls", "median us", "share"), ops, (2, 3, 4)),
        steps=_table("steps", tables.HEADER, steps, tables.NUMERIC_COLUMNS),
        host=_host(profile),
        timeline_shows="one run, with timers" if profile.timeline else "the steps in order",
        validation=_validation(validation),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _figures(profile: Profile, validation: Validation | None) -> str:
    times = {
        "sum of the rows": profile.total_us,
        "replay in order": profile.linear_us,
        "as executed": profile.device_us,
        "end to end": profile.end_to_end_us,
    }
    items = [f"<dt>{name}</dt><dd>{us:,.0f} µs</dd>" for name, us in times.items()]
    if validation is not None:
        passed = sum(step.ok for step in validation.steps)
        style, word = ("pass", "PASS") if validation.ok else ("fail", "FAIL")
        items.append(
            f'<dt>validation</dt><dd id="verdict" class="{style}">'
            f"{word}: {passed} of {len(validation.steps)} steps match</dd>"
        )
    return "".join(f"<div>{item}</div>" for item in items)


def _host(profile: Profile) -> str:
    if not profile.host:
        return "<p>This profile does not have its phases.</p>"
    total = sum(profile.host.values()) or 1
    rows = [map(_cell, (x, f"{us:,.1f}", f"{us / total:.1%}")) for x, us in profile.host.items()]
    return _table("host", ("phase", "us", "share"), rows, (1, 2))


def _validation(validation: Validation | None) -> str:
    if validation is None:
        return "<p>It was not run.</p>"
    lines = "\n".join(map(text, str(validation).splitlines()))
    rows = [map(_cell, row) for row in verdict.step_rows(validation)]
    table = _table("validation", verdict.HEADER, rows, verdict.NUMERIC_COLUMNS)
    return f'<pre>{lines}</pre>\n<div class="scroll">{table}</div>'


def _cell(shown: str) -> str:
    return f'<td title="{text(shown)}" data-value="{_sort_key(shown)}">{text(shown)}</td>'


def _sort_key(shown: str) -> float:
    """A step of several launches sorts by its first."""
    try:
        number = float(shown.partition(" / ")[0].replace(",", "").rstrip("%x"))
    except ValueError:
        return -1.0
    return min(number * (100 if shown.endswith("x") else 1), 1e308)


def _table(
    name: str, header: Sequence[str], rows: Iterable[Iterable[str]], numeric: Container[int]
) -> str:
    def line(cells: Iterable[str]) -> str:
        # Every cell starts with its tag, <td or <th.
        marked = (
            f'{cell[:3]} class="number"{cell[3:]}' if column in numeric else cell
            for column, cell in enumerate(cells)
        )
        return f"<tr>{''.join(marked)}</tr>\n"

    head = line(f"<th><button>{title}</button></th>" for title in header)
    body = "".join(map(line, rows))
    return f'<table id="{name}"><thead>{head}</thead><tbody>\n{body}</tbody></table>'
