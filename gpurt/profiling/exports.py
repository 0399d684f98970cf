"""A profile as CSV or a Chrome trace, and a saved one read back."""

import csv
import dataclasses
import io
import json
import math
import types
import typing
from pathlib import Path
from typing import Any, Literal

from gpurt.backends.tracing import LaunchInfo
from gpurt.errors import InputError
from gpurt.profiling.results import FORMAT, Profile


def as_csv(profile: Profile) -> str:
    rows = [_flat(row) for row in profile.to_dict()["steps"]]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerows([rows[0].keys()] if rows else [])
    writer.writerows(map(_cell, row.values()) for row in rows)
    return text.getvalue()


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    """A column for each field of the launches. Older columns keep their places."""
    launches = row.pop("launches")
    late = {key: row.pop(key) for key in ("bound", "noise_us")}
    names = (field.name for field in dataclasses.fields(LaunchInfo))
    return row | late | {n: [str(x[n]) for x in launches if x[n] is not None] for n in names}


def _cell(value: object) -> object:
    """A spreadsheet would run a name that starts as a formula does."""
    if isinstance(value, list):
        value = ", ".join(value)
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value


def as_trace(profile: Profile) -> str:
    """For Perfetto or chrome://tracing."""
    slices, rows = profile.slices(), profile.to_dict()["steps"]
    tracks = {name: n for n, name in enumerate(dict.fromkeys(x.track for x in slices), start=1)}
    named = [("process_name", 0, profile.model)]
    named += [("thread_name", number, name) for name, number in tracks.items()]
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": kind, "pid": 1, "tid": track, "args": {"name": name}}
        for kind, track, name in named
    ]
    for x in slices:
        place = {"pid": 1, "tid": tracks[x.track], "ts": x.start_us, "dur": x.us}
        about = (
            {"cat": x.track}
            if x.step is None
            else {"cat": rows[x.step]["op"], "args": rows[x.step]}
        )
        events.append({"ph": "X", "name": x.name, **place, **about})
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
    if any(x.step is not None and x.step >= len(profile.steps) for x in profile.timeline):
        raise InputError(f"{path} has a step in its timeline that it does not describe; {advice}")
    return profile


def _typed(value: Any, wanted: Any) -> Any:
    """JSON's value as the annotated type, or a TypeError."""
    container, parts = typing.get_origin(wanted), typing.get_args(wanted)
    if dataclasses.is_dataclass(wanted) and isinstance(wanted, type):
        fields = (field for field in dataclasses.fields(wanted) if field.name in value.keys())  # noqa: SIM118 (only a dict will do)
        return wanted(**{field.name: _typed(value[field.name], field.type) for field in fields})
    if container in (types.UnionType, typing.Union):  # with None
        return None if value is None else _typed(value, parts[0])
    if container is list:
        return [_typed(item, parts[0]) for item in value]
    if container is dict:
        return {key: _typed(item, parts[1]) for key, item in value.items()}
    if container is Literal:
        if value in parts:
            return value
    elif wanted in (int, float):
        if isinstance(value, int | wanted) and 0 <= value < math.inf:
            return value
    elif isinstance(value, wanted):
        return value
    raise TypeError(value)
