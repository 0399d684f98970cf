"""Reads the files that --input names."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from gpurt.cli.array_files import read_arrays
from gpurt.cli.images import read_image
from gpurt.cli.output import note
from gpurt.errors import InputError
from gpurt.ir.graph import ValueInfo
from gpurt.ir.types import Shape, format_shape
from gpurt.ops.program import Program
from gpurt.runtime.feeds import suggestion
from gpurt.runtime.session import Session


def named(text: str, program: Program, flag: str) -> tuple[ValueInfo, str]:
    """Splits NAME=VALUE. The name may be left out if the model has one input."""
    for info in program.inputs:
        if text.startswith(f"{info.name}="):
            return info, text[len(info.name) + 1 :]
    required = [info for info in program.inputs if info.name not in program.defaults]
    names = [info.name for info in required]
    listed = ", ".join(map(repr, names)) or "no inputs"
    if "=" in text and not Path(text).exists():
        name = text.partition("=")[0]
        raise InputError(
            f"the model has no input {name!r}{suggestion(name, names)}; it takes {listed}"
        )
    if len(names) != 1:
        raise InputError(f"say which input, as in {flag} NAME={text}; the model takes {listed}")
    return required[0], text


def holds_arrays(file: str) -> bool:
    return file.lower().endswith((".npy", ".npz", ".pb"))


def read_inputs(
    session: Session,
    arguments: Sequence[str],
    shapes: Mapping[str, Shape],
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
    has_image: bool = False,
) -> dict[str, np.ndarray]:
    """With `has_image`, another input is one, so that `mean` and `std` have a use."""
    feeds: dict[str, np.ndarray] = {}
    for text in arguments:
        is_unnamed = "=" not in text or Path(text).exists()
        if is_unnamed and text.lower().endswith(".pb"):
            ((name, array),) = read_arrays(Path(text)).items()
            found = {_input_of_tensor(name, text, session): array}
        elif is_unnamed and text.lower().endswith(".npz"):
            found = read_arrays(Path(text))
            if len(session.inputs) == 1 and list(found) == ["arr_0"]:  # np.savez(path, x)
                found = {session.inputs[0].name: found["arr_0"]}
        else:
            info, file = named(text, session._program, "--input")
            if holds_arrays(file):
                found = {info.name: _only_array(Path(file), info.name)}
            else:
                image, steps = read_image(Path(file), info, shapes.get(info.name), mean, std)
                note(f"{info.name}: {steps}")
                found, has_image = {info.name: image}, True
        if twice := feeds.keys() & found.keys():
            raise InputError(f"the input {min(twice)!r} is given twice")
        feeds |= found
    if (mean or std) and not has_image:
        raise InputError("--mean and --std apply to images only, and no --input is an image")
    for name in feeds.keys() & shapes.keys():
        if feeds[name].shape != shapes[name]:
            raise InputError(
                f"--shape makes {name!r} {format_shape(shapes[name])}, "
                f"but its file holds {format_shape(feeds[name].shape)}"
            )
    return feeds


def _input_of_tensor(name: str, file: str, session: Session) -> str:
    """ONNX's test data leaves some tensors unnamed, in files numbered by the model's inputs."""
    if any(info.name == name for info in session._program.inputs):
        return name
    numbered = {f"input_{i}": info.name for i, info in enumerate(session.inputs)}
    return numbered.get(name) or named(file, session._program, "--input")[0].name


def _only_array(path: Path, name: str) -> np.ndarray:
    arrays = read_arrays(path)
    if name not in arrays and len(arrays) != 1:
        raise InputError(f"{path} has no array {name!r}; it has {', '.join(map(repr, arrays))}")
    return arrays[name] if name in arrays else next(iter(arrays.values()))
