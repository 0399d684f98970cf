"""For benchmarks whose processes compile side by side, and take turns at the GPU."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any
from unittest import mock

from gpurt.compiler.tuning import tuner


@contextlib.contextmanager
def own_cache(folder: str) -> Iterator[None]:
    """In the usual cache, tunings would apply to every later session."""
    with mock.patch.dict(os.environ, GPURT_CACHE_DIR=folder):
        yield


@contextlib.contextmanager
def tuning_in_turn(turn: Any) -> Iterator[None]:
    time_tasks, rehearsal = tuner.time_tasks, tuner.rehearsal

    def time_alone(*arguments: Any) -> list[float]:
        with turn:
            return time_tasks(*arguments)

    @contextlib.contextmanager
    def rehearse_alone(*arguments: Any) -> Iterator[Any]:
        with turn, rehearsal(*arguments) as is_faster:
            yield is_faster

    with mock.patch.multiple(tuner, time_tasks=time_alone, rehearsal=rehearse_alone):
        yield
