"""Hands one step to Nsight Compute."""

import re
import shlex
from collections.abc import Hashable, Sequence
from typing import Any

from gpurt.compiler.plan import Step, Transfer
from gpurt.errors import InputError
from gpurt.ops.movement import Permute
from gpurt.profiling.latency import Feeds, visit_of
from gpurt.runtime.feeds import suggestion
from gpurt.runtime.loaded_plan import LoadedPlan
from gpurt.runtime.recordings import record
from gpurt.runtime.session import Session


def run_in_ranges(session: Session, feeds: Feeds) -> list[Step]:
    """One run, with the step of row N alone in a range `step N`. Gives the steps."""
    steps: list[Step] = []
    first_rows: dict[Hashable, int] = {}

    def execute(loaded: LoadedPlan, values: Feeds) -> dict[str, Any]:
        if (visit := visit_of(loaded)) not in first_rows:
            first_rows[visit] = len(steps)
            steps.extend(loaded.plan.steps)
        replays = [(step, record([step])) for step in loaded.plan.steps]
        loaded.feed(values)
        for number, (step, replay) in enumerate(replays, first_rows[visit]):
            with step.backend.labelled(f"step {number}"), step.backend.labelled(step.name):
                replay()
                step.backend.finish()
        return loaded.fetch()

    session._run(feeds, execute)
    return steps


def ncu_command(steps: Sequence[Step], chosen: str, program: Sequence[str]) -> str:
    """`program` must call `run_in_ranges`. `chosen` is a number, or a name of a step or node."""
    number = _number_of(steps, chosen)
    step = steps[number]
    is_on_cuda = step.backend.name.partition(":")[0] == "cuda"
    launches = [] if isinstance(step.task, Transfer) else step.backend.launches(step.task)
    if not (is_on_cuda and launches):
        raise InputError(
            f"ncu profiles CUDA kernels, and step {number} ({step.name!r} on {step.backend.name}) "
            "launches none"
        )
    # ncu matches a user's C++ kernel without its namespace and its template's arguments.
    names = (launch.kernel.partition("<")[0].rpartition("::")[2].strip() for launch in launches)
    kernels = "|".join(dict.fromkeys(names))
    filters = ["--nvtx", "--nvtx-include", f"step {number}/", "--kernel-name", f"regex:{kernels}"]
    once = ["--launch-count", str(len(launches))]
    return shlex.join(["ncu", "--set", "full", *filters, *once, *program])


def _number_of(steps: Sequence[Step], chosen: str) -> int:
    if re.fullmatch("[0-9]{1,18}", chosen) and int(chosen) < len(steps):
        return int(chosen)
    found = [n for n, step in enumerate(steps) if step.name == chosen]
    found = found or [n for n, step in enumerate(steps) if chosen in step.source_names]
    # A permute is named after the node that needs it.
    found = [n for n in found if steps[n].op != Permute.name] or found
    if len(found) == 1:
        return found[0]
    if found:
        listed = ", ".join(f"{n} ({steps[n].op})" for n in found)
        raise InputError(f"{chosen!r} names several steps; choose by number among {listed}")
    hint = suggestion(chosen, [step.name for step in steps])
    raise InputError(f"none of the {len(steps)} steps has the number or name {chosen!r}{hint}")
