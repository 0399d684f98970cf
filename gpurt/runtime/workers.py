"""Runs a plan's backends at once. Each has one thread, and transfers pass arrays between them."""

import contextlib
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from queue import SimpleQueue
from typing import Literal, NamedTuple

import numpy as np

from gpurt.backends.base import Backend, Replay
from gpurt.backends.threads import Worker
from gpurt.compiler.plan import Plan, Step, Transfer
from gpurt.runtime.recordings import Observer, in_sequence, record_steps


class _Action(NamedTuple):
    """Sorted, they are in an order in which they can run, so no two threads wait for each other.

    A backend first does what needs the fewest transfers, and of that what others wait for most.
    """

    transfers_behind: int  # on the longest chain that leads here
    transfers_ahead: int  # likewise from here, and negated
    position: int
    kind: Literal["launch", "send", "receive"]


class _AbandonedError(Exception):
    """Another thread has failed, and reports why."""


class _Channel:
    """A transfer in two halves, one for each backend's thread."""

    def __init__(self, step: Step, transfer: Transfer, observer: Observer | None) -> None:
        self._step, self._transfer, self._observer = step, transfer, observer
        self.reset()

    def reset(self) -> None:
        self._arrays = SimpleQueue[np.ndarray | None]()

    def send(self) -> None:
        if self._observer:
            self._observer.step_started(self._step)
        self._arrays.put(self._transfer.origin.read(self._transfer.source))

    def receive(self) -> None:
        array = self._arrays.get()
        if array is None:
            raise _AbandonedError
        self._transfer.target.write(self._transfer.copy, array)
        if self._observer:
            self._transfer.target.finish()
            self._observer.step_ended(self._step)

    def abandon(self) -> None:
        self._arrays.put(None)


def on_a_thread_per_backend(plan: Plan, observer: Observer | None) -> Replay:
    channels = {
        position: _Channel(step, step.task, observer)
        for position, step in enumerate(plan.steps)
        if isinstance(step.task, Transfer)
    }

    def script(actions: Sequence[_Action]) -> Iterator[Replay]:
        for kind, run in itertools.groupby(actions, lambda action: action.kind):
            positions = [action.position for action in run]
            if kind == "launch":
                yield record_steps(plan, positions, observer, overlap=True)
            else:
                yield from (getattr(channels[position], kind) for position in positions)

    own, *others = (in_sequence(list(script(actions))) for actions in _actions(plan.steps).values())
    workers = [Worker() for _ in others]

    def abandon() -> None:
        for channel in channels.values():
            channel.abandon()

    def work(replay: Replay, errors: list[BaseException]) -> None:
        try:
            replay()
        except _AbandonedError:
            pass
        except BaseException as error:
            errors.append(error)
            abandon()

    def replay_all() -> None:
        errors: list[BaseException] = []
        for channel in channels.values():
            channel.reset()
        try:
            for worker, replay in zip(workers, others, strict=True):
                worker.jobs.put(functools.partial(work, replay, errors))
            work(own, errors)
            for worker in workers:
                worker.wait()
        except BaseException:
            while True:  # however often Ctrl-C is pressed, no worker may outlast its run
                with contextlib.suppress(KeyboardInterrupt):
                    abandon()
                    for worker in workers:
                        worker.wait()
                    break
            raise
        if errors:
            raise errors[0]

    return replay_all


def _actions(steps: Sequence[Step]) -> dict[Backend, list[_Action]]:
    crosses = [int(isinstance(step.task, Transfer)) for step in steps]
    behind, ahead = [0] * len(steps), [0] * len(steps)  # both count the step itself
    for position, step in enumerate(steps):
        behind[position] = crosses[position] + max((behind[i] for i in step.after), default=0)
    for position, step in reversed(list(enumerate(steps))):
        ahead[position] += crosses[position]
        for earlier in step.after:
            ahead[earlier] = max(ahead[earlier], ahead[position])
    actions = defaultdict(list)
    for i, step in enumerate(steps):
        if isinstance(step.task, Transfer):
            actions[step.task.origin].append(_Action(behind[i] - 1, -ahead[i], i, "send"))
            actions[step.backend].append(_Action(behind[i], 1 - ahead[i], i, "receive"))
        else:
            actions[step.backend].append(_Action(behind[i], -ahead[i], i, "launch"))
    return {backend: sorted(own) for backend, own in actions.items()}
