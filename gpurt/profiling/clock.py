"""Times steps where they run: after their real predecessors, on real data, with real caches."""

import functools
import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpurt.backends.base import Replay
from gpurt.backends.gpu.backend import GpuBackend
from gpurt.compiler.plan import Step, Transfer
from gpurt.profiling.latency import host_seconds
from gpurt.profiling.timer import Timer, timer_for
from gpurt.runtime.loaded_plan import LoadedPlan
from gpurt.runtime.recordings import in_sequence, record

_WINDOW = 32  # steps; recording every prefix of a window costs its length squared
_LEAD = 8  # steps before a window, which take the cost of the launch and may overlap its own
_LONG_STEP = 200e-6  # seconds, beside which a timer's few microseconds do not matter

_Result = TypeVar("_Result")


class Times(NamedTuple):
    """In seconds, with one sample for each round."""

    steps: np.ndarray  # [round, step]
    medians: np.ndarray  # [step]
    linear: np.ndarray  # one replay of all the steps in order
    as_executed: np.ndarray  # one replay under the plan's own executor


class _Part(ABC):
    """Neighbouring steps, and a way to time them."""

    advance: Replay  # from where this part starts to where the next one does

    @abstractmethod
    def seconds(self, restart: Replay) -> list[float]:
        """For each step. `restart` takes the plan back to where this part starts."""

    def medians(self, samples: np.ndarray) -> np.ndarray:
        return np.asarray(np.median(samples, axis=0))


class _Alone(_Part):
    """A step that the host carries out."""

    def __init__(self, step: Step, timer: Timer) -> None:
        self._timer, self.advance = timer, record([step])

    def seconds(self, restart: Replay) -> list[float]:
        return [self._timer.time(self.advance)]


class _Stamped(_Part):
    """A step takes from the end of the one before to its own, all in one replay."""

    def __init__(self, steps: Sequence[Step], plain: Replay) -> None:
        self._steps, self.advance = steps, plain
        with steps[0].backend.tracing():
            self._timed = record(steps)

    def seconds(self, restart: Replay) -> list[float]:
        with self._steps[0].backend.tracing() as trace:
            self._timed()
            spans = trace.take() if trace else []
        seconds: dict[object, float] = {step.task: 0.0 for step in self._steps}
        kernels = sorted((span for span in spans if span.what in seconds), key=lambda x: x.end)
        last = min((span.start for span in kernels), default=0)
        for span in kernels:
            seconds[span.what] += (span.end - last) * 1e-9
            last = span.end
        return [seconds[step.task] for step in self._steps]


class _Prefixes(_Part):
    """A step takes as long as the replay that ends with it takes longer than the one before.

    A timer between two small kernels would take longer than they do, and stop their overlap.
    """

    def __init__(self, stretch: Sequence[Step], first: int, timer: Timer) -> None:
        end, start = min(first + _WINDOW, len(stretch)), max(first - _LEAD, 0)
        self._timer, self._is_first = timer, first == 0
        self._prefixes = [record(stretch[start:n]) for n in range(max(first, 1), end + 1)]
        passed = stretch[start : end if end == len(stretch) else max(end - _LEAD, 0)]
        self.advance = record(passed) if passed else in_sequence([])

    def seconds(self, restart: Replay) -> list[float]:
        ends = [0.0] * self._is_first
        for prefix in self._prefixes:
            restart()
            ends.append(self._timer.time(prefix))
        return [later - earlier for earlier, later in itertools.pairwise(ends)]

    def medians(self, samples: np.ndarray) -> np.ndarray:
        """Of the prefixes and not of their differences, so that they add up to the longest."""
        ends = np.median(samples.cumsum(axis=1), axis=0)
        rising = np.minimum.accumulate(ends[::-1])[::-1].clip(0)
        return np.diff(rising, prepend=0.0)


class Stopwatch:
    def __init__(self, loaded: LoadedPlan, values: Mapping[str, Any]) -> None:
        self._loaded, self._values = loaded, values
        runs = itertools.groupby(loaded.plan.steps, lambda step: step.launcher)
        self._stretches = [list(run) for _, run in runs]
        self._linear = [record(stretch) for stretch in self._stretches]
        of_backend = functools.cache(timer_for)
        self._timers = [
            _TransferTimer(step.task)
            if isinstance(step.task, Transfer)
            else of_backend(step.backend)
            for step, *_ in self._stretches
        ]
        self._fills_caches = False

    def times(self, rounds: int, seconds: float) -> Times:
        """It stops early once `seconds` have passed. Rows and totals take turns, as load varies."""
        parts = list(self._parts())
        results = sample(
            lambda: (self._round(parts), sum(self._in_order()), self._as_executed()),
            rounds,
            seconds,
        )
        of_parts, linear, as_executed = zip(*results, strict=True)
        samples = [np.array(of_part) for of_part in zip(*of_parts, strict=True)]
        medians = np.hstack([part.medians(x) for part, x in zip(parts, samples, strict=True)])
        return Times(np.hstack(samples), medians, np.array(linear), np.array(as_executed))

    def _in_order(self) -> list[float]:
        self._start()
        return [x.time(replay) for x, replay in zip(self._timers, self._linear, strict=True)]

    def _as_executed(self) -> float:
        self._start()
        if len(self._stretches) == 1:
            return self._timers[0].time(self._loaded.replay)
        return host_seconds(self._loaded.replay, self._loaded.plan.backends.values())

    def _parts(self) -> Iterator[_Part]:
        shortest = np.min([self._in_order() for _ in range(3)], axis=0)
        for i, stretch in enumerate(self._stretches):
            backend, timer = stretch[0].backend, self._timers[i]
            if isinstance(stretch[0].task, Transfer):
                yield _Alone(stretch[0], timer)
            elif backend.info.is_gpu and shortest[i] < _LONG_STEP * len(stretch):
                self._fills_caches = len(self._stretches) == 1
                yield from (_Prefixes(stretch, n, timer) for n in range(0, len(stretch), _WINDOW))
            elif isinstance(backend, GpuBackend):
                yield _Stamped(stretch, self._linear[i])
            else:
                yield from (_Alone(step, timer) for step in stretch)

    def _round(self, parts: Sequence[_Part]) -> list[list[float]]:
        times: list[list[float]] = []

        def restart() -> None:
            self._start()
            for earlier in parts[: len(times)]:
                earlier.advance()

        self._start()
        for part in parts:
            times.append(part.seconds(restart))
        return times

    def _start(self) -> None:
        if self._fills_caches:  # or a prefix would find the weights that the last one left there
            self._linear[0]()
        self._loaded.feed(self._values)


class _TransferTimer:
    """It passes through the host, so no device's clock sees all of it."""

    def __init__(self, transfer: Transfer) -> None:
        self._backends = transfer.origin, transfer.target

    def time(self, replay: Replay) -> float:
        return host_seconds(replay, self._backends)


def sample(
    measure: Callable[[], _Result], rounds: int, seconds: float, fewest: int = 5
) -> list[_Result]:
    """Up to `rounds` results of `measure`, after one that warms up."""
    measure()
    results, deadline = [], time.perf_counter() + seconds
    for done in range(rounds):
        if done >= fewest and time.perf_counter() > deadline:
            break
        results.append(measure())
    return results
