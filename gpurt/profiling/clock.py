"""Times steps where they run: after their real predecessors, on real data, with real caches."""

import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gpurt.backends.base import Replay
from gpurt.compiler.plan import Step, Transfer
from gpurt.profiling.latency import host_seconds
from gpurt.runtime.loaded_plan import LoadedPlan
from gpurt.runtime.recordings import record

_WINDOW = 32  # steps; recording every prefix of a window costs its length squared
_FEWEST_ROUNDS = 5
_HEAD_START = 200e-6  # seconds of queued work that let the host get ahead of the device
_LONGEST_LEAD_IN = 32


class Stopwatch:
    """All results are in seconds."""

    def __init__(self, loaded: LoadedPlan, values: Mapping[str, Any]) -> None:
        self._loaded, self._values = loaded, values
        self._steps = loaded.plan.steps
        runs = itertools.groupby(self._steps, lambda step: step.launcher)
        self._stretches = [list(run) for _, run in runs]
        self._linear = [record(stretch) for stretch in self._stretches]
        self._lead_in = 0  # replays
        self._first_step = record(self._steps[:1])
        if len(self._stretches) == 1 and _launches_overlap(self._steps[0]):
            replay = min(self.linear() for _ in range(3))
            feed = min(self._on_host(lambda: loaded.feed(values)) for _ in range(3))
            self._lead_in = min(int((_HEAD_START + 2 * feed) / replay) + 1, _LONGEST_LEAD_IN)

    def linear(self) -> float:
        """One replay of all the steps in order."""
        self._start()
        return sum(map(_time, self._stretches, self._linear))

    def as_executed(self) -> float:
        """One replay under the plan's own executor."""
        self._start()
        if len(self._stretches) == 1:
            return _time(self._stretches[0], self._loaded.replay)
        return self._on_host(self._loaded.replay)

    def steps(self, rounds: int, seconds: float) -> np.ndarray:
        """[round, step]. It stops early once `seconds` have passed."""
        measures = list(self._measures())
        return sample(lambda: self._round(measures), rounds, seconds)

    def _measures(self) -> Iterator[tuple[list[Step], Replay, list[Replay]]]:
        """Parts of the plan, each with its replay and, if its steps overlap, its prefixes."""
        for stretch in self._stretches:
            if not _launches_overlap(stretch[0]):
                yield from (([step], record([step]), []) for step in stretch)
                continue
            for first in range(0, len(stretch), _WINDOW):
                window = stretch[first : first + _WINDOW]
                # A later window starts by repeating a step, which takes the cost of the launch.
                lead = stretch[first - 1 : first] if first else []
                ends = range(1 - len(lead), len(window) + 1)
                yield window, record(window), [record([*lead, *window[:n]]) for n in ends]

    def _round(self, measures: Sequence[tuple[list[Step], Replay, list[Replay]]]) -> list[float]:
        times: list[float] = []
        self._start()
        for position, (part, replay, prefixes) in enumerate(measures):
            if not prefixes:
                times.append(_time(part, replay))
                continue
            # A step takes as long as its prefix takes longer than the one before.
            ends = [0.0] * (len(part) + 1 - len(prefixes))
            for prefix in prefixes:
                self._start()
                for _, earlier, _ in measures[:position]:
                    earlier()
                ends.append(part[0].backend.time(prefix))
            times += np.diff(ends).tolist()
        return times

    def _start(self) -> None:
        """Keeps the device busy, so that its clock does not count the host's time to launch."""
        for _ in range(self._lead_in):
            self._linear[0]()
        self._loaded.feed(self._values)
        if self._lead_in:
            # On a shared GPU, the turn from copying to computing can wait for another process.
            self._first_step()

    def _on_host(self, replay: Replay) -> float:
        return host_seconds(replay, self._loaded.plan.backends.values())


def sample(measure: Callable[[], Any], rounds: int, seconds: float) -> np.ndarray:
    """Up to `rounds` results of `measure`, after one that warms up."""
    measure()
    results, deadline = [], time.perf_counter() + seconds
    for done in range(rounds):
        if done >= _FEWEST_ROUNDS and time.perf_counter() > deadline:
            break
        results.append(measure())
    return np.array(results)


def _launches_overlap(step: Step) -> bool:
    """In a CUDA graph a kernel starts before the last has ended, so only graphs can be timed."""
    return step.backend.name.partition(":")[0] == "cuda" and not isinstance(step.task, Transfer)


def _time(steps: Sequence[Step], replay: Replay) -> float:
    task = steps[0].task
    if not isinstance(task, Transfer):
        return steps[0].backend.time(replay)
    # It passes through the host, so no device's clock sees all of it.
    task.origin.finish()
    start = time.perf_counter()
    replay()
    task.target.finish()
    return time.perf_counter() - start
