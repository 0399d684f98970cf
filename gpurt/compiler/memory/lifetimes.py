"""Plans the arenas: roots share memory only if all uses of one precede all uses of the other."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from gpurt.backends.base import Backend
from gpurt.compiler.memory.free_ranges import FreeRanges
from gpurt.compiler.memory.packing import Block, bump, reuse
from gpurt.compiler.plan import Address, MemoryPlan, Step
from gpurt.errors import UnsupportedError
from gpurt.ir.dims import bound
from gpurt.ir.intervals import IntervalMap
from gpurt.ir.types import byte_size, round_up
from gpurt.tensor.tensor import ConstantTensor, RootTensor, StateTensor, Tensor

_THRIFTY = 1.1  # times the bytes that are live at once when the steps run in order
# Beyond so many pairs of roots that may meet, for each root, weighing every pair takes too long.
_MOST_PAIRS_PER_ROOT = 64
_CROWDED = 2  # as _THRIFTY, for such a plan when its executor was asked for


@dataclass(eq=False)
class _Life:
    """Moments are numbered from 0, the writing of the inputs, through the steps to the outputs."""

    root: RootTensor
    nbytes: int
    first: int
    last: int = 0
    uses: int = 0  # a bit for each moment
    settled: int = -1  # a bit for each moment that is surely over before any of its uses
    users: list[int] = field(default_factory=list)  # the steps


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
        for root in dict.fromkeys(t.root for t in tensors):
            if isinstance(root, ConstantTensor | StateTensor):
                continue
            if (life := lives.get(root)) is None:
                nbytes = round_up(root.nbytes, backends[root.backend].root_alignment)
                life = lives[root] = _Life(root, nbytes, moment)
            life.last = moment
            life.uses |= 1 << moment
            life.settled &= over
            life.users += [moment - 1] if 0 < moment <= len(steps) else []

    by_backend = defaultdict(list)
    for life in lives.values():
        by_backend[life.root.backend].append(life)
    addresses: dict[RootTensor, Address] = {}
    buffer_bytes = {}
    for name, own in by_backend.items():
        limit = _buffer_limit(own, backends[name])
        least = _peak(own, len(moments), lambda life: life.nbytes)
        budget = _THRIFTY * least if thrifty else math.inf
        if planner == "bump":
            starts = bump([life.nbytes for life in own], limit)
        elif blocks := _blocks(own):
            starts = reuse(blocks, limit, least, budget)
            _order_sharers(steps, own, blocks, starts)
        else:
            starts = _sweep(steps, own, limit, min(budget, _CROWDED * least))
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


def _blocks(lives: Sequence[_Life]) -> list[Block] | None:
    """`lives` are in the order of their first uses. None if too many of them may meet."""
    earlier: list[tuple[set[int], set[int]]] = []  # for each, as in its Block
    used_at = defaultdict[int, list[int]](list)
    ending = sorted(range(len(lives)), key=lambda i: -lives[i].last)
    live: set[int] = set()
    used, pairs_left = 0, _MOST_PAIRS_PER_ROOT * len(lives)
    for position, life in enumerate(lives):
        while lives[ending[-1]].last < life.first:
            live.remove(ending.pop())
        met, unsettled = set(live), used & ~life.settled & (1 << life.first) - 1
        while unsettled:
            moment = unsettled.bit_length() - 1
            met.update(used_at[moment])
            unsettled ^= 1 << moment
        if (pairs_left := pairs_left - len(met)) < 0:
            return None
        earlier.append((set(live), met))
        live.add(position)
        used |= life.uses
        for moment in (life.first, *(user + 1 for user in life.users)):
            used_at[moment].append(position)
    blocks = [Block(x.nbytes, *map(list, own)) for x, own in zip(lives, earlier, strict=True)]
    for position, (live, met) in enumerate(earlier):
        for i in live:
            blocks[i].live_with.append(position)
        for i in met:
            blocks[i].may_meet.append(position)
    return blocks


def _sweep(steps: Sequence[Step], lives: Sequence[_Life], limit: int, budget: float) -> list[int]:
    """Places each root at its first use, as an allocator would. Looser than `reuse`, but linear.

    Within the budget it rather takes unused memory than makes a step wait.
    """
    free, tenants = FreeRanges(limit), IntervalMap[_Life | None](None)
    ending: list[tuple[int, int, int]] = []  # a heap of last moments, with starts and ends
    starts = []

    def awaited(life: _Life, start: int) -> list[_Life]:
        earlier = tenants.within(start, start + life.nbytes)
        return [other for other in earlier if other and other.uses & ~life.settled]

    for life in lives:
        while ending and ending[0][0] < life.first:
            free.give_back(*heapq.heappop(ending)[1:])
        start, unused = free.best_fit(life.nbytes), free.unused(life.nbytes)
        if unused + life.nbytes <= budget and awaited(life, start):
            start = unused
        if waits := frozenset(user for other in awaited(life, start) for user in other.users):
            own = set(life.users)
            for user in life.users:
                if own.isdisjoint(steps[user].after):  # the others wait for these
                    steps[user].after |= waits
        free.take(start, life.nbytes)
        tenants.assign(start, start + life.nbytes, life)
        heapq.heappush(ending, (life.last, start, start + life.nbytes))
        starts.append(start)
    return starts


def _order_sharers(
    steps: Sequence[Step], lives: Sequence[_Life], blocks: Sequence[Block], starts: Sequence[int]
) -> None:
    """Where roots that may meet share memory, the later one's users wait for the earlier one's."""
    for later, block in enumerate(blocks):
        for i in block.may_meet:
            end = min(starts[i] + blocks[i].nbytes, starts[later] + block.nbytes)
            if i < later and max(starts[i], starts[later]) < end:
                for user in lives[later].users:
                    steps[user].after |= frozenset(lives[i].users)


def _buffer_limit(lives: Sequence[_Life], backend: Backend) -> int:
    limit = backend.max_buffer_bytes // backend.root_alignment * backend.root_alignment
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
