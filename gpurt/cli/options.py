"""The options that commands share. A command takes them all as `options: ModelOptions`."""

import contextlib
import functools
import re
import runpy
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Option

from gpurt.cli.output import note
from gpurt.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from gpurt.ops.program import Program
    from gpurt.runtime.session import Session


def _option(flag: str, metavar: str, help: str) -> Any:
    return Option(flag, metavar=metavar, help=help, show_default=False)


BackendOption = Annotated[
    list[str] | None,
    _option("--backend", "NAME", "cuda, cuda:1, opencl, vulkan or cpu; repeat in order of choice."),
]
PrecisionOption = Annotated[
    str | None, _option("--precision", "tf32|fp16|bf16", "By default, the model's own types.")
]
KernelsOption = Annotated[
    Path | None, _option("--kernels", "DIR", "A folder whose files shadow the built-in kernels.")
]
OpsOption = Annotated[
    list[Path] | None, _option("--ops", "FILE.py", "Run this file first, to register custom ops.")
]
QuickOption = Annotated[
    bool, Option("--quick", help="Only the given values, with no input families or rewrites.")
]
SanitizeOption = Annotated[
    bool, Option("--sanitize", help="Look for races and stray reads, with the API's own tool.")
]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON object.")]


@dataclass(frozen=True, kw_only=True)
class SessionOptions:
    """How to load a model."""

    backends: BackendOption = None
    precision: PrecisionOption = None
    keep_fp32: Annotated[
        list[str] | None,
        _option("--keep-fp32", "KEY", "An op type or a node's name that --precision spares."),
    ] = None
    placements: Annotated[
        list[str] | None, _option("--place", "KEY=BACKEND", "For an op type or a node's name.")
    ] = None
    layouts: Annotated[
        list[str] | None, _option("--layout", "BACKEND=NCHW", "Force a backend's layout.")
    ] = None
    scheduler: Annotated[str, Option(metavar="priority|measured")] = "priority"
    executor: Annotated[
        str | None, _option("--executor", "linear|dataflow|parallel", "By default, the best.")
    ] = None
    planner: Annotated[
        str, _option("--planner", "reuse|bump", "With bump, no tensors share memory.")
    ] = "reuse"
    tune: Annotated[bool, Option("--tune", help="Measure kernel variants.")] = False
    kernels: KernelsOption = None
    ops: OpsOption = None

    @property
    def session_options(self) -> dict[str, Any]:
        """The keyword arguments of `gpurt.Session`."""
        return {
            "backends": self.backends or None,
            "precision": self.precision,
            "keep_fp32": self.keep_fp32 or None,
            "scheduler": self.scheduler,
            "placement": _pairs("--place", "Softmax=cpu", self.placements),
            "executor": self.executor,
            "planner": self.planner,
            "tune": self.tune,
            "kernels": self.kernels,
            "layout": _pairs("--layout", "opencl=NCHW", self.layouts),
        }


