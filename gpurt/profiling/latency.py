"""Times whole runs."""

import statistics
import time
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any

from gpurt.backends.base import Backend, Replay
from gpurt.inspection.description import plans_of_run
from gpurt.ir.dims import current
from gpurt.runtime.loaded_plan import LoadedPlan
from gpurt.runtime.session import Session

Feeds = Mapping[str, Any]

_FEWEST_RUNS, _MOST_RUNS = 3, 1000


def end_to_end_seconds(session: Session, feeds: Feeds) -> float:
    """A cache gets its length back, so that every run does the same work."""
    shapes = {slot: slot.shape for slot in session._state.slots.values() if slot.grows}
    began = time.perf_counter()
    session.run(feeds)
    seconds = time.perf_counter() - began
    for slot, shape in shapes.items():
        slot.shape = shape
    return seconds


def device_seconds(session: Session, feeds: Feeds) -> float:
    """The sum over the run's plans, each timed once its inputs lie on the device."""
    seconds = []

    def execute(loaded: LoadedPlan, values: Feeds) -> dict[str, Any]:
        loaded.feed(values)
        seconds.append(_replay_seconds(loaded))
        return loaded.fetch()

    session._run(feeds, execute)
    return sum(seconds)


def _replay_seconds(loaded: LoadedPlan) -> float:
    """By the device's clock, or by the host's where a plan spans several."""
    backends = {step.backend for step in loaded.plan.steps}
    if len(backends) == 1:
        return backends.pop().time(loaded.replay)
    return host_seconds(loaded.replay, backends)


def host_seconds(work: Replay, backends: Collection[Backend]) -> float:
    """From when the backends are idle until they have finished `work`."""
    for backend in backends:
        backend.finish()
    began = time.perf_counter()
    work()
    for backend in backends:
        backend.finish()
    return time.perf_counter() - began


def visit_of(loaded: LoadedPlan) -> Hashable:
    """A loop may take one plan through several shapes, and each has its own rows."""
    steps = loaded.plan.steps
    return loaded.plan, *(current(x.shape) for s in steps for x in (*s.inputs, *s.outputs))


def runs_within(seconds: float, session: Session, feeds: Feeds) -> int:
    return min(max(int(seconds / end_to_end_seconds(session, feeds)), _FEWEST_RUNS), _MOST_RUNS)


def median_ms(
    measure: Callable[[Session, Feeds], float], session: Session, feeds: Feeds, runs: int
) -> float:
    return 1e3 * statistics.median(measure(session, feeds) for _ in range(runs))


def devices_used(session: Session, feeds: Feeds) -> str:
    """The backends on which a run has steps, with their devices' names."""
    steps = (step for plan in plans_of_run(session, feeds) for step in plan.steps)
    used = {step.backend.name: step.backend.info.name for step in steps}
    return ", ".join(f"{name} ({device})" for name, device in used.items()) or "none needed"
