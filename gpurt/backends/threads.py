"""Background threads. Ctrl-C can leave a ThreadPoolExecutor's locks held, and these have none."""

import functools
import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue

Job = Callable[[], object]  # it must not raise


class Workers:
    """Threads that take jobs in order, and end when they are dropped."""

    def __init__(self, count: int = 1) -> None:
        self.jobs = SimpleQueue[Job | None]()
        weakref.finalize(self, self.jobs.put, None).atexit = False
        self.threads = [
            threading.Thread(target=_serve, args=[self.jobs], name="gpurt", daemon=True)
            for _ in range(count)
        ]
        for thread in self.threads:
            thread.start()

    def wait(self) -> None:
        """Until a single thread has done the jobs so far."""
        done = SimpleQueue[None]()
        self.jobs.put(functools.partial(done.put, None))
        done.get()


def _serve(jobs: SimpleQueue[Job | None]) -> None:
    while job := jobs.get():
        job()
        del job  # or it would keep its session alive
    jobs.put(None)  # for the next thread