@dataclass(frozen=True)
class ModelOptions(SessionOptions):
    """A model, how to load it, and what to feed it."""

    model: Annotated[
        str, Argument(metavar="MODEL", help="The model's file, or hf://owner/repo/file.")
    ]
    input_files: Annotated[
        list[str] | None,
        _option("--input", "[NAME=]FILE", "A .npy, .npz, .pb or image; others are generated."),
    ] = None
    shapes: Annotated[
        list[str] | None, _option("--shape", "[NAME=]1x3x224x224", "For a dynamic input.")
    ] = None
    max_shapes: Annotated[
        list[str] | None,
        _option("--max-shape", "[NAME=]8x3x640x640", "Compile for every shape up to this."),
    ] = None
    mean: Annotated[
        str | None, _option("--mean", "R,G,B", "Subtracted from an image's pixels, in 0..1.")
    ] = None
    std: Annotated[str | None, _option("--std", "R,G,B", "Then divides them.")] = None
    seed: Annotated[int, Option(min=0, help="Of the generated inputs.")] = 0
    states: Annotated[
        list[str] | None,
        _option(
            "--state", "INPUT=OUTPUT", "An input that stays on the device, and its next value."
        ),
    ] = None
    context: Annotated[
        int | None, _option("--context", "N", "Take a decoder's step, at a prompt of N tokens.")
    ] = None
    phase: Annotated[
        str | None, _option("--phase", "token|prompt", "That step: by default, the next token.")
    ] = None
    json: JsonOption = False

    @functools.cached_property
    def _steps(self) -> "dict[Session, Any]":
        """The inputs of each decoder's step that it opened."""
        return {}

    def open_session(self, **overrides: Any) -> "Session":
        from gpurt.frontends.loader import load_program
        from gpurt.runtime.session import Session

        load_ops(self.ops)
        options = self.session_options | overrides
        options["state"] = _pairs("--state", "past=present", self.states)
        if self.context is not None or self.phase is not None:
            return self._open_step(options)
        if not self.max_shapes:
            return Session(self.model, **options)
        program = load_program(self.model)  # for its inputs' names
        largest = _shapes("--max-shape", self.max_shapes, program)
        return Session(program, **options, max_shapes=largest)

    def _open_step(self, options: dict[str, Any]) -> "Session":
        from gpurt.generation.workloads import Phase, opened

        if self.shapes or self.max_shapes or self.mean or self.std:
            raise InputError("--context takes no --shape, --max-shape, --mean or --std")
        inputs, phase = named_arrays(self.input_files), cast(Phase, self.phase)
        session, self._steps[session] = opened(
            self.model, self.context, phase, inputs, options, self.seed
        )
        return session

    def input_shapes(self, session: "Session") -> dict[str, tuple[int, ...]]:
        return _shapes("--shape", self.shapes or [], session._program)

    @property
    def scaling(self) -> tuple[tuple[float, ...] | None, tuple[float, ...] | None]:
        """An image's mean and deviation."""
        return _numbers("--mean", self.mean), _numbers("--std", self.std)

    def feeds(self, session: "Session") -> "dict[str, np.ndarray]":
        """Reads the given inputs and generates the rest. Says on stderr what it did."""
        from gpurt.cli.input_files import read_inputs
        from gpurt.ir.types import format_shape
        from gpurt.runtime.sample_inputs import generate_inputs

        if session in self._steps:
            return dict(self._steps[session])
        shapes = self.input_shapes(session)
        given = read_inputs(session, self.input_files or (), shapes, *self.scaling)
        feeds = generate_inputs(session, given, shapes, self.seed)
        if made := [f"{n} ({format_shape(x.shape)})" for n, x in feeds.items() if n not in given]:
            note(f"generated from seed {self.seed}: {', '.join(made)}")
        return feeds


def load_ops(paths: list[Path] | None) -> None:
    for path in paths or ():
        try:
            with contextlib.redirect_stdout(sys.stderr):  # so that --json stays clean
                runpy.run_path(str(path))
        except Exception as error:
            raise InputError(f"cannot run {path}: {type(error).__name__}: {error}") from error


def named_arrays(texts: list[str] | None) -> "dict[str, np.ndarray]":
    """From NAME=FILE, or from a .npz file that has the names itself."""
    from gpurt.cli.array_files import read_arrays

    arrays: dict[str, np.ndarray] = {}
    for text in texts or ():
        name, _, file = ("", "", text) if Path(text).exists() else text.partition("=")
        found = read_arrays(Path(file or text))
        if name and len(found) != 1:
            raise InputError(f"{file} must hold one array, for {name!r}, and has {len(found)}")
        arrays |= {name: next(iter(found.values()))} if name else found
    return arrays


def _pairs(flag: str, example: str, texts: list[str] | None) -> dict[str, str] | None:
    pairs = {}
    for text in texts or ():
        key, _, value = text.rpartition("=")
        if not key or not value:
            raise InputError(f"{flag} takes a pair such as {example}, got {text!r}")
        pairs[key] = value
    return pairs or None


def _shapes(flag: str, texts: list[str], program: "Program") -> dict[str, tuple[int, ...]]:
    from gpurt.cli.input_files import named

    shapes = {}
    for info, text in (named(text, program, flag) for text in texts):
        if not re.fullmatch(r"[0-9]{1,18}([x,][0-9]{1,18})*", text):
            raise InputError(f"{flag} takes sizes such as 1x3x224x224, got {text!r}")
        shapes[info.name] = tuple(map(int, re.split("[x,]", text)))
    return shapes


def _numbers(flag: str, text: str | None) -> tuple[float, ...] | None:
    try:
        return None if text is None else tuple(map(float, text.split(",")))
    except ValueError:
        raise InputError(f"{flag} takes numbers such as 0.5,0.5,0.5, got {text!r}") from None
