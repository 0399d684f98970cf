"""Executors: each turns a plan whose tensors have memory into something to call for every run."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterable

from gpurt.backends.base import Replay
from gpurt.compiler.plan import Plan, Transfer
from gpurt.compiler.schedule.concurrency import ranks
from gpurt.runtime.recordings import Observer, in_sequence, record_steps
from gpurt.runtime.workers import on_a_thread_per_backend


def linear(plan: Plan, observer: Observer | None = None) -> Replay:
    """One step at a time, in the plan's order."""
    return _in_order(plan, range(len(plan.steps)), observer)


def dataflow(plan: Plan, observer: Observer | None = None) -> Replay:
    """One step at a time: of those that are ready, the one with the longest path ahead of it.

    Readiness does not depend on the data, so the queue is drained once and its order is recorded.
    """
    return _in_order(plan, _ranked(plan), observer)


def parallel(plan: Plan, observer: Observer | None = None) -> Replay:
    """All backends at once, and each with its independent steps at once if it can do that."""
    if len({step.backend for step in plan.steps}) > 1 or any(
        isinstance(step.task, Transfer) for step in plan.steps
    ):
        return on_a_thread_per_backend(plan, observer)
    # By rank, the longest path stays on one stream and is started first.
    return record_steps(plan, _ranked(plan), observer, overlap=True)


def _ranked(plan: Plan) -> list[int]:
    """The order in which steps leave a ready queue that is ranked by longest remaining path."""
    rank, users = ranks(plan.steps), defaultdict(list)
    for position, step in enumerate(plan.steps):
        for earlier in step.after:
            users[earlier].append(position)
    missing = [len(step.after) for step in plan.steps]
    ready = sorted((-rank[i], i) for i, count in enumerate(missing) if count == 0)
    order = []
    while ready:
        order.append(heapq.heappop(ready)[1])
        for user in users[order[-1]]:
            missing[user] -= 1
            if missing[user] == 0:
                heapq.heappush(ready, (-rank[user], user))
    return order


def _in_order(plan: Plan, order: Iterable[int], observer: Observer | None) -> Replay:
    """Neighbouring steps of one backend become one recording."""
    runs = itertools.groupby(order, lambda position: plan.steps[position].launcher)
    return in_sequence([record_steps(plan, list(run), observer) for _, run in runs])


EXECUTORS = {
    "linear": linear,
    "dataflow": dataflow,
    "parallel": parallel,
}
