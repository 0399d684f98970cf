"""`gpurt.profile`."""

import math
import os
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpurt.compiler.plan import Step, Transfer
from gpurt.frontends.loader import Model
from gpurt.frontends.torch import is_module
from gpurt.generation.workloads import Phase, opened
from gpurt.ir.types import format_shape
from gpurt.ops.custom import Custom
from gpurt.profiling import roofline
from gpurt.profiling.clock import Stopwatch, Times
from gpurt.profiling.comparison import noise_of
from gpurt.profiling.latency import visit_of
from gpurt.profiling.results import Bound, DeviceCeilings, Profile, StepTime
from gpurt.profiling.timeline import slices, time_runs
from gpurt.runtime.introspection import host_feeds, precision_of
from gpurt.runtime.loaded_plan import LoadedPlan
from gpurt.runtime.sample_inputs import generate_inputs
from gpurt.runtime.session import Session
from gpurt.tensor.tensor import Tensor

if TYPE_CHECKING:
    import torch

ROUNDS, _RUNS_PER_ROUND = 30, 3
_SECONDS_FOR_STEPS, _SECONDS_FOR_RUNS = 6.0, 2.0


def profile(
    model: "Model | torch.nn.Module",
    inputs: "Mapping[str, Any] | Sequence[Any] | torch.Tensor | None" = None,
    *,
    context: int | None = None,
    phase: Phase | None = None,
    **session_options: Any,
) -> Profile:
    """Times each step of the plan by the device's clock. See `.steps`, or print the result.

    Args:
        model: As for `Session`, whose options it takes too; or a PyTorch module.
        inputs: Those that are left out are generated from a seed. A module needs its example
            inputs: a tensor, a tuple of arguments or a dict of keywords.
        context: Takes `model` as a `Generator`'s source, and its step at a prompt of this length.
        phase: That step is the "token" after the prompt, by default, or the "prompt" itself.
    """
    name = type(model).__name__ if is_module(model) else "model"
    name = Path(model).name if isinstance(model, str | os.PathLike) else name
    session, given = opened(model, context, phase, inputs, session_options)
    with session:
        return profile_session(session, generate_inputs(session, given), name)


def profile_session(
    session: Session, inputs: Mapping[str, Any], name: str, rounds: int = ROUNDS
) -> Profile:
    calls, plans = Counter[Hashable](), dict[Hashable, tuple[list[Step], Times]]()

    def execute(loaded: LoadedPlan, values: Mapping[str, Any]) -> dict[str, Any]:
        calls[visit := visit_of(loaded)] += 1
        if visit not in plans and loaded.plan.steps:
            loaded.run(values)  # a bad input is refused before anything is timed
            steps = [step.in_latest_run() for step in loaded.plan.steps]
            plans[visit] = steps, Stopwatch(loaded, values).times(rounds, _SECONDS_FOR_STEPS)
        return loaded.run(values)

    feeds = host_feeds(session, inputs)
    session._run(feeds, execute)
    runs = time_runs(session, feeds, _RUNS_PER_ROUND * rounds, _SECONDS_FOR_RUNS)
    steps = [step for own, _ in plans.values() for step in own]
    rows = [
        _row(step, float(median), samples, calls[visit])
        for visit, (own, times) in plans.items()
        for step, median, samples in zip(own, times.medians, times.steps.T, strict=True)
    ]
    totals = {
        "linear_us": [1e6 * calls[visit] * x.linear for visit, (_, x) in plans.items()],
        "device_us": [1e6 * calls[visit] * x.as_executed for visit, (_, x) in plans.items()],
        "end_to_end_us": [np.array(runs.end_to_end_us)],
    }
    medians = {key: float(sum(map(np.median, parts))) for key, parts in totals.items()}
    numbered = {step.task: (number, step.name) for number, step in [*enumerate(steps)][::-1]}
    ops = (step.node.op.head for step in steps)
    return Profile(
        name,
        precision_of(session),
        _ceilings(steps),
        rows,
        medians["linear_us"],
        medians["device_us"],
        medians["end_to_end_us"],
        runs.host_us,
        {key: sum(map(noise_of, parts), 0.0) for key, parts in totals.items()},
        slices(runs.traced, numbered),
        sorted({op.key for op in ops if isinstance(op, Custom) and not op.definition.flops}),
    )


def _row(step: Step, median: float, samples: np.ndarray, calls: int) -> StepTime:
    flops, nbytes, backend = step.node.flops, _traffic(step), step.backend.name
    least, launches = 0.0, []
    bound: Bound = "memory"
    if not isinstance(step.task, Transfer):
        launches = step.backend.launches(step.task)
        compute = flops / roofline.flops_per_second(backend, roofline.arithmetic_of(step))
        memory = nbytes / roofline.bytes_per_second(backend)
        launching = max(len(launches), 1) * roofline.launch_seconds(backend)
        least, bound = max(compute, memory), roofline.bound_of(median, memory, compute, launching)
    scale = 1e6 * calls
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
        scale * median,
        scale * max(float(np.percentile(samples, 95)), median),
        calls * flops,
        calls * nbytes,
        scale * least,
        bound,
        calls * noise_of(1e6 * samples),
        launches,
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
        gbytes, launch = roofline.bytes_per_second(name) / 1e9, roofline.launch_seconds(name)
        device = DeviceCeilings(step.backend.info.name, gbytes, {}, 1e6 * launch)
        ceilings.setdefault(name, device).gflops[kind] = roofline.flops_per_second(name, kind) / 1e9
    return ceilings
