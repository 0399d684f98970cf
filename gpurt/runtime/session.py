"""The Session: a model, loaded onto backends."""

import functools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from gpurt.backends.base import BackendOptions, Precision
from gpurt.backends.cpu.reference import evaluate
from gpurt.compiler.costs import Costs
from gpurt.compiler.packing import PLANNERS
from gpurt.compiler.pipeline import Compiler
from gpurt.compiler.tuner import Tuner
from gpurt.errors import InputError
from gpurt.frontends.loader import Model, load_program
from gpurt.ir.graph import ValueInfo
from gpurt.ops.builder import Constants
from gpurt.runtime.backend_choice import choose_backends
from gpurt.runtime.executors import EXECUTORS
from gpurt.runtime.fallbacks import FallbackLog
from gpurt.runtime.feeds import checked_feeds
from gpurt.runtime.host_memory import loading, out_of_memory
from gpurt.runtime.progress import show_progress
from gpurt.runtime.race import race
from gpurt.runtime.recordings import Observer
from gpurt.runtime.runner import Execute, Runner


class Session:
    """Runs one model. It is safe to share among threads, which then take turns.

    It pickles as its model and options, and so is compiled anew where it is unpickled.

    Args:
        model: A path, a file's bytes, an `onnx.ModelProto` or a `gpurt.Graph`.
        backends: In order of preference, as ["cuda:1", "opencl", "cpu"]. A list is strict; None
            takes the best device, with numpy for what that cannot run.
        precision: None keeps the model's types and true fp32; or "tf32" or "fp16".
        scheduler: "priority" gives each op the first backend that can run it, and "measured" the
            one on which it finishes earliest.
        placement: Backends for source op types or node names, as {"Softmax": "cpu"}.
        executor: "linear", "dataflow" or "parallel". None takes the best for each plan.
        tune: Measure kernel variants, and keep the choices in the cache for all later sessions.
        kernels: A folder whose files shadow the built-in kernel files.
        layout: Forces the layout of features, as {"opencl": "NCHW"}.
        planner: "reuse" lets tensors share memory. "bump" does not, which helps in debugging.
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
    ) -> None:
        self._arguments = _portable({k: v for k, v in locals().items() if k != "self"})
        _check_choice("precision", precision, (None, "tf32", "fp16"))
        _check_choice("scheduler", scheduler, ("priority", "measured"))
        _check_choice("executor", executor, (None, *EXECUTORS))
        _check_choice("planner", planner, tuple(PLANNERS))
        self._program = load_program(model)
        required = [x for x in self._program.inputs if x.name not in self._program.defaults]
        self.inputs: list[ValueInfo] = required
        self.outputs: list[ValueInfo] = list(self._program.outputs)

        shapes = {x.name: (x.dtype, x.static_shape) for x in self._program.inputs}
        static = {
            name: (dtype, shape) for name, (dtype, shape) in shapes.items() if shape is not None
        }
        options = BackendOptions(
            precision=precision,
            kernels=None if kernels is None else Path(kernels),
            progress=show_progress,
        )
        chosen = choose_backends(self._program, options, backends, placement, layout)
        compiler = Compiler(
            chosen.backends,
            chosen.preference,
            Constants(evaluate),
            chosen.placement,
            executor,
            planner,
            Tuner(measure=tune),
            Costs(race) if scheduler == "measured" else None,
        )
        fallbacks = FallbackLog(chosen.backends[chosen.preference[0]]) if backends is None else None
        self._runner: Runner | None = Runner(compiler, fallbacks)
        self._lock = threading.RLock()
        if len(static) == len(shapes):
            segment = self._runner.segment(self._program, static)
            if segment.plan is not None:
                self._runner.load(segment)

    def run(self, inputs: Mapping[str, Any], *, observer: Observer | None = None) -> dict[str, Any]:
        """The outputs by name, in the model's order. They belong to the caller.

        numpy arrays in give numpy arrays out. CuPy or DLPack device arrays give CuPy arrays, in
        order with the current stream. An `observer` gets `step_started(step)` and
        `step_ended(step)` for every step, which slows the run down.
        """
        return self._run(inputs, None, observer)

    def _run(
        self, inputs: Mapping[str, Any], execute: Execute | None, observer: Observer | None = None
    ) -> dict[str, Any]:
        feeds = checked_feeds(self._program, inputs)
        on_device = not all(isinstance(x, np.ndarray) for x in feeds.values())
        with self._lock:
            runner = self._open_runner()
            for backend in runner.compiler.backends.values():
                backend.begin_run()
            execute = execute or (lambda plan, values: plan.run(values, on_device, observer))
            try:
                return _owned(runner.run(self._program, feeds, execute), feeds, on_device)
            except MemoryError as error:
                raise out_of_memory(error) from None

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


def _owned(outputs: dict[str, Any], feeds: Mapping[str, Any], on_device: bool) -> dict[str, Any]:
    """Copies the outputs that are inputs, constants or each other."""
    taken = {id(x) for x in feeds.values()}
    for name, array in outputs.items():
        on_host = isinstance(array, np.ndarray)
        if on_host and on_device:
            import cupy

            outputs[name] = cupy.asarray(array)
        elif id(array) in taken or (on_host and not array.flags.writeable):
            outputs[name] = array.copy()
        taken.add(id(array))
    return outputs
