"""The Session: a model, loaded onto backends."""

import functools
import logging
import math
import operator
import os
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import numpy as np
import numpy.typing as npt

from gpurt.backends.base import DIRECT_BYTES, BackendOptions, Precision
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
from gpurt.ir.types import DTYPES, NARROW_FLOATS, DType, Shape
from gpurt.ops.builder import Constants
from gpurt.ops.program import Program
from gpurt.runtime.async_runs import AsyncRuns, Collect, failing
from gpurt.runtime.backend_choice import choose_backends
from gpurt.runtime.executors import EXECUTORS
from gpurt.runtime.fallbacks import FallbackLog
from gpurt.runtime.feeds import checked_feeds
from gpurt.runtime.host_memory import loading, out_of_memory
from gpurt.runtime.max_shapes import compile_up_to
from gpurt.runtime.node_keys import check_keys, inherited_keys
from gpurt.runtime.overlapped import OverlappedRun
from gpurt.runtime.progress import show_progress
from gpurt.runtime.race import race
from gpurt.runtime.recordings import Observer
from gpurt.runtime.runner import Execute, Runner
from gpurt.runtime.segments import Segments
from gpurt.runtime.state import State

log = logging.getLogger("gpurt")

_MOST_ELEMENTS = 1 << 56  # so that their bytes fit a size_t

_Result = TypeVar("_Result")


class Session:
    """Runs one model. Threads may share it: their kernels take turns, and their copies overlap.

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
        self._lock, self._async_runs = threading.RLock(), AsyncRuns(self._lost_in_a_fork)
        self._running: set[int] = set()  # the threads within `run`
        self._why_closed = "this session is closed"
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
        if self._state.slots:
            self._async_runs.wait_for_launches()
        thread = threading.get_ident()
        try:
            self._running.add(thread)
            if len(self._running) == 1 or observer is not None:
                return self._run(inputs, None, observer)
            return self._run_beside_others(inputs)
        except MemoryError as error:
            raise out_of_memory(error) from None
        finally:
            self._running.discard(thread)

    def run_async(self, inputs: Mapping[str, Any]) -> Future[dict[str, Any]]:
        """Queues a run, and gives a future of its outputs or its error. Futures end in order.

        It returns once it has taken the inputs, so they may be overwritten at once. That copy
        overlaps the kernels of earlier runs. With four runs unfinished, it waits for the oldest.
        """
        uploads, has_started = self._open_runner().uploads, False
        try:
            feeds = checked_feeds(self._program, inputs, self._state.slots)
            run = OverlappedRun(uploads, feeds, is_async=True)
            launch: Callable[[], Collect] = functools.partial(self._launch, run)
            if has_started := bool(feeds.on_device):  # only this thread knows their stream
                self._async_runs.wait_for_launches()
                collect = launch()
                launch = lambda: collect  # noqa: E731
        except Exception as error:
            launch = failing(out_of_memory(error) if isinstance(error, MemoryError) else error)
        return self._async_runs.submit(launch, has_started)

    def empty(self, shape: int | Sequence[int], dtype: npt.DTypeLike = np.float32) -> np.ndarray:
        """A numpy array that the device reads with no staging copy. It outlives the session."""
        sizes, element = _checked_type(shape, dtype)
        backend, nbytes = self._open_runner().uploads.backend, math.prod(sizes) * element.itemsize
        try:
            if nbytes < DIRECT_BYTES:
                return np.empty(sizes, element)
            return backend.host_bytes(nbytes).view(element).reshape(sizes)
        except MemoryError as error:
            raise out_of_memory(error) from None

    def _run(
        self,
        inputs: Mapping[str, Any],
        execute: Execute | None,
        observer: Observer | None = None,
    ) -> dict[str, Any]:
        feeds = checked_feeds(self._program, inputs, self._state.slots)
        return self._in_turn(lambda runner: runner.run(self._program, feeds, execute, observer))

    def _run_beside_others(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        feeds = checked_feeds(self._program, inputs, self._state.slots)
        if feeds.on_device:
            return self._in_turn(lambda runner: runner.run(self._program, feeds, None, None))
        return self._launch(OverlappedRun(self._open_runner().uploads, feeds, is_async=False))()

    def _launch(self, run: OverlappedRun) -> Collect:
        run.await_inputs()
        self._in_turn(lambda runner: run.launch(runner, self._program))
        return run.collect

    def _in_turn(self, work: Callable[[Runner], _Result]) -> _Result:
        with self._lock:
            runner = self._open_runner()
            for backend in runner.compiler.backends.values():
                backend.begin_run()
            try:
                return work(runner)
            except MemoryError as error:
                raise out_of_memory(error) from None

    def reset(self) -> None:
        """Forget the state, so that the next run starts as the first did."""
        self._async_runs.wait_for_launches()
        with self._lock:
            self._state.reset()

    def _open_runner(self) -> Runner:
        if (runner := self._runner) is None:
            raise InputError(self._why_closed)
        return runner

    def close(self) -> None:
        """Wait for the runs of `run_async`, and free the device's memory."""
        self._async_runs.close()
        with self._lock:
            runner, self._runner = self._runner, None
            for backend in runner.compiler.backends.values() if runner else ():
                backend.finish()
            self._state.slots.clear()

    def _lost_in_a_fork(self) -> None:
        """The child lacks the thread that may have held the lock, halfway through a run."""
        self._lock, self._runner = threading.RLock(), None
        self._why_closed = f"this session was forked during `run_async`. {forks.ADVICE}"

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


def _checked_type(shape: Any, dtype: Any) -> tuple[Shape, DType]:
    try:
        sizes = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    except TypeError:
        sizes = None
    if sizes is None or min(sizes, default=0) < 0 or math.prod(sizes) >= _MOST_ELEMENTS:
        raise InputError(
            f"shape must be a tuple of sizes, such as (32, 3, 224, 224), got {shape!r}"
        )
    try:
        if (element := np.dtype(dtype)) in DTYPES:
            return sizes, element
    except (TypeError, ValueError):
        pass
    raise InputError(f"dtype must be one that models take, such as 'float32', got {dtype!r}")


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
