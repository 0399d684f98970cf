"""The Session: a model, loaded onto backends."""

import functools
import logging
import os
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from gpurt.backends.base import BackendOptions, Precision
from gpurt.backends.cpu.reference import evaluate
from gpurt.backends.gpu import forks
from gpurt.compiler.layout.coordinates import coordinate_names
from gpurt.compiler.layout.precision import Exemptions
from gpurt.compiler.memory.packing import PLANNERS
from gpurt.compiler.pipeline import Compiler
from gpurt.compiler.schedule.costs import Costs
from gpurt.compiler.tuning.tuner import Tuner
from gpurt.errors import InputError
from gpurt.frontends.loader import Model, load_program
from gpurt.ir.graph import ValueInfo
from gpurt.ir.types import NARROW_FLOATS
from gpurt.ops.builder import Constants
from gpurt.ops.program import Program
from gpurt.runtime.backend_choice import choose_backends
from gpurt.runtime.executors import EXECUTORS
from gpurt.runtime.fallbacks import FallbackLog
from gpurt.runtime.feeds import checked_feeds
from gpurt.runtime.host_memory import loading, out_of_memory
from gpurt.runtime.max_shapes import compile_up_to
from gpurt.runtime.node_keys import check_keys, inherited_keys
from gpurt.runtime.progress import show_progress
from gpurt.runtime.race import race
from gpurt.runtime.recordings import Observer
from gpurt.runtime.runner import Execute, Runner
from gpurt.runtime.segments import Segments
from gpurt.runtime.state import State

log = logging.getLogger("gpurt")


