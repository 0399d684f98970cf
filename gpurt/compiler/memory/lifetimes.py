"""Plans the arenas: roots share memory only if all uses of one precede all uses of the other."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gpurt.backends.base import Backend
from gpurt.compiler.memory.packing import PLANNERS, Block
from gpurt.compiler.plan import Address, MemoryPlan, Step
from gpurt.errors import UnsupportedError
from gpurt.ir.dims import bound
from gpurt.ir.types import byte_size, round_up
from gpurt.tensor.descriptor import ROOT_ALIGNMENT
from gpurt.tensor.tensor import ConstantTensor, RootTensor, Tensor

_THRIFTY = 1.1  # times the bytes that are live at once when the steps run in order


@dataclass(eq=False)
class _Life:
    """Moments are numbered from 0, the writing of the inputs, through the steps to the outputs."""

    root: RootTensor
    first: int
    last: int = 0
    uses: int = 0  # a bit for each moment
    settled: int = -1  # a bit for each moment that is surely over before any of its uses

    @property
    def nbytes(self) -> int:
        return round_up(self.root.nbytes, ROOT_ALIGNMENT)


def plan_memory(
    steps: Sequence[Step],
    inputs: Iterable[Tensor],
    outputs: Iterable[Tensor],
    backends: Mapping[str, Backend],
    in_order: bool,
    planner: str = "reuse",
    thrifty: bool = False,
) -> MemoryPlan:
    """Unless `in_order`, the plan holds for any order or overlap that `Step.after` allows.

    With `thrifty`, steps rather wait for each other than need much more memory than in order:
    this adds to their `after`.
    """
    moments = [inputs, *([*s.inputs, *s.outputs, *s.task.scratch] for s in steps), outputs]
    lives: dict[RootTensor, _Life] = {}
    for moment, (tensors, over) in enumerate(zip(moments, _earlier(steps, in_order), strict=True)):
        for root in (t.root for t in tensors if not isinstance(t.root, ConstantTensor)):
            life = lives.setdefault(root, _Life(root, moment))
            life.last, life.uses, life.settled = (
                moment,
                life.uses | 1 << moment,
                life.settled & over,
            )

    by_backend = defaultdict(list)
    for life in lives.values():
        by_backend[life.root.backend].append(life)
    addresses: dict[RootTensor, Address] = {}
    buffer_bytes = {}
    for name, own in by_backend.items():
        limit = _buffer_limit(own, backends[name])
        blocks, least = _blocks(own), _peak(own, len(moments), lambda life: life.nbytes)
        starts = PLANNERS[planner](blocks, limit, least, _THRIFTY * least if thrifty else math.inf)
        _order_sharers(steps, own, blocks, starts)
        placed = {life: Address(*divmod(at, limit)) for life, at in zip(own, starts, strict=True)}
        addresses |= {life.root: address for life, address in placed.items()}
        buffer_bytes[name] = _buffer_bytes(placed)
    peak = _peak(
        lives.values(), len(moments), lambda x: bound(byte_size(x.root.dtype, x.root.shape))
    )
    return MemoryPlan(addresses, buffer_bytes, peak)


def _earlier(steps: Sequence[Step], in_order: bool) -> list[int]:
    """For each moment, the set of those that are over when it starts."""
    over = [0]
    for moment, step in enumerate(steps, start=1):
        before = (1 << moment) - 1 if in_order else 1
        for i in () if in_order else step.after:
            before |= over[i + 1] | 1 << (i + 1)
        over.append(before)
    return [*over, (1 << len(over)) - 1]


def _blocks(lives: Sequence[_Life]) -> list[Block]:
    """`lives` are in the order of their first uses."""
    blocks = [Block(life.nbytes, [], []) for life in lives]
    lasts = np.array([life.last for life in lives])
    for position, life in enumerate(lives):
        first_unsettled = (~life.settled & (life.settled + 1)).bit_length() - 1
        for i in np.flatnonzero(lasts[:position] >= first_unsettled).tolist():
            if lives[i].uses & ~life.settled:
                blocks[position].may_meet.append(i)
                blocks[i].may_meet.append(position)
            if lives[i].last >= life.first:
                blocks[position].live_with.append(i)
                blocks[i].live_with.append(position)
    return blocks


def _order_sharers(
    steps: Sequence[Step], lives: Sequence[_Life], blocks: Sequence[Block], starts: Sequence[int]
) -> None:
    """Where roots that may meet share memory, the later one's users wait for the earlier one's."""

    def users(life: _Life) -> list[int]:
        moments = range(max(life.first, 1), min(life.last, len(steps)) + 1)
        return [moment - 1 for moment in moments if life.uses >> moment & 1]

    for later, block in enumerate(blocks):
        for i in block.may_meet:
            end = min(starts[i] + blocks[i].nbytes, starts[later] + block.nbytes)
            if i < later and max(starts[i], starts[later]) < end:
                for user in users(lives[later]):
                    steps[user].after |= frozenset(users(lives[i]))


def _buffer_limit(lives: Sequence[_Life], backend: Backend) -> int:
    limit = backend.max_buffer_bytes // ROOT_ALIGNMENT * ROOT_ALIGNMENT
    if (largest := max(life.nbytes for life in lives)) > limit:
        raise UnsupportedError(
            f"a tensor needs {largest:,} bytes, and {backend.name} allows {limit:,} in one "
            "buffer; use a smaller batch"
        )
    return limit


def _buffer_bytes(placed: Mapping[_Life, Address]) -> list[int]:
    sizes = [0] * (1 + max(address.buffer for address in placed.values()))
    for life, (buffer, start) in placed.items():
        sizes[buffer] = max(sizes[buffer], start + life.nbytes)
    return sizes


def _peak(lives: Iterable[_Life], moments: int, size_of: Callable[[_Life], int]) -> int:
    changes = np.zeros(moments + 1, np.int64)
    for life in lives:
        changes[life.first] += size_of(life)
        changes[life.last + 1] -= size_of(life)
    return int(changes.cumsum().max())
