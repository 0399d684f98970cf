"""A process for trials, which a mutant may crash, hang or corrupt."""

import multiprocessing
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any


def _serve(pipe: Connection) -> None:
    while True:
        function, argument = pipe.recv()
        result = function(argument, lambda note: pipe.send((False, note)))
        signal.setitimer(signal.ITIMER_PROF, 0)
        pipe.send((True, result))


class Worker:
    """It serves many trials, since a driver takes longer to start than most mutants to die."""

    def __init__(self) -> None:
        self._process: Any = None

    @property
    def is_fresh(self) -> bool:
        return self._process is None

    def call(self, function: Callable[[Any, Any], Any], argument: Any) -> tuple[Any, Any]:
        """The result, or "crashed" or "hung", and the last note that the function left."""
        if self.is_fresh:
            context = multiprocessing.get_context("forkserver")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
            self._process.start()
            theirs.close()
        note = None
        try:
            self._pipe.send((function, argument))
            while not (message := self._pipe.recv())[0]:
                note = message[1]
        except (EOFError, ConnectionError):
            self._process.join()
            has_hung = self._process.exitcode == -signal.SIGPROF
            self.stop()
            return "hung" if has_hung else "crashed", note
        return message[1], note

    def stop(self) -> None:
        if not self.is_fresh:
            self._process.kill()
            self._process.join()
            self._process = None
