"""What a backend tells the profiler. None of it costs a run anything until it is asked for."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

Phase = Literal["checks", "planning", "staging", "copies", "launch", "waiting", "numpy"]
COPIES = "copies"  # the track of all that is no kernel
UPLOAD, DOWNLOAD, COPY = "host to device", "device to host", "device to device"

_Method = TypeVar("_Method", bound=Callable[..., Any])


def phase(name: Phase) -> Callable[[_Method], _Method]:
    """Says what the host does in a method of a backend or a queue. The method stays as it is."""

    def marked(method: _Method) -> _Method:
        method.__dict__["phase"] = name
        return method

    return marked


@dataclass(frozen=True)
class LaunchInfo:
    """A kernel's launch and resources. None stands for what the API does not tell."""

    kernel: str  # as other tools see it
    grid: int  # workgroups
    workgroup: int  # threads
    registers: int | None = None  # of a thread
    spilled_bytes: int | None = None  # of a thread: its spills, and arrays that fit no registers
    shared_bytes: int | None = None  # of a workgroup, static and dynamic
    occupancy: float | None = None  # the share of a unit's threads that its resources allow


class Span(NamedTuple):
    track: str
    what: object  # the task of a kernel, or the direction of a copy
    start: int  # nanoseconds
    end: int


Timers = Callable[[], Iterable[Span]]  # read once the work has ended, in the device's own time


def stream_track(number: int) -> str:
    return f"stream {number}"


class Trace:
    """The work of one queue, as its device's clock saw it."""

    def __init__(self, finish: Callable[[], None]) -> None:
        self._finish = finish
        self._unread: dict[Timers, int] = {}  # with the time at which the host queued their work
        self._spans: list[Span] = []
        self._lags: list[int] = []

    def add(self, timers: Timers) -> None:
        """Call it just before queueing the work that they time."""
        if timers in self._unread:  # a recording that runs again overwrites its timers
            self._read()
        self._unread[timers] = time.perf_counter_ns()

    def take(self) -> list[Span]:
        """Waits for the work, and gives it in the time of `perf_counter_ns`.

        The two clocks are matched by the work that started soonest after it was queued.
        """
        self._read()
        spans, lag = self._spans, max(self._lags, default=0)
        self._spans, self._lags = [], []
        return [span._replace(start=span.start + lag, end=span.end + lag) for span in spans]

    def _read(self) -> None:
        self._finish()
        for timers, queued in self._unread.items():
            if spans := list(timers()):
                self._spans += spans
                self._lags.append(queued - min(span.start for span in spans))
        self._unread.clear()
