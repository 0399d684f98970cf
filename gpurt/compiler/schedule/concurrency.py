"""Ranks a plan's steps, and judges whether running them at once would pay."""

from collections import defaultdict
from collections.abc import Sequence

from gpurt.compiler.plan import Step, Transfer
from gpurt.ir.dims import bound
from gpurt.ops.recurrent import Recurrent

# Seconds for a launch, a flop and a byte. They are rough, because only proportions matter here.
_GPU_RATES = (2e-6, 1e-14, 5e-13)
_HOST_RATES = (20e-6, 2e-11, 2e-10)
_HANDOVER_SECONDS = 100e-6  # waking another thread, and being woken by it
_WORTHWHILE = 0.02  # of the whole


def rough_seconds(step: Step) -> float:
    on_gpu = step.backend.info.is_gpu and not isinstance(step.task, Transfer)
    launch, flop, byte = _GPU_RATES if on_gpu else _HOST_RATES
    return launch + flop * bound(step.node.flops) + byte * bound(step.node.nbytes)


def ranks(steps: Sequence[Step]) -> list[float]:
    """For each step, the longest path from its start to the plan's end."""
    remaining = [0.0] * len(steps)
    for position, step in reversed(list(enumerate(steps))):
        remaining[position] += rough_seconds(step)
        for earlier in step.after:
            remaining[earlier] = max(remaining[earlier], remaining[position])
    return remaining


def must_overlap(steps: Sequence[Step]) -> bool:
    """A recurrent cell leaves most of a GPU idle for long, so it must not wait to save memory."""
    return any(isinstance(x.node.op, Recurrent) and x.backend.overlaps_steps for x in steps)


def best_executor(steps: Sequence[Step]) -> str:
    """Parallel, if enough of the work lies off the longest path and has somewhere else to run."""
    serial_work = defaultdict[str, float](float)
    for step in steps:
        if not step.backend.overlaps_steps:
            # Backends on the host's cores would only compete for them.
            worker = step.backend.name if step.backend.info.is_gpu else "host"
            serial_work[worker] += rough_seconds(step)
    linear = sum(map(rough_seconds, steps))
    parallel = max([0, *ranks(steps), *serial_work.values()])
    if len({step.backend for step in steps}) > 1:
        parallel += _HANDOVER_SECONDS
    return "parallel" if parallel < (1 - _WORTHWHILE) * linear else "linear"
