"""The application, and the decorator that adds a command to it."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import typer

app = typer.Typer(
    name="gpurt",
    help="Run, validate and profile neural networks on a GPU.",
    epilog="Exit status: 0 if all is well, 1 for a mismatch, 2 for anything refused.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def command(function: Callable[..., int | None]) -> Callable[..., int | None]:
    """Registers a command, which returns its exit status or None for 0.

    A parameter whose type is a dataclass, such as `ModelOptions`, stands for all of its fields.
    """
    parameters: list[inspect.Parameter] = []
    groups: dict[str, Any] = {}
    for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
        if dataclasses.is_dataclass(group := parameter.annotation):
            groups[name] = group
            parameters += inspect.signature(groups[name]).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(function)
    def call(**values: Any) -> None:
        for name, group in groups.items():
            fields = {field.name: values.pop(field.name) for field in dataclasses.fields(group)}
            values[name] = group(**fields)
        raise typer.Exit(function(**values) or 0)

    flat = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    call.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    app.command()(call)
    return function


def arguments_for(name: str, group: Any) -> list[str]:
    """The words that give that command the same dataclass again."""
    commands: Any = typer.main.get_command(app)
    parameters = {x.name: x for x in commands.commands[name].params}
    options, positional = [], []
    for field in dataclasses.fields(group):
        value, flag = getattr(group, field.name), parameters[field.name].opts[0]
        if not flag.startswith("-"):
            positional.append(str(value))
        elif value != field.default:
            values = value if isinstance(value, list | tuple) else [value]
            options += [flag if x is True else f"{flag}={x}" for x in values]
    return [*options, *["--"] * any(x.startswith("-") for x in positional), *positional]


@app.callback()
def _commands_are_named() -> None:
    """Without a callback, typer would turn a lone command into the whole program."""
