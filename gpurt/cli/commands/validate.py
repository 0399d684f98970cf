"""gpurt validate"""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from gpurt.cli.app import command
from gpurt.cli.options import ModelOptions, QuickOption, SanitizeOption
from gpurt.cli.output import note, print_json, save
from gpurt.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from gpurt.runtime.session import Session
    from gpurt.validation.results import Failure


@command
def validate(
    options: ModelOptions,
    expect: Annotated[
        Path | None, Option(metavar="FILE.npz", help="Another runtime's outputs, to compare with.")
    ] = None,
    save_failure: Annotated[
        Path | None, Option(metavar="DIR", help="Save the first failed step as a small model.")
    ] = None,
    steps: Annotated[bool, Option("--steps", help="List every step after the verdict.")] = False,
    quick: QuickOption = False,
    sanitize: SanitizeOption = False,
) -> int:
    """Check every step of the plan against the numpy reference."""
    from gpurt.validation.run import validate_session
    from gpurt.validation.verdict import step_table

    with options.open_session() as session:
        expected = None if expect is None else _expected(expect, session)
        feeds, maxima = options.feeds(session), session._open_runner().segments.maxima
        validation = validate_session(
            session,
            feeds,
            expected,
            () if options.input_files else feeds,
            quick=quick,
            sanitize=sanitize,
        )
    if options.json:
        print_json(validation.to_dict())
    else:
        print(validation, flush=True)
        if steps:
            print(f"\n{step_table(validation)}")
    if save_failure is not None and validation._first_failure is not None:
        _save(validation._first_failure, save_failure, options, maxima)
    elif save_failure is not None:
        note("no kernel failed, so nothing was saved")
    return 0 if validation.ok else 1


def _expected(path: Path, session: "Session") -> "dict[str, np.ndarray]":
    """Arrays without names, as from np.savez(path, *outputs), are in the model's order."""
    from gpurt.cli.array_files import read_arrays

    arrays, names = read_arrays(path), [y.name for y in session.outputs]
    if not arrays:
        raise InputError(f"{path} holds no arrays")
    is_single = path.suffix.lower() in (".npy", ".pb")
    unnamed = list(arrays) if is_single else [f"arr_{i}" for i in range(len(names))]
    if list(arrays) == unnamed and len(arrays) == len(names) and arrays.keys().isdisjoint(names):
        return dict(zip(names, arrays.values(), strict=True))
    return arrays


def _save(
    failure: "Failure", folder: Path, options: ModelOptions, maxima: Mapping[str, int]
) -> None:
    """With fixed shapes if it fails so, and else in its size class, whose kernels may differ."""
    if any((folder / name).exists() for name in ("model.onnx", "inputs.npz")):
        raise InputError(f"{folder} holds a model.onnx or an inputs.npz; name another folder")
    folder.mkdir(parents=True, exist_ok=True)
    fails, command = _saved(failure, folder, options, {}, {})
    if not fails and failure.size_class.varies:
        highs = {
            name: high for name, (low, high) in failure.size_class.bounds.items() if low < high
        }
        size_inputs = {name: f"size{position}" for position, name in enumerate(highs)}
        largest = {size_inputs[name]: maxima.get(name, highs[name]) for name in highs if maxima}
        fails, command = _saved(failure, folder, options, size_inputs, largest)
    outcome = "it fails alone too" if fails else "but it passes alone, in its own memory"
    note(f"saved the step; {outcome}: {command}")


def _saved(
    failure: "Failure",
    folder: Path,
    options: ModelOptions,
    size_inputs: Mapping[str, str],
    largest: Mapping[str, int],
) -> tuple[bool, str]:
    """Whether the saved step fails, and the command that validates it."""
    from gpurt.cli.array_files import write_arrays
    from gpurt.frontends.onnx.ir_nodes import to_onnx
    from gpurt.validation.reproduce import reproduce
    from gpurt.validation.run import validate as validate_model

    model, inputs, backend = folder / "model.onnx", folder / "inputs.npz", failure.step.backend.name
    with failure.size_class.at(failure.sizes):
        graph, feeds = reproduce(failure, size_inputs)
        save(model, to_onnx(graph, size_inputs).SerializeToString())
    write_arrays(inputs, feeds)

    same: dict[str, Any] = {"precision": options.precision, "kernels": options.kernels}
    # The saved nodes have names and op types of their own.
    kept = [node.name for node in graph.nodes if failure.step.node.keeps_fp32]
    layout = options.session_options["layout"] or {}
    layout = {backend: layout[backend]} if backend in layout else {}
    words = ["gpurt", "validate", model, "--input", inputs, "--backend", backend]
    words += [word for key, value in same.items() if value for word in (f"--{key}", value)]
    words += [word for name in dict.fromkeys(kept) for word in ("--keep-fp32", name)]
    words += [word for name in layout.values() for word in ("--layout", f"{backend}={name}")]
    words += [word for path in options.ops or () for word in ("--ops", path)]
    words += [word for name, size in largest.items() for word in ("--max-shape", f"{name}={size}")]
    same |= {"backends": [backend], "layout": layout, "keep_fp32": kept}
    same |= {"max_shapes": {name: (size,) for name, size in largest.items()} or None}
    return not validate_model(model, feeds, **same).ok, shlex.join(map(str, words))
