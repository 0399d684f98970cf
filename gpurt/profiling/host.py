"""Says where the host's time goes in `session.run`.

For one run, the session's methods are shadowed by ones that read the clock. The runtime itself has
no timers, so other runs pay nothing.
"""

import contextlib
import functools
import statistics
import threading
import time
import timeit
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, get_args

from gpurt.backends.cpu.backend import NumpyTask
from gpurt.backends.gpu.backend import GpuBackend
from gpurt.backends.tracing import Phase
from gpurt.compiler.plan import Step, Transfer
from gpurt.profiling.latency import Feeds, end_to_end_seconds
from gpurt.runtime.loaded_plan import LoadedPlan
from gpurt.runtime.session import Session

PHASES: tuple[Phase, ...] = get_args(Phase)


class Interval(NamedTuple):
    """A stretch of one thread's time in one phase. Those of a thread never overlap."""

    thread: int  # 0 is the caller's
    phase: Phase
    step: Step | None  # that numpy computes
    start: int  # as from perf_counter_ns
    end: int


class _Hook(NamedTuple):
    owner: object
    method: str
    phase: Phase
    step: Step | None = None


_Mark = tuple[int, _Hook | None, int]  # a thread enters a hook, or leaves its latest, at a time


class HostClock:
    def __init__(self, session: Session, feeds: Feeds) -> None:
        self._session, self._feeds = session, feeds
        self._hooks = list(_hooks(session, feeds))
        self.phases = [x for x in PHASES if x != "numpy" or x in (h.phase for h in self._hooks)]

    def run(self) -> list[Interval]:
        marks: list[_Mark] = []
        with contextlib.ExitStack() as stack:
            for hook in self._hooks:
                timed = _timed(getattr(hook.owner, hook.method), hook, marks)
                stack.enter_context(shadowed(hook.owner, hook.method, timed))
            end_to_end_seconds(self._session, self._feeds)
        return list(_intervals(marks))

    def microseconds(self) -> dict[str, float]:
        """Of one run, by phase, on the caller's thread, and without the time to read the clock."""
        totals: dict[str, float] = dict.fromkeys(self.phases, 0.0)
        cost = _nanoseconds_per_mark()
        for x in self.run():
            if x.thread == 0:
                totals[x.phase] += max(x.end - x.start - cost, 0) / 1e3
        return totals


def typical(runs: Sequence[Mapping[str, float]], total: float) -> dict[str, float]:
    """The mean of the tenth of the runs that took nearest to `total`.

    Each phase's own median would add up to less. So might their median run, on a busy machine:
    there runs are either quick or slow, and a median can fall on either side.
    """
    ordered, count = sorted(runs, key=lambda run: sum(run.values())), max(len(runs) // 10, 1)
    totals = [sum(run.values()) for run in ordered]
    starts = range(len(runs) - count + 1)
    first = min(starts, key=lambda i: abs(statistics.fmean(totals[i : i + count]) - total))
    nearest = ordered[first : first + count]
    return {phase: statistics.fmean(run[phase] for run in nearest) for phase in runs[0]}


@contextlib.contextmanager
def shadowed(owner: object, name: str, value: object) -> Iterator[None]:
    was_its_own, before = name in vars(owner), getattr(owner, name)
    try:
        setattr(owner, name, value)
        yield
    finally:
        if was_its_own:
            setattr(owner, name, before)
        else:
            vars(owner).pop(name, None)


def _hooks(session: Session, feeds: Feeds) -> Iterator[_Hook]:
    plans: dict[LoadedPlan, None] = {}

    def execute(loaded: LoadedPlan, values: Feeds) -> dict[str, Any]:
        plans[loaded] = None
        return loaded.run(values)

    session._run(feeds, execute)
    runner = session._open_runner()
    yield _Hook(session, "run", "checks")
    yield _Hook(runner, "run", "planning")
    for backend in runner.compiler.backends.values():
        yield from _marked_methods(backend)
        if isinstance(backend, GpuBackend):
            yield from _marked_methods(backend.queue)
    for loaded in plans:
        steps = loaded.plan.steps
        yield from (_Hook(s.task, "run", "numpy", s) for s in steps if type(s.task) is NumpyTask)
        if loaded.plan.executor == "parallel" and any(type(s.task) is Transfer for s in steps):
            yield _Hook(loaded, "replay", "waiting")  # for the other backends' threads


def _marked_methods(owner: object) -> Iterator[_Hook]:
    for name in dir(type(owner)):
        if phase := getattr(getattr(type(owner), name), "phase", None):
            yield _Hook(owner, name, phase)


def _timed(method: Callable[..., Any], hook: _Hook, marks: list[_Mark]) -> Callable[..., Any]:
    add, thread, now = marks.append, threading.get_ident, time.perf_counter_ns

    def timed(*arguments: Any, **keywords: Any) -> Any:
        add((thread(), hook, now()))
        try:
            return method(*arguments, **keywords)
        finally:
            add((thread(), None, now()))

    return timed


def _intervals(marks: Sequence[_Mark]) -> Iterator[Interval]:
    """Time counts for the innermost hook."""
    for number, thread in enumerate(dict.fromkeys(mark[0] for mark in marks)):
        entered: list[_Hook] = []
        since = 0
        for _, hook, at in (mark for mark in marks if mark[0] == thread):
            if entered:
                yield Interval(number, entered[-1].phase, entered[-1].step, since, at)
            entered, since = [*entered, hook] if hook else entered[:-1], at


@functools.cache
def _nanoseconds_per_mark() -> float:
    def nothing() -> None:
        pass

    def cost(function: Callable[[], None]) -> float:
        return min(timeit.repeat(function, number=100, repeat=5)) * 1e9 / 100

    return (cost(_timed(nothing, _Hook(None, "", "checks"), [])) - cost(nothing)) / 2
