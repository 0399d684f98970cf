"""Times whole plans against each other, for the measured scheduler."""

import contextlib
import time
from collections.abc import Mapping, Sequence

import numpy as np

from gpurt.compiler.plan import Plan
from gpurt.compiler.tuning.timing import harmless_array, memory_restored
from gpurt.errors import InputError
from gpurt.runtime.arena import Arena
from gpurt.runtime.loaded_plan import LoadedPlan, prepare, release

_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 25
_SECONDS = 3.0


def race(plans: Sequence[Plan]) -> list[float]:
    """The seconds of each plan's run, numpy to numpy. The plans must have the same inputs."""
    for plan in plans:
        prepare(plan)  # while Dims still record the guards that the kernels need
    with plans[0].size_class.at():
        return _raced(plans)


def _raced(plans: Sequence[Plan]) -> list[float]:
    inputs = {name: x.in_latest_run() for name, x in plans[0].inputs.items()}
    values = {name: harmless_array(x.dtype, x.size).reshape(x.shape) for name, x in inputs.items()}
    samples: list[list[float]] = [[] for _ in plans]
    with memory_restored(x for plan in plans for step in plan.steps for x in step.inputs):
        loaded = [LoadedPlan(plan, Arena()) for plan in plans]
        deadline = time.perf_counter() + _SECONDS
        for done in range(_MOST_ROUNDS):
            if done >= _FEWEST_ROUNDS and time.perf_counter() > deadline:
                break
            for rival, own in zip(loaded, samples, strict=True):
                _seconds(rival, values)  # untimed, while the last one's threads settle
                own.append(_seconds(rival, values))
        for plan in plans:
            for backend in plan.backends.values():
                backend.finish()
            release(plan)
    return [float(np.quantile(own, 0.25)) for own in samples]  # other programs only add time


def _seconds(plan: LoadedPlan, values: Mapping[str, np.ndarray]) -> float:
    began = time.perf_counter()
    with contextlib.suppress(InputError):  # made-up inputs can lead to a bad index
        plan.run(values)
    return time.perf_counter() - began
