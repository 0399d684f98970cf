"""gpurt profile"""

import dataclasses
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from gpurt.cli.app import arguments_for, command
from gpurt.cli.options import ModelOptions
from gpurt.cli.output import note, print_json, save
from gpurt.errors import InputError

if TYPE_CHECKING:
    from gpurt.profiling.results import Profile
    from gpurt.validation.results import Validation

_PRECISIONS = {"fp32": None, "tf32": "tf32", "fp16": "fp16", "bf16": "bf16"}


@command
def profile(
    options: ModelOptions,
    by_op: Annotated[bool, Option("--by-op", help="One row for each op.")] = False,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Write the rows as CSV.")] = None,
    trace: Annotated[
        Path | None, Option(metavar="FILE", help="Write a Chrome trace, for Perfetto.")
    ] = None,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Validate too, and write a report.")
    ] = None,
    compare: Annotated[
        str | None,
        Option(
            metavar="OTHER", help="A backend, fp32, tf32, fp16, bf16, or a profile's .json file."
        ),
    ] = None,
    fail_if_slower: Annotated[
        float | None,
        Option(metavar="PERCENT", help="Exit with 1 if MODEL is so much slower than OTHER."),
    ] = None,
    ncu: Annotated[
        str | None,
        Option(metavar="STEP", help="Only print the ncu command for this row's number or name."),
    ] = None,
    nvtx: Annotated[
        bool, Option("--nvtx", help="Only run once, with each step in an NVTX range.")
    ] = False,
) -> int:
    """Time every step by the device's clock. MODEL may also be a profile's .json file."""
    from gpurt.profiling import comparison, exports, report

    if fail_if_slower is not None and (compare is None or not 0 <= fail_if_slower < math.inf):
        raise InputError("--fail-if-slower takes a percentage of 0 or more, and needs --compare")
    if nvtx or ncu is not None:
        if by_op or csv or trace or html or compare is not None or (nvtx and ncu is not None):
            raise InputError("--ncu and --nvtx time nothing, and take only the model's options")
        _for_nsight(options, ncu)
        return 0
    second = None if compare is None else _profile(_other(options, compare), validate=False)[0]
    first, validation = _profile(options, validate=html is not None)
    shown = first.by_op() if by_op else first
    if options.json:
        print_json(shown.to_dict() | (comparison.as_dict(first, second, by_op) if second else {}))
    else:
        print(comparison.as_text(first, second, by_op) if second else shown)
    if csv:
        save(csv, exports.as_csv(shown).encode("utf-8-sig", "backslashreplace"))
    if trace:
        save(trace, exports.as_trace(first).encode())
    if html:
        save(html, report.as_html(first, validation).encode())
    is_slower = False
    if second and fail_if_slower is not None:
        slower = comparison.slower_totals(first, second, fail_if_slower)
        is_slower = any(x.exceeds_noise for x in slower)
        verb = "is" if is_slower else "is not measurably" if slower else "is not"
        note(f"{options.model} {verb} over {fail_if_slower:g}% slower than {compare}")
        for total in slower:
            note(str(total))
    return 1 if is_slower or (validation is not None and not validation.ok) else 0


def _for_nsight(options: ModelOptions, chosen: str | None) -> None:
    from gpurt.profiling import nsight

    if _is_saved(options.model):
        raise InputError("--ncu and --nvtx need the model itself, and not a saved profile")
    with options.open_session() as session:
        steps = nsight.run_in_ranges(session, options.feeds(session))
        if chosen is None:
            key, shown = "ranges", f"{len(steps)} steps ran, each in a range `step N`"
        else:
            words = arguments_for("profile", dataclasses.replace(options, json=False))
            program = [sys.executable, "-m", "gpurt", "profile", "--nvtx", *words]
            key, shown = "ncu", nsight.ncu_command(steps, chosen, program)
    if options.json:
        print_json({key: shown if chosen else [step.name for step in steps]})
    else:
        print(shown)


def _is_saved(model: str) -> bool:
    return model.lower().endswith(".json")


def _other(options: ModelOptions, compare: str) -> ModelOptions:
    if _is_saved(compare):
        return dataclasses.replace(options, model=compare)
    if _is_saved(options.model):
        raise InputError("a saved profile can be compared only with another .json file")
    if compare in _PRECISIONS:
        kept = options.keep_fp32 if _PRECISIONS[compare] else None
        return dataclasses.replace(options, precision=_PRECISIONS[compare], keep_fp32=kept)
    return dataclasses.replace(options, backends=compare.split(","), placements=None, layouts=None)


def _profile(options: ModelOptions, validate: bool) -> "tuple[Profile, Validation | None]":
    from gpurt.profiling.exports import read_profile
    from gpurt.profiling.run import profile_session
    from gpurt.validation.run import validate_session

    if _is_saved(options.model):
        return read_profile(Path(options.model)), None
    with options.open_session() as session:
        feeds = options.feeds(session)
        generated = () if options.input_files else feeds
        validation = validate_session(session, feeds, None, generated) if validate else None
        if validation is not None and not validation.ok:
            note(str(validation))
        return profile_session(session, feeds, Path(options.model).name), validation
