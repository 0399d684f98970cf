"""gpurt inspect"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from gpurt.cli.app import command
from gpurt.cli.options import ModelOptions
from gpurt.cli.output import print_json, print_table, save
from gpurt.errors import printable

_HEADER = ("#", "step", "op\nkernel", "backend\nwhy", "output\nstrides", "layout\nmemory")


@command
def inspect(
    options: ModelOptions,
    dot: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the plan for Graphviz.")
    ] = None,
) -> None:
    """Show where each step runs and why, its layouts, the memory, and the sizes that vary."""
    from gpurt.inspection.description import describe, plans_of_run
    from gpurt.inspection.graphviz import to_dot

    with options.open_session() as session:
        description = describe(plans_of_run(session, options.feeds(session)))
    if dot is not None:
        save(dot, to_dot(description).encode())
    if options.json:
        print_json(description)
        return
    print_table(_HEADER, (_row(*numbered) for numbered in enumerate(description["steps"])))
    _print_summary(description)
    size_classes = description["size_classes"]
    for segment, size_class in enumerate(size_classes):
        if size_class["symbols"]:
            print(f"\nsizes of segment {segment}:" if len(size_classes) > 1 else "\nsizes:")
            print("\n".join(f"  {printable(line)}" for line in _size_lines(size_class)))


def _size_lines(size_class: dict[str, Any]) -> Iterator[str]:
    for symbol in size_class["symbols"]:
        yield "{name} = {value}, within {low} to {high}".format_map(symbol)
    for guard in size_class["guards"]:
        blamed = ", for the {op_type} node {node!r}" if guard["node"] else ""
        yield ("guard: {guard}" + blamed).format_map(guard)
    for pin in size_class["pins"]:
        blamed = "the {op_type} node {node!r}" if pin["node"] else "the compiler"
        yield ("pin: " + blamed + " pins {size} to {value}").format_map(pin)
    if size_class["obstacle"]:
        yield f"the plan serves this shape alone ({size_class['obstacle']})"


def _row(number: int, step: dict[str, Any]) -> list[object]:
    from gpurt.ir.types import format_shape

    outputs, places = [], []
    for y in step["outputs"]:
        padding = f" padded {y['padding']}" if y["padding"] else ""
        outputs += [
            f"{y['dtype']} {format_shape(y['shape'])}",
            ",".join(map(str, y["strides"])) + padding,
        ]
        converted = y["frontend_layout"] not in (None, y["layout"])
        places += [
            y["layout"] + (f", model {y['frontend_layout']}" if converted else ""),
            f"in root {y['root']} at {y['offset']}" if y["sub_tensor"] else f"root {y['root']}",
        ]
    fused = step["nodes"][1:]
    more = f" and {len(fused) - 1} more" if len(fused) > 1 else ""
    cells = [
        [step["name"], *(f"+ {name}{more}" for name in fused[:1])],
        [step["op"], step["variant"]],
        [step["backend"], step["reason"]],
        outputs,
        places,
    ]
    return [number, *cells]


def _print_summary(description: dict[str, Any]) -> None:
    steps = description["steps"]
    permutes = sum(step["op"] == "permute" for step in steps)
    sub_tensors = sum(y["sub_tensor"] for step in steps for y in step["outputs"])
    print(f"\nsteps: {len(steps)}, permutes among them: {permutes}, sub-tensors: {sub_tensors}")
    print(f"executor: {', '.join(dict.fromkeys(description['executors']))}")
    for name, use in description["backends"].items():
        print(f"{name} ({use['device']}): {use['steps']} steps, {use['arena_bytes']:,} bytes")
    print(
        f"arena: {description['arena_bytes']:,} bytes, "
        f"for a peak of {description['peak_live_bytes']:,} live"
    )
