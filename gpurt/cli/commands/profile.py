"""gpurt profile"""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from gpurt.cli.app import command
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
) -> int:
    """Time every step by the device's clock. MODEL may also be a profile's .json file."""
    from gpurt.profiling import comparison, exports, report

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
    return 1 if validation is not None and not validation.ok else 0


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
