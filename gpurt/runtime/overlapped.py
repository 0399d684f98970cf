"""A run that needs its session only to launch, so that its copies overlap other runs."""

from typing import Any

import numpy as np

from gpurt.backends.base import DIRECT_BYTES
from gpurt.backends.host_copies import copied
from gpurt.ops.program import Program
from gpurt.runtime.feeds import Feeds
from gpurt.runtime.loaded_plan import Later
from gpurt.runtime.runner import Runner
from gpurt.runtime.uploads import Uploads


class OverlappedRun:
    def __init__(self, uploads: Uploads, feeds: Feeds, is_async: bool) -> None:
        """With `is_async`, it no longer needs the caller's host arrays once it is made."""
        self._uploads, self._feeds = uploads, feeds
        self._buffers, self.await_inputs = uploads.send(feeds)
        self._must_wait = is_async or bool(self._buffers)
        self._later = Later({}, 0 if self._must_wait else DIRECT_BYTES)
        if is_async:
            on_host = {name: x for name, x in feeds.items() if isinstance(x, np.ndarray)}
            feeds |= {name: copied(x, x.dtype) for name, x in on_host.items()}

    def launch(self, runner: Runner, program: Program) -> None:
        """Under the session's lock, and after `await_inputs`."""
        self._outputs = runner.run(program, self._feeds, None, None, self._later)
        fills, first = self._later.fills, self._uploads.backend
        if self._must_wait and not fills:
            # With no output on the host, a bad index would be left for the next run to report.
            for backend in runner.compiler.backends.values():
                backend.await_faults()
        if self._must_wait and first not in fills:
            _, fills[first] = first.read_later([])

    def collect(self) -> dict[str, Any]:
        for fill in self._later.fills.values():
            fill()
        self._uploads.give_back(self._buffers)
        return self._outputs
