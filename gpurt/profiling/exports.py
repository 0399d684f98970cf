"""A profile as CSV or a Chrome trace, and a saved one read back."""

import csv
import dataclasses
import io
import json
import math
import typing
from pathlib import Path
from typing import Any

from gpurt.errors import InputError
from gpurt.profiling.results import FORMAT, Profile


def as_csv(profile: Profile) -> str:
    rows = profile.to_dict()["steps"]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerows([rows[0].keys()] if rows else [])
    writer.writerows(map(_cell, row.values()) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    """A spreadsheet would run a name that starts as a formula does."""
    if isinstance(value, list):
        value = ", ".join(value)
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value


def as_trace(profile: Profile) -> str:
    """For Perfetto or chrome://tracing: the steps in order, on one track for each backend."""
    tracks = {backend: number for number, backend in enumerate(profile.devices, start=1)}
    named = [("process_name", 0, profile.model)]
    named += [("thread_name", tracks[b], f"{b} ({d.name})") for b, d in profile.devices.items()]
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": kind, "pid": 1, "tid": track, "args": {"name": name}}
        for kind, track, name in named
    ]
    start = 0  # in whole nanoseconds, so that rounding cannot make neighbours overlap
    for row in profile.to_dict()["steps"]:
        length = round(row["us"] * 1e3)
        place = {"pid": 1, "tid": tracks[row["backend"]], "ts": start / 1e3, "dur": length / 1e3}
        events.append({"ph": "X", "name": row["name"], "cat": row["op"], **place, "args": row})
        start += length
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ns"})


def read_profile(path: Path) -> Profile:
    advice = "save one with `gpurt profile MODEL --json`"
    try:
        saved = json.loads(path.read_bytes())
        if saved["format"] != FORMAT:
            raise InputError(f"{path} has format {saved['format']!r}, not {FORMAT}; {advice}")
        profile: Profile = _typed(saved, Profile)
    except OSError as error:
        raise InputError(f"cannot read the profile {path}: {error.strerror}") from None
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise InputError(f"{path} is no saved profile, or is damaged; {advice}") from None
    if any(step.backend not in profile.devices for step in profile.steps):
        raise InputError(f"{path} has a step on a device that it does not describe; {advice}")
    return profile


def _typed(value: Any, wanted: Any) -> Any:
    """JSON's value as the annotated type, or a TypeError."""
    container, parts = typing.get_origin(wanted), typing.get_args(wanted)
    if dataclasses.is_dataclass(wanted) and isinstance(wanted, type):
        fields = dataclasses.fields(wanted)
        return wanted(**{field.name: _typed(value[field.name], field.type) for field in fields})
    if container is list:
        return [_typed(item, parts[0]) for item in value]
    if container is dict:
        return {key: _typed(item, parts[1]) for key, item in value.items()}
    if wanted in (int, float):
        if isinstance(value, int | float) and 0 <= value < math.inf:
            return value
    elif isinstance(value, wanted):
        return value
    raise TypeError(value)
