"""`gpurt.profile`."""

import math
import os
from collections import Counter
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpurt.compiler.plan import Step, Transfer
from gpurt.frontends.loader import Model
from gpurt.generation.workloads import Phase, opened
from gpurt.ir.dims import current
from gpurt.ir.types import format_shape
from gpurt.profiling import roofline
from gpurt.profiling.clock import Stopwatch, sample
from gpurt.profiling.latency import end_to_end_seconds
from gpurt.profiling.results import DeviceCeilings, Profile, StepTime
from gpurt.runtime.introspection import host_feeds, precision_of
from gpurt.runtime.loaded_plan import LoadedPlan
from gpurt.runtime.sample_inputs import generate_inputs
from gpurt.runtime.session import Session
from gpurt.tensor.tensor import Tensor

ROUNDS = 30
_SECONDS_FOR_STEPS, _SECONDS_FOR_TOTALS = 5.0, 1.0


class _PlanTimes(NamedTuple):
    steps: list[Step]  # with the sizes at which they were timed
    samples: np.ndarray  # [round, step]
    linear: float
    as_executed: float


def profile(
    model: Model,
    inputs: Mapping[str, Any] | None = None,
    *,
    context: int | None = None,
    phase: Phase | None = None,
    **session_options: Any,
) -> Profile:
    """Times each step of the plan by the device's clock. See `.steps`, or print the result.

    Args:
        model: As for `Session`, whose options it takes too.
        inputs: Those that are left out are generated from a seed.
        context: Takes `model` as a `Generator`'s source, and its step at a prompt of this length.
        phase: That step is the "token" after the prompt, by default, or the "prompt" itself.
    """
    name = Path(model).name if isinstance(model, str | os.PathLike) else "model"
    session, inputs = opened(model, context, phase, inputs, session_options)
    with session:
        return profile_session(session, generate_inputs(session, inputs), name)


def profile_session(
    session: Session, inputs: Mapping[str, Any], name: str, rounds: int = ROUNDS
) -> Profile:
    calls, times = Counter[Hashable](), dict[Hashable, _PlanTimes]()

    def execute(loaded: LoadedPlan, values: Mapping[str, Any]) -> dict[str, Any]:
        steps = loaded.plan.steps
        # A loop may take one plan through several shapes, and each has its own times.
        visit = loaded.plan, *(current(x.shape) for s in steps for x in (*s.inputs, *s.outputs))
        calls[visit] += 1
        if visit not in times and steps:
            loaded.run(values)  # a bad input is refused before anything is timed
            times[visit] = _time_plan(loaded, values, rounds)
        return loaded.run(values)

    feeds = host_feeds(session, inputs)
    session._run(feeds, execute)
    latencies = sample(lambda: end_to_end_seconds(session, feeds), rounds, _SECONDS_FOR_TOTALS)
    rows = [
        _row(step, samples, calls[visit])
        for visit, measured in times.items()
        for step, samples in zip(measured.steps, measured.samples.T, strict=True)
    ]
    return Profile(
        name,
        precision_of(session),
        _ceilings([step for measured in times.values() for step in measured.steps]),
        rows,
        1e6 * sum(calls[visit] * measured.linear for visit, measured in times.items()),
        1e6 * sum(calls[visit] * measured.as_executed for visit, measured in times.items()),
        1e6 * float(np.median(latencies)),
    )


def _time_plan(loaded: LoadedPlan, values: Mapping[str, Any], rounds: int) -> _PlanTimes:
    stopwatch = Stopwatch(loaded, values)
    return _PlanTimes(
        [step.in_latest_run() for step in loaded.plan.steps],
        stopwatch.steps(rounds, _SECONDS_FOR_STEPS),
        float(np.median(sample(stopwatch.linear, rounds, _SECONDS_FOR_TOTALS))),
        float(np.median(sample(stopwatch.as_executed, rounds, _SECONDS_FOR_TOTALS))),
    )


def _row(step: Step, samples: np.ndarray, calls: int) -> StepTime:
    # A difference of two times can come out just below zero.
    median, p95 = (max(float(x), 0.0) * 1e6 * calls for x in np.percentile(samples, (50, 95)))
    flops, nbytes, backend = step.node.flops * calls, _traffic(step) * calls, step.backend.name
    least = 0.0
    if not isinstance(step.task, Transfer):
        least = 1e6 * max(
            flops / roofline.flops_per_second(backend, roofline.arithmetic_of(step)),
            nbytes / roofline.bytes_per_second(backend),
        )
    return StepTime(
        step.name,
        step.op,
        step.source_names,
        backend,
        step.task.name,
        step.task.kernel_files,
        [f"{x.dtype}[{format_shape(x.shape)}]" for x in step.inputs],
        [f"{y.dtype}[{format_shape(y.shape)}]" for y in step.outputs],
        calls,
        median,
        p95,
        flops,
        nbytes,
        least,
    )


def _traffic(step: Step) -> int:
    """In the stored types. The parts of a concat that are in place already do not move."""

    def nbytes(tensor: Tensor) -> int:
        sizes = (n for n, stride in zip(tensor.shape, tensor.strides, strict=True) if stride)
        return tensor.dtype.itemsize * math.prod(sizes)

    written = sum(map(nbytes, step.outputs))
    distinct = {(x.root, x.descriptor): nbytes(x) for x in step.inputs}
    in_place = sum(n for (root, _), n in distinct.items() if root is step.outputs[0].root)
    if not step.node.op.only_moves:
        return sum(distinct.values()) + written
    # A gather reads no more of its table than it writes.
    moved = written - (in_place if in_place < written else 0)
    return 2 * moved if len(step.inputs) > 1 else min(sum(distinct.values()), 2 * moved) + moved


def _ceilings(steps: list[Step]) -> dict[str, DeviceCeilings]:
    ceilings: dict[str, DeviceCeilings] = {}
    for step in steps:
        name, kind = step.backend.name, roofline.arithmetic_of(step)
        device = DeviceCeilings(step.backend.info.name, roofline.bytes_per_second(name) / 1e9, {})
        ceilings.setdefault(name, device).gflops[kind] = roofline.flops_per_second(name, kind) / 1e9
    return ceilings
