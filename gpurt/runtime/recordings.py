"""Records some of a plan's steps, for the executors, and tells observers about them."""

from collections.abc import Sequence
from typing import Protocol

from gpurt.backends.base import Replay
from gpurt.compiler.plan import Plan, Step, Transfer


class Observer(Protocol):
    """Under the parallel executor, each backend calls it from a thread of its own."""

    def step_started(self, step: Step) -> None: ...

    def step_ended(self, step: Step) -> None:
        """The device has finished the step."""


def record_steps(
    plan: Plan, positions: Sequence[int], observer: Observer | None, overlap: bool = False
) -> Replay:
    """`positions` are those of one transfer, or of steps that one backend launches."""
    steps = [plan.steps[position] for position in positions]
    if observer is not None:
        return in_sequence([_observed(step, observer) for step in steps])
    index = {position: i for i, position in enumerate(positions)}
    after = [[index[i] for i in step.after if i in index] for step in steps]
    return record(steps, after if overlap else None) if steps else in_sequence([])


def in_sequence(replays: Sequence[Replay]) -> Replay:
    def replay_all() -> None:
        for replay in replays:
            replay()

    return replays[0] if len(replays) == 1 else replay_all


def record(steps: Sequence[Step], after: Sequence[Sequence[int]] | None = None) -> Replay:
    """Of one transfer, or of steps that one backend launches."""
    if isinstance(steps[0].task, Transfer):
        return steps[0].task.run
    for step in steps:
        step.task.label = step.name
    return steps[0].backend.record([step.task for step in steps], after)


def _observed(step: Step, observer: Observer) -> Replay:
    run = record([step])

    def replay() -> None:
        shown = step.in_latest_run()
        observer.step_started(shown)
        run()
        step.backend.finish()
        observer.step_ended(shown)

    return replay
