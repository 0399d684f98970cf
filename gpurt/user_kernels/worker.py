"""Runs functions in a child process, which is all that a kernel's crash or hang takes down."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from gpurt.backends.gpu import forks
from gpurt.errors import Error
from gpurt.validation.trial import KernelCrashError

COMPILING_SECONDS = 3600  # for work that is slow, but runs no untried kernel

_Result = TypeVar("_Result")


class Worker:
    """Its process starts with the first call, and again after a crash."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._stop: Callable[[], object] = lambda: None

    def call(self, seconds: float, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """Raises what the function raises of gpurt's errors, or KernelCrashError."""
        request = pickle.dumps((function, arguments))
        with self._lock:
            try:
                result, error = self._answer(request, seconds)
            except BaseException:
                self.stop()
                raise
            if isinstance(error, KernelCrashError):
                self.stop()
        if error:
            raise error
        return result  # type: ignore[no-any-return]

    def stop(self) -> None:
        self._process = None
        self._stop()

    def _answer(self, request: bytes, seconds: float) -> Any:
        process = self._process = self._process or self._started()
        assert process.stdin and process.stdout  # noqa: PT018
        late = threading.Event()

        def give_up() -> None:
            late.set()
            process.kill()

        timer = threading.Timer(seconds, give_up)
        timer.start()
        try:
            process.stdin.write(request)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(5)
            if late.is_set():
                raise KernelCrashError(f"it did not finish in {seconds:g} s") from None
            raise KernelCrashError(f"its process ended with {_cause(process.returncode)}") from None
        finally:
            timer.cancel()

    def _started(self) -> "subprocess.Popen[bytes]":
        paths = os.pathsep.join(map(os.path.abspath, sys.path))
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            env=os.environ | {"PYTHONPATH": paths},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._stop = forks.finalize(self, _end, process)
        return process


def _end(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    with contextlib.suppress(OSError), process:  # which closes its pipes, and waits
        pass


def _cause(status: int | None) -> str:
    if status is not None and status < 0:
        return f"signal {-status} ({signal.strsignal(-status)})"
    return f"status {status}"


_WORKERS: dict[tuple[int, str], Worker] = {}


def worker_for(backend: str) -> Worker:
    """One for each backend, since some drivers cannot share a process."""
    return _WORKERS.setdefault((os.getpid(), backend), Worker())


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # for a kernel's printf
    while True:
        try:
            function, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            os._exit(0)
        try:
            answer: tuple[Any, Exception | None] = function(*arguments), None
        except (Error, MemoryError) as error:
            answer = None, error
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
