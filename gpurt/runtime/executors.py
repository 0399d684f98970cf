"""Executors: each turns a plan whose tensors have memory into something to call for every run."""

import itertools
from collections.abc import Callable

from gpurt.backends.base import Replay
from gpurt.compiler.plan import Plan, Transfer


def _in_sequence(plan: Plan, overlap: bool) -> Replay:
    """Neighbouring steps of one backend become one recording."""
    replays: list[Replay] = []
    runs = itertools.groupby(
        enumerate(plan.steps),
        key=lambda item: item[1].task if isinstance(item[1].task, Transfer) else item[1].backend,
    )
    for owner, run in runs:
        if isinstance(owner, Transfer):
            replays.append(owner.run)
            continue
        positions, steps = zip(*run, strict=True)
        after = [[i - positions[0] for i in step.after if i >= positions[0]] for step in steps]
        replays.append(owner.record([step.task for step in steps], after if overlap else None))

    def replay_all() -> None:
        for replay in replays:
            replay()

    return replay_all


def linear(plan: Plan) -> Replay:
    return _in_sequence(plan, overlap=False)


def parallel(plan: Plan) -> Replay:
    return _in_sequence(plan, overlap=True)


EXECUTORS: dict[str, Callable[[Plan], Replay]] = {"linear": linear, "parallel": parallel}
