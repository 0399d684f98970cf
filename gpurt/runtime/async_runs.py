"""The queue behind `run_async`: one thread launches the runs, and another awaits their results.

So the device has its next run before the last one's outputs are copied out.
"""

import atexit
import functools
import logging
import os
import threading
import weakref
from _thread import LockType
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from gpurt.backends.threads import Worker
from gpurt.errors import DeviceError, InputError

MOST_RUNS = 4  # unfinished at once

Outputs = dict[str, Any]
Collect = Callable[[], Outputs]
Launch = Callable[[], Collect]

log = logging.getLogger("gpurt")


class _Threads(NamedTuple):
    launcher: Worker  # it never waits for the other, whose callbacks may wait for it
    collector: Worker


class AsyncRuns:
    def __init__(self, on_fork: Callable[[], None]) -> None:
        """`on_fork` is a method, which a child calls if it was forked with runs unfinished."""
        self._on_fork, self._is_closed = weakref.WeakMethod(on_fork), False
        self._clear()

    def _clear(self) -> None:
        self._threads: _Threads | None = None
        self._admission = threading.Lock()
        # Each is held until its run ends. Ctrl-C would make a semaphore lose count.
        self._unfinished = deque[LockType]()

    def submit(self, launch: Launch, has_started: bool = False) -> Future[Outputs]:
        future, ended = _Future(self), threading.Lock()
        ended.acquire()
        if has_started:
            future.set_running_or_notify_cancel()
        while True:
            with self._admission:
                if self._is_closed:
                    raise InputError("this session is closed")
                launcher, collector = self._threads or self._start()
                while self._unfinished and not self._unfinished[0].locked():
                    self._unfinished.popleft()
                # Its own threads would wait for themselves.
                if len(self._unfinished) < MOST_RUNS or _is_on(launcher) or _is_on(collector):
                    launcher.jobs.put(functools.partial(_launch, launch, future, ended, collector))
                    self._unfinished.append(ended)
                    return future
                oldest = self._unfinished[0]
            with oldest:
                pass

    def _start(self) -> _Threads:
        threads = _Threads(Worker(), Worker())
        _close_at_exit()
        _started.add(self)
        self._threads = threads
        return threads

    def wait_for_launches(self) -> None:
        if (threads := self._threads) and not _is_on(threads.launcher):
            threads.launcher.wait()

    def close(self) -> None:
        """Takes no more runs, and waits for those that it has, and for their callbacks."""
        with self._admission:
            self._is_closed, threads = True, self._threads
        if threads is None or _is_on(threads.launcher):
            return
        threads.launcher.wait()
        if _is_on(threads.collector):
            reached: list[bool] = []
            threads.collector.jobs.put(functools.partial(reached.append, True))
            self._collect_until(lambda: bool(reached))
        else:
            threads.collector.wait()
            self._threads = None

    def _collect_until(self, is_done: Callable[[], bool]) -> None:
        """A callback that waits for later runs must collect them itself."""
        if (threads := self._threads) and _is_on(threads.collector):
            while not is_done() and (job := threads.collector.jobs.get()):
                job()

    def _after_fork(self) -> None:
        if any(ended.locked() for ended in self._unfinished) and (method := self._on_fork()):
            method()
        self._clear()


class _Future(Future[Outputs]):
    """Waiting for it cannot hang in a callback or in a forked child."""

    def __init__(self, runs: AsyncRuns) -> None:
        super().__init__()
        self._runs, self._process = runs, os.getpid()

    def result(self, timeout: float | None = None) -> Outputs:
        self._before_waiting(timeout)
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._before_waiting(timeout)
        return super().exception(timeout)

    def _before_waiting(self, timeout: float | None) -> None:
        if self._process != os.getpid() and not self.done():
            raise DeviceError("this run belongs to the process that forked this one")
        if timeout != 0:
            self._runs._collect_until(self.done)


def _is_on(worker: Worker) -> bool:
    return threading.current_thread() is worker.thread


def failing(error: BaseException) -> Callable[[], Any]:
    def fail() -> None:
        raise error

    return fail


def _launch(launch: Launch, future: _Future, ended: LockType, collector: Worker) -> None:
    try:
        is_wanted = future.running() or future.set_running_or_notify_cancel()
        collect = launch() if is_wanted else None
    except BaseException as error:
        collect = failing(error)
    collector.jobs.put(functools.partial(_collect, collect, future, ended))


def _collect(collect: Collect | None, future: _Future, ended: LockType) -> None:
    try:
        if collect is not None:
            _resolve(future, collect)
    except BaseException:  # such as SystemExit, which a future lets through
        log.exception("a callback of run_async failed")
    finally:
        ended.release()


def _resolve(future: _Future, collect: Collect) -> None:
    try:
        outputs = collect()
    except BaseException as error:
        future.set_exception(error)
    else:
        future.set_result(outputs)


_started = weakref.WeakSet[AsyncRuns]()


def _for_all(method: Callable[[AsyncRuns], None]) -> None:
    for runs in list(_started):
        method(runs)


@functools.cache
def _close_at_exit() -> None:
    """Registered late, so that it comes before the finalizers of the devices' queues."""
    atexit.register(_for_all, AsyncRuns.close)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _for_all(AsyncRuns._after_fork))
