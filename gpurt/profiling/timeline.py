"""Records whole runs as they happen: on the host, and on each device's streams."""

import contextlib
import itertools
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpurt.backends.base import Backend, Task
from gpurt.backends.tracing import COPIES, Span, Trace
from gpurt.profiling.clock import sample
from gpurt.profiling.host import HostClock, Interval, shadowed, typical
from gpurt.profiling.latency import Feeds, end_to_end_seconds
from gpurt.profiling.results import Slice
from gpurt.runtime.executors import EXECUTORS
from gpurt.runtime.loaded_plan import LoadedPlan
from gpurt.runtime.runner import Runner
from gpurt.runtime.segments import Segment
from gpurt.runtime.session import Session

_TRACED_RUNS, _SECONDS_FOR_TRACES = 9, 0.2
_SHORT_RUN = 0.01  # seconds


class TracedRun(NamedTuple):
    host: list[Interval]
    devices: dict[Backend, list[Span]]

    @property
    def nanoseconds(self) -> int:
        return max(x.end for x in self.host) - self.host[0].start

    def copying_us(self) -> float:
        """How long the caller waited while a device copied."""
        waits = [(x.start, x.end) for x in self.host if (x.thread, x.phase) == (0, "waiting")]
        starts, ends = np.array(waits, np.int64).reshape(-1, 2).T
        copies = (x for spans in self.devices.values() for x in spans if x.track == COPIES)
        overlaps = (np.minimum(ends, x.end) - np.maximum(starts, x.start) for x in copies)
        return sum(int(overlap.clip(0).sum()) for overlap in overlaps) / 1e3


class Runs(NamedTuple):
    end_to_end_us: list[float]  # of runs without any timer
    host_us: dict[str, float]
    traced: TracedRun


def time_runs(session: Session, feeds: Feeds, rounds: int, seconds: float) -> Runs:
    """Plain runs take turns with those that time the host, so that any other load falls on both."""
    clock = HostClock(session, feeds)
    is_short = end_to_end_seconds(session, feeds) < _SHORT_RUN

    def pair() -> tuple[float, dict[str, float]]:
        if is_short:  # the run after a timed one finds the caches cold
            end_to_end_seconds(session, feeds)
        return 1e6 * end_to_end_seconds(session, feeds), clock.microseconds()

    pairs = sample(pair, rounds, seconds)
    plain = [us for us, _ in pairs]
    host = typical([phases for _, phases in pairs], statistics.median(plain))
    traced = _median_trace(session, feeds, clock)
    copying = min(traced.copying_us(), host["waiting"])
    host |= {"copies": host["copies"] + copying, "waiting": host["waiting"] - copying}
    return Runs(plain, host, traced)


def _median_trace(session: Session, feeds: Feeds, clock: HostClock) -> TracedRun:
    runner, stack = session._open_runner(), contextlib.ExitStack()
    load, timed = runner.load, set[LoadedPlan]()

    def load_with_timers(segment: Segment) -> LoadedPlan:
        if (loaded := load(segment)) not in timed:
            timed.add(loaded)
            replay = EXECUTORS[loaded.plan.executor](loaded.plan)
            stack.enter_context(shadowed(loaded, "replay", replay))
        return loaded

    def run() -> TracedRun:
        with _tracing(runner) as traces:
            host = clock.run()
            return TracedRun(host, {x: trace.take() for x, trace in traces.items() if trace})

    with stack, shadowed(runner, "load", load_with_timers):
        with _tracing(runner):  # records the replays, which the host's clock then wraps
            end_to_end_seconds(session, feeds)
        runs = sample(run, _TRACED_RUNS, _SECONDS_FOR_TRACES, fewest=1)
    return sorted(runs, key=lambda run: run.nanoseconds)[(len(runs) - 1) // 2]


@contextlib.contextmanager
def _tracing(runner: Runner) -> Iterator[dict[Backend, Trace | None]]:
    with contextlib.ExitStack() as stack:
        yield {x: stack.enter_context(x.tracing()) for x in runner.compiler.backends.values()}


def slices(run: TracedRun, rows: Mapping[Task, tuple[int, str]]) -> list[Slice]:
    """`rows` has the number and the name of each task's row."""
    origin = run.host[0].start

    def made(track: str, what: object, start: int, end: int) -> Slice:
        # A loop that depends on random numbers may run steps that have no row.
        row, name = rows.get(what, (None, what.label)) if isinstance(what, Task) else (None, what)
        return Slice(track, str(name), row, max(start - origin, 0) / 1e3, (end - start) / 1e3)

    found = [
        made(f"host thread {x.thread}" if x.thread else "host", what, x.start, x.end)
        for x in _joined(run.host)
        for what in [x.step.task if x.step else x.phase]
    ]
    for backend, spans in run.devices.items():
        for track, what, start, end in sorted(spans, key=lambda span: (span.track, span.start)):
            found.append(made(f"{backend.name} {track}", what, start, end))
    return found


def _joined(intervals: Sequence[Interval]) -> Iterator[Interval]:
    """A method and one that it calls may be in the same phase."""
    for _, same in itertools.groupby(intervals, lambda x: (x.thread, x.phase, x.step)):
        first, *others = same
        for other in others:
            if other.start > first.end:
                yield first
                first = other
            first = first._replace(end=other.end)
        yield first