class Session:
    """Runs one model. It is safe to share among threads, which then take turns.

    It pickles as its model and options, and so is compiled anew where it is unpickled.

    Args:
        model: A path, a file's bytes, an `onnx.ModelProto` or a `gpurt.Graph`.
        backends: In order of preference, as ["cuda:1", "opencl", "cpu"]. A list is strict; None
            takes the best device, with numpy for what that cannot run.
        precision: None keeps the model's types and true fp32; or "tf32", "fp16" or "bf16".
        scheduler: "priority" gives each op the first backend that can run it, and "measured" the
            one on which it finishes earliest.
        placement: Backends for source op types or node names, as {"Softmax": "cpu"}.
        executor: "linear", "dataflow" or "parallel". None takes the best for each plan.
        tune: Measure kernel variants, and keep the choices in the cache for all later sessions.
        kernels: A folder whose files shadow the built-in kernel files.
        layout: Forces the layout of features, as {"opencl": "NCHW"}.
        planner: "reuse" lets tensors share memory. "bump" does not, which helps in debugging.
        keep_fp32: Source op types or node names that `precision` does not apply to.
        max_shapes: The inputs' largest shapes, by name. It compiles at load for every shape up to
            these, so that no run has to. Larger ones still run.
        state: Inputs that stay on the device, each with the output that is its next value, as
            {"past": "present"}. They start empty or at zero, and runs neither need nor return them.
    """

    @loading()
    def __init__(
        self,
        model: Model,
        backends: Sequence[str] | None = None,
        precision: Precision = None,
        scheduler: Literal["priority", "measured"] = "priority",
        placement: Mapping[str, str] | None = None,
        executor: Literal["linear", "dataflow", "parallel"] | None = None,
        tune: bool = False,
        kernels: str | os.PathLike[str] | None = None,
        *,
        layout: Mapping[str, str] | None = None,
        planner: Literal["reuse", "bump"] = "reuse",
        keep_fp32: Collection[str] | None = None,
        max_shapes: Mapping[str, Sequence[int]] | None = None,
        state: Mapping[str, str] | None = None,
    ) -> None:
        self._arguments = _portable({k: v for k, v in locals().items() if k != "self"})
        _check_choice("precision", precision, (None, "tf32", *NARROW_FLOATS))
        _check_choice("scheduler", scheduler, ("priority", "measured"))
        _check_choice("executor", executor, (None, *EXECUTORS))
        _check_choice("planner", planner, tuple(PLANNERS))
        self._program = load_program(model)
        kept = _kept_keys(self._program, keep_fp32)
        if kept and not precision:
            log.warning("keep_fp32 changes nothing here, as no precision is asked for")
        options = BackendOptions(
            precision=precision,
            kernels=None if kernels is None else Path(kernels),
            progress=show_progress,
        )
        chosen = choose_backends(self._program, options, backends, placement, layout)
        for name, backend in chosen.backends.items():
            # As the first choice numpy stands in for a device. Beside one, rounding gains nothing.
            if backend.name == "cpu" and name != chosen.preference[0]:
                backend.narrows_floats = False
        first = chosen.backends[chosen.preference[0]]
        self._state = held = State(self._program, {} if state is None else state, first)
        given = [x for x in self._program.inputs if x.name not in held.slots]
        self.inputs: list[ValueInfo] = [x for x in given if x.name not in self._program.defaults]
        self.outputs = [y for y in self._program.outputs if y.name not in held.outputs]
        compiler = Compiler(
            chosen.backends,
            chosen.preference,
            Constants(evaluate),
            chosen.placement,
            executor,
            planner,
            Tuner(measure=tune),
            Costs(race) if scheduler == "measured" else None,
            Exemptions(kept, frozenset(coordinate_names(self._program)), precision)
            if precision
            else None,
            held.formats,
        )
        fallbacks = FallbackLog(first) if backends is None else None
        segments = Segments(compiler, fallbacks)
        segments.main = self._program
        self._runner: Runner | None = Runner(segments, held if state else None)
        forks.never_freed_in_a_child.add(self._runner)
        self._lock = threading.RLock()
        shapes = {x.name: s for x in given if (s := x.static_shape) is not None}
        if max_shapes is not None:
            compile_up_to(self._runner, self._program, max_shapes, held)
        elif len(shapes) == len(given):
            segment = self._runner.first_segment(self._program, shapes)
            if segment.plan:
                self._runner.load(segment)
        segments.is_loading = False

    def run(self, inputs: Mapping[str, Any], *, observer: Observer | None = None) -> dict[str, Any]:
        """The outputs by name, in the model's order. They belong to the caller.

        numpy arrays in give numpy arrays out. CuPy or DLPack device arrays give CuPy arrays, in
        order with the current stream. An `observer` gets `step_started(step)` and
        `step_ended(step)` for every step, which slows the run down.
        """
        return self._run(inputs, None, observer)

    def _run(
        self,
        inputs: Mapping[str, Any],
        execute: Execute | None,
        observer: Observer | None = None,
    ) -> dict[str, Any]:
        feeds = checked_feeds(self._program, inputs, self._state.slots)
        with self._lock:
            runner = self._open_runner()
            for backend in runner.compiler.backends.values():
                backend.begin_run()
            try:
                return runner.run(self._program, feeds, execute, observer)
            except MemoryError as error:
                raise out_of_memory(error) from None

    def reset(self) -> None:
        """Forget the state, so that the next run starts as the first did."""
        with self._lock:
            self._state.reset()

    def _open_runner(self) -> Runner:
        if self._runner is None:
            raise InputError("this session is closed")
        return self._runner

    def close(self) -> None:
        """Free the device's memory now."""
        with self._lock:
            runner, self._runner = self._runner, None
            for backend in runner.compiler.backends.values() if runner else ():
                backend.finish()
            self._state.slots.clear()

    def __reduce__(self) -> tuple[Callable[[], Self], tuple[()]]:
        return functools.partial(type(self), **self._arguments), ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _portable(arguments: dict[str, Any]) -> dict[str, Any]:
    """With absolute paths, for a process that has another working directory."""
    paths = {
        name: Path(value).absolute()
        for name in ("model", "kernels")
        if isinstance(value := arguments[name], str | os.PathLike) and os.path.exists(value)  # noqa: PTH110 (never raises)
    }
    return arguments | paths


def _check_choice(option: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise InputError(f"{option} must be one of {', '.join(map(repr, choices))}, got {value!r}")


def _kept_keys(program: Program, keys: Collection[str] | None) -> frozenset[str]:
    if keys is None:
        return frozenset()
    is_list = isinstance(keys, Collection) and not isinstance(keys, str | Mapping)
    if not is_list or not all(isinstance(key, str) for key in keys):
        raise InputError(f"keep_fp32 must be a list of names, such as ['Softmax'], got {keys!r}")
    check_keys("keep_fp32", program, keys)
    return frozenset(keys).union(name for name, _ in inherited_keys(program, keys))
