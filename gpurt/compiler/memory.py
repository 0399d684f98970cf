"""Plans the arenas: roots share memory only if all uses of one precede all uses of the other."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gpurt.backends.base import Backend
from gpurt.compiler.plan import Address, MemoryPlan, Step
from gpurt.errors import UnsupportedError
from gpurt.ir.types import byte_size, round_up
from gpurt.tensor.descriptor import ROOT_ALIGNMENT
from gpurt.tensor.tensor import ConstantTensor, RootTensor, Tensor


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
) -> MemoryPlan:
    """Unless `in_order`, the plan holds for any order or overlap that `Step.after` allows."""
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
        placed, buffer_bytes[name] = _place(own, backends[name], planner)
        addresses |= placed
    return MemoryPlan(addresses, buffer_bytes, _peak(lives.values(), len(moments)))


def _earlier(steps: Sequence[Step], in_order: bool) -> list[int]:
    """For each moment, the set of those that are over when it starts."""
    over = [0]
    for moment, step in enumerate(steps, start=1):
        before = (1 << moment) - 1 if in_order else 1
        for i in () if in_order else step.after:
            before |= over[i + 1] | 1 << (i + 1)
        over.append(before)
    return [*over, (1 << len(over)) - 1]


def _neighbours(lives: Sequence[_Life]) -> dict[_Life, list[_Life]]:
    """For each, those that it cannot share with. `lives` are in the order of their first uses."""
    found: dict[_Life, list[_Life]] = {life: [] for life in lives}
    lasts = np.array([life.last for life in lives])
    for position, life in enumerate(lives):
        first_unsettled = (~life.settled & (life.settled + 1)).bit_length() - 1
        for i in np.flatnonzero(lasts[:position] >= first_unsettled).tolist():
            if lives[i].uses & ~life.settled:
                found[life].append(lives[i])
                found[lives[i]].append(life)
    return found


def _place(
    lives: Sequence[_Life], backend: Backend, planner: str
) -> tuple[dict[RootTensor, Address], list[int]]:
    """Planners see one address space, which is cut into buffers every `limit` bytes."""
    limit = backend.max_buffer_bytes // ROOT_ALIGNMENT * ROOT_ALIGNMENT
    if (largest := max(life.nbytes for life in lives)) > limit:
        raise UnsupportedError(
            f"a tensor needs {largest:,} bytes, and {backend.name} allows {limit:,} in one "
            "buffer; use a smaller batch"
        )
    addresses: dict[RootTensor, Address] = {}
    sizes: dict[int, int] = defaultdict(int)
    for life, start in PLANNERS[planner](lives, limit).items():
        address = addresses[life.root] = Address(*divmod(start, limit))
        sizes[address.buffer] = max(sizes[address.buffer], address.start + life.nbytes)
    return addresses, [sizes[buffer] for buffer in range(max(sizes) + 1)]


def _reuse(lives: Sequence[_Life], limit: int) -> dict[_Life, int]:
    """Largest first, each at the lowest address that no neighbour has."""
    neighbours = _neighbours(lives)
    starts: dict[_Life, int] = {}
    for life in sorted(lives, key=lambda life: -life.nbytes):
        start = 0
        for taken, size in sorted((starts[n], n.nbytes) for n in neighbours[life] if n in starts):
            if start + life.nbytes <= taken:
                break
            start = _in_one_buffer(max(start, taken + size), life, limit)
        starts[life] = start
    return starts


def _bump(lives: Sequence[_Life], limit: int) -> dict[_Life, int]:
    """Each after the last, so that every tensor survives the run. For debugging."""
    starts, end = {}, 0
    for life in lives:
        starts[life] = _in_one_buffer(end, life, limit)
        end = starts[life] + life.nbytes
    return starts


PLANNERS = {"reuse": _reuse, "bump": _bump}


def _in_one_buffer(start: int, life: _Life, limit: int) -> int:
    return start if start % limit + life.nbytes <= limit else round_up(start, limit)


def _peak(lives: Iterable[_Life], moments: int) -> int:
    changes = np.zeros(moments + 1, np.int64)
    for life in lives:
        size = byte_size(life.root.dtype, life.root.shape)
        changes[life.first] += size
        changes[life.last + 1] -= size
    return int(changes.cumsum().max())
