"""Background threads. Ctrl-C can leave a ThreadPoolExecutor's locks held, and these have none."""

import functools
import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue

Job = Callable[[], object]  # it must not raise


class Worker:
    """A thread that takes jobs in order, and ends when it is dropped."""

    def __init__(self) -> None:
        self.jobs = SimpleQueue[Job | None]()
        weakref.finalize(self, self.jobs.put, None).atexit = False
        self.thread = threading.Thread(target=_serve, args=[self.jobs], name="gpurt", daemon=True)
        self.thread.start()

    def wait(self) -> None:
        """Until it has done the jobs so far."""
        done = SimpleQueue[None]()
        self.jobs.put(functools.partial(done.put, None))
        done.get()


def _serve(jobs: SimpleQueue[Job | None]) -> None:
    while job := jobs.get():
        job()
        del job  # or it would keep its session alive
