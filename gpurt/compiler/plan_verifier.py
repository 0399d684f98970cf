"""Checks that a plan is safe under its executor. Tests run it on every plan.

It shares no code with the passes that it checks: it looks only at which elements each step reads
and writes, at the addresses, and at the order that the executor guarantees.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpurt.compiler.plan import Plan, Transfer
from gpurt.tensor.descriptor import ROOT_ALIGNMENT
from gpurt.tensor.tensor import ConstantTensor, RootTensor, StateTensor, Tensor

_UNWRITTEN = -1


class UnsafePlanError(AssertionError):
    """A fault in the compiler, never in the model."""


class _Event(NamedTuple):
    """A step, the feeding of the inputs, or the fetching of the outputs."""

    name: str
    reads: list[Tensor]
    writes: list[Tensor]
    follows: set[int]  # the events that are surely over when it starts


def verify_plan(plan: Plan) -> None:
    events = _events(plan)
    users: dict[RootTensor, set[int]] = defaultdict(set)
    for index, event in enumerate(events):
        for tensor in (*event.reads, *event.writes):
            if not isinstance(tensor.root, ConstantTensor | StateTensor):
                users[tensor.root].add(index)
    faults = itertools.chain(
        _misplaced_tensors(plan),
        _bad_addresses(plan, users),
        _unsafe_sharing(plan, events, users),
        *(_races(root, events, sorted(indices)) for root, indices in users.items()),
    )
    if fault := next(faults, None):
        raise UnsafePlanError(fault)


def _events(plan: Plan) -> list[_Event]:
    events = [_Event("feeding", [], list(plan.inputs.values()), set())]
    for step in plan.steps:
        waits = [len(events) - 1] if plan.executor == "linear" else [i + 1 for i in step.after]
        follows = {0, *waits}.union(*(events[i].follows for i in waits))
        writes = [*step.outputs, *step.task.scratch]
        events.append(_Event(f"{step.op} {step.name!r}", step.inputs, writes, follows))
    return [*events, _Event("fetching", list(plan.outputs.values()), [], set(range(len(events))))]


def _misplaced_tensors(plan: Plan) -> Iterator[str]:
    for step in plan.steps:
        local = step.outputs if isinstance(step.task, Transfer) else [*step.inputs, *step.outputs]
        if any(tensor.root.backend != step.backend.name for tensor in local):
            yield f"{step.op} {step.name!r} uses the memory of another backend"


def _bad_addresses(plan: Plan, users: dict[RootTensor, set[int]]) -> Iterator[str]:
    for root in users:
        buffer, start = plan.memory.addresses[root]
        room = plan.memory.buffer_bytes[root.backend][buffer]
        if start % ROOT_ALIGNMENT or start + root.nbytes > room:
            yield f"{root.nbytes} bytes at {start} are misaligned or leave a buffer of {room}"


def _unsafe_sharing(
    plan: Plan, events: list[_Event], users: dict[RootTensor, set[int]]
) -> Iterator[str]:
    def wholly_before(a: RootTensor, b: RootTensor) -> bool:
        return all(users[a] <= events[later].follows for later in users[b])

    buffers = defaultdict(list)
    for root in users:
        buffer, start = plan.memory.addresses[root]
        if root.nbytes:
            buffers[root.backend, buffer].append((start, start + root.nbytes, root))
    for ranges in buffers.values():
        for (start, end, a), (other_start, other_end, b) in itertools.combinations(ranges, 2):
            overlap = start < other_end and other_start < end
            if overlap and not wholly_before(a, b) and not wholly_before(b, a):
                first, second = (events[min(users[root])].name for root in (a, b))
                yield f"{first} and {second} write to memory that both may need at once"


def _races(root: RootTensor, events: list[_Event], users: list[int]) -> Iterator[str]:
    """Each element is written once, by an event that is over before any that reads it starts."""
    writers = np.full(root.nbytes // root.dtype.itemsize, _UNWRITTEN, np.int32)

    def elements(given: Tensor) -> np.ndarray:
        tensor = given.in_latest_run()
        if tensor.size == 0:
            return writers[:0]
        strides = [stride * writers.itemsize for stride in tensor.strides]
        offset = tensor.descriptor.offset * writers.itemsize
        return np.ndarray(tensor.shape, writers.dtype, writers, offset, strides)

    def distinct(marks: np.ndarray) -> set[int]:
        if marks.size and marks.min() == marks.max():
            return {int(marks.min())}
        return set(np.unique(marks).tolist())

    for index in users:
        name, reads, writes, follows = events[index]
        read = [elements(tensor) for tensor in reads if tensor.root is root]
        if not set().union(*map(distinct, read)) <= follows:
            yield f"{name} may read elements that are not written yet"
        for written in (elements(tensor) for tensor in writes if tensor.root is root):
            # A concat's output holds those of its inputs that are in place already.
            if not distinct(written) <= {_UNWRITTEN}.union(*map(distinct, read)):
                yield f"{name} overwrites elements that another step wrote"
            written[written == _UNWRITTEN] = index
