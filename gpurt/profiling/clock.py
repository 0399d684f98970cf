"""Times steps where they run: after their real predecessors, on real data, with real caches."""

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
from gpurt.runtime.loaded_plan import LoadedPlan
from gpurt.runtime.recordings import in_sequence, record

_WINDOW = 32  # steps; recording every prefix of a window costs its length squared
_LEAD = 8  # steps before a window, which take the cost of the launch and may overlap its own
_LONG_STEP = 200e-6  # seconds, beside which a timer's few microseconds do not matter
_HEAD_START = 200e-6  # seconds of queued work that let the host get ahead of the device
_LONGEST_LEAD_IN = 32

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

    def __init__(self, step: Step) -> None:
        self._step, self.advance = step, record([step])

    def seconds(self, restart: Replay) -> list[float]:
        return [_time([self._step], self.advance)]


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

    def __init__(self, stretch: Sequence[Step], first: int) -> None:
        end, start = min(first + _WINDOW, len(stretch)), max(first - _LEAD, 0)
        self._backend, self._is_first = stretch[0].backend, first == 0
        self._prefixes = [record(stretch[start:n]) for n in range(max(first, 1), end + 1)]
        passed = stretch[start : end if end == len(stretch) else max(end - _LEAD, 0)]
        self.advance = record(passed) if passed else in_sequence([])

    def seconds(self, restart: Replay) -> list[float]:
        ends = [0.0] * self._is_first
        for prefix in self._prefixes:
            restart()
            ends.append(self._backend.time(prefix))
        return [later - earlier for earlier, later in itertools.pairwise(ends)]

    def medians(self, samples: np.ndarray) -> np.ndarray:
        """Of the prefixes and not of their differences, so that they add up to the longest."""
        ends = np.median(samples.cumsum(axis=1), axis=0)
        rising = np.minimum.accumulate(ends[::-1])[::-1].clip(0)
        return np.diff(rising, prepend=0.0)


class Stopwatch:
    def __init__(self, loaded: LoadedPlan, values: Mapping[str, Any]) -> None:
        self._loaded, self._values = loaded, values
        self._steps = loaded.plan.steps
        runs = itertools.groupby(self._steps, lambda step: step.launcher)
        self._stretches = [list(run) for _, run in runs]
        self._linear = [record(stretch) for stretch in self._stretches]
        self._lead_in = 0  # replays
        self._first_step = record(self._steps[:1])
        if len(self._stretches) == 1 and _clock_sees_the_launch(self._steps[0]):
            replay = min(sum(self._in_order()) for _ in range(3))
            feed = min(self._on_host(lambda: loaded.feed(values)) for _ in range(3))
            self._lead_in = min(int((_HEAD_START + 2 * feed) / replay) + 1, _LONGEST_LEAD_IN)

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
        return list(map(_time, self._stretches, self._linear))

    def _as_executed(self) -> float:
        self._start()
        if len(self._stretches) == 1:
            return _time(self._stretches[0], self._loaded.replay)
        return self._on_host(self._loaded.replay)

    def _parts(self) -> Iterator[_Part]:
        shortest = np.min([self._in_order() for _ in range(2)], axis=0)
        for stretch, replay, seconds in zip(self._stretches, self._linear, shortest, strict=True):
            backend = stretch[0].backend
            if isinstance(stretch[0].task, Transfer):
                yield _Alone(stretch[0])
            elif backend.info.is_gpu and seconds < _LONG_STEP * len(stretch):
                yield from (_Prefixes(stretch, first) for first in range(0, len(stretch), _WINDOW))
            elif isinstance(backend, GpuBackend):
                yield _Stamped(stretch, replay)
            else:
                yield from map(_Alone, stretch)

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
        """Keeps the device busy, so that its clock does not count the host's time to launch."""
        for _ in range(self._lead_in):
            self._linear[0]()
        self._loaded.feed(self._values)
        if self._lead_in:
            # On a shared GPU, the turn from copying to computing can wait for another process.
            self._first_step()

    def _on_host(self, replay: Replay) -> float:
        return host_seconds(replay, self._loaded.plan.backends.values())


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


def _clock_sees_the_launch(step: Step) -> bool:
    """CUDA's first event passes while Python still launches. The other APIs start with a kernel."""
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
