"""`state=`: inputs that stay on the device between runs, and take their outputs' values."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from gpurt.backends.base import Backend
from gpurt.compiler.layout.state import StateFormat
from gpurt.compiler.plan import Plan
from gpurt.errors import InputError, UnsupportedError
from gpurt.ir.codecs import inverse_permutation
from gpurt.ir.dims import current
from gpurt.ir.graph import ValueInfo
from gpurt.ir.types import DType, Shape, format_shape, round_up
from gpurt.ops.program import Computation, ControlFlow, Program, on_host
from gpurt.runtime.feeds import suggestion
from gpurt.runtime.residents import Resident
from gpurt.tensor.descriptor import ROOT_ALIGNMENT, Layout
from gpurt.tensor.tensor import StateTensor

_LEAST_GROWTH = 256  # positions
_SHARED_BYTES = 64 << 20  # the most in a buffer of several states, which all move at once


class Slot:
    """One state's memory. It may be larger than its value, and may share its buffer."""

    def __init__(self, info: ValueInfo, stored: StateFormat, backend: Backend, grows: bool) -> None:
        self.info, self.stored, self.backend, self.grows = info, stored, backend, grows
        self.shape: Shape | None = None  # None until the first run after a reset
        self.buffer: Any = None
        self.start = self.capacity = 0  # bytes

    def nbytes(self, shape: Shape) -> int:
        return self.info.dtype.itemsize * math.prod(shape)

    def capacity_for(self, shape: Shape, has_spare: bool) -> int:
        needed, most = max(self.nbytes(shape), 1), self.backend.max_buffer_bytes
        if needed > most:
            raise UnsupportedError(
                f"the state {self.info.name!r} needs {needed:,} bytes, and {self.backend.name} "
                f"allows {most:,} in one buffer"
            )
        if has_spare and self.grows and shape and all(shape):
            length = shape[self.stored.layout.order[0]]
            needed = needed // length * _room_for(length)
        return min(round_up(needed, ROOT_ALIGNMENT), most)


class Stored(NamedTuple):
    """A slot's value, as it passes through a run."""

    slot: Slot
    dtype: DType
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def get(self) -> np.ndarray:
        slot, order = self.slot, self.slot.stored.layout.order
        if self.size == 0:
            return np.empty(self.shape, self.dtype)
        data = slot.backend.read_bytes(slot.buffer, slot.start, slot.nbytes(self.shape))
        stored = data.view(self.dtype).reshape([self.shape[i] for i in order])
        return stored.transpose(inverse_permutation(order))


class State:
    def __init__(self, program: Program, pairs: Mapping[str, str], backend: Backend) -> None:
        _check(program, pairs)
        self._others = [x for x in program.inputs if x.name not in pairs]
        self.has_moved = False  # a buffer was replaced, so the recordings are out of date
        self.slots: dict[str, Slot] = {}
        self._shapes: dict[Shape, Shape] = {}
        self.outputs = frozenset(pairs.values())
        named = {size for x in self._others for size in x.shape or () if isinstance(size, str)}
        for x in (x for x in program.inputs if x.name in pairs):
            axis, rank = _growing_axis(program, x, named), len(x.shape or ())
            first = [] if axis is None else [axis]
            layout = Layout((*first, *(i for i in range(rank) if i != axis)))
            stored = StateFormat(pairs[x.name], backend.name, layout)
            self.slots[x.name] = Slot(x, stored, backend, grows=axis is not None)
        self.formats = {name: slot.stored for name, slot in self.slots.items()}
        self.axes = {name: x.stored.layout.order[0] for name, x in self.slots.items() if x.grows}

    def reset(self) -> None:
        for slot in self.slots.values():
            slot.shape = None

    def unstarted(self) -> list[Slot]:
        return [slot for slot in self.slots.values() if slot.shape is None]

    def truncate(self, names: Iterable[str], length: int) -> None:
        """Forgets all but the first `length` positions of those caches."""
        for slot in map(self.slots.__getitem__, names):
            if slot.shape is not None:
                axis, shape = slot.stored.layout.order[0], list(slot.shape)
                shape[axis] = min(shape[axis], length)
                slot.shape = tuple(shape)

    def first_shape(self, slot: Slot, shapes: Mapping[str, Shape]) -> Shape:
        """Empty along its growing axis. Other open sizes are the inputs', or else their batch."""
        given = [(x.shape or (), shapes[x.name]) for x in self._others]
        named = {name: n for names, shape in given for name, n in zip(names, shape, strict=False)}
        batch = next((shape[0] for _, shape in given if shape), 1)
        shape = [
            n if isinstance(n, int) else named.get(n, batch) if n else batch
            for n in slot.info.shape or ()
        ]
        if slot.grows:
            shape[slot.stored.layout.order[0]] = 0
        return tuple(shape)

    def values(self, feeds: Mapping[str, Any]) -> dict[str, Stored]:
        """For a run. A state that the caller feeds takes that value first."""
        shapes = {name: x.shape for name, x in feeds.items()}
        values, checked, self._shapes = {}, set(), {}
        zeros: dict[tuple[object, DType], np.ndarray] = {}  # most caches are alike
        for name, slot in self.slots.items():
            if name in feeds:
                self._assign(slot, feeds[name])
            elif slot.shape is None:
                kind = (slot.info.shape, self.axes.get(name)), slot.info.dtype
                if kind not in zeros:
                    zeros[kind] = np.zeros(self.first_shape(slot, shapes), slot.info.dtype)
                self._assign(slot, zeros[kind])
            elif (slot.info.shape, slot.shape) not in checked:
                checked.add((slot.info.shape, slot.shape))
                self._check_batch(slot, shapes)
            assert slot.shape is not None
            values[name] = Stored(slot, slot.info.dtype, slot.shape)
        return values

    def _check_batch(self, slot: Slot, shapes: Mapping[str, Shape]) -> None:
        first, held = self.first_shape(slot, shapes), slot.shape or ()
        named = {
            name for x in self._others for name in (x.shape or ())[:1] if isinstance(name, str)
        }
        for declared, wanted, size in zip(slot.info.shape or (), first, held, strict=False):
            if declared in named and wanted != size:
                raise InputError(
                    f"the state {slot.info.name!r} is {format_shape(held)}, and these inputs have "
                    f"a {declared} of {wanted}; call reset() before changing that"
                )

    def house(self, plan: Plan, is_loaded: bool) -> None:
        """Makes room for the plan's run, and gives it the buffers if it has to be recorded."""
        self.reserve({self.slots[x.name]: self._shape_of(x) for x in plan.appended.values()})
        if self.has_moved or not is_loaded:
            for root in (x.root for x in plan.inputs.values() if isinstance(x.root, StateTensor)):
                self.reserve({(slot := self.slots[root.name]): ()})
                root.buffer, root.start, root.capacity = slot.buffer, slot.start, slot.capacity

    def appended(self, plan: Plan) -> dict[str, Stored]:
        return {
            name: Stored(self.slots[root.name], root.dtype, self._shape_of(root))
            for name, root in plan.appended.items()
        }

    def _shape_of(self, root: StateTensor) -> Shape:
        """The layers' caches share a few shapes, which one run evaluates once."""
        if (shape := self._shapes.get(root.shape)) is None:
            shape = self._shapes[root.shape] = current(root.shape)
        return shape

    def commit(self, outputs: Mapping[str, Any]) -> None:
        """Takes the state's new values from a run's outputs, once the run has succeeded."""
        changed = {}
        for slot in self.slots.values():
            value = outputs[slot.stored.output]
            if len(value.shape) != len(slot.info.shape or ()):
                raise InputError(
                    f"the output {slot.stored.output!r} is {format_shape(value.shape)}, and cannot "
                    f"be the state {slot.info.name!r}, of {format_shape(slot.info.shape or ())}"
                )
            is_another = isinstance(value, Stored) and value.slot is not slot
            changed[slot] = value.get() if is_another else value  # before that one changes
        # First, so that lack of memory changes nothing.
        self.reserve({slot: value.shape for slot, value in changed.items()})
        for slot, value in changed.items():
            self._assign(slot, value)

    def _assign(self, slot: Slot, value: Any) -> None:
        if not isinstance(value, Stored) and (nbytes := slot.nbytes(value.shape)):
            self.reserve({slot: value.shape})
            order = slot.stored.layout.order
            if (
                isinstance(value, Resident)
                and value.backend is slot.backend
                and value.descriptor.has_order(order)
            ):
                slot.backend.copy_bytes(value.buffer, 0, slot.buffer, slot.start, nbytes)
            else:
                data = np.ascontiguousarray(on_host(value).transpose(order))
                slot.backend.write_bytes(slot.buffer, slot.start, data.reshape(-1).view(np.uint8))
        slot.shape = value.shape

    def make_room(self, names: Iterable[str], batch: int, length: int) -> None:
        """Sizes those caches for so many positions now, so that no run up to there moves them."""
        slots = map(self.slots.__getitem__, names)
        self.reserve({slot: self.shape_at(slot, batch, length) for slot in slots}, has_spare=False)

    def shape_at(self, slot: Slot, batch: int, length: int) -> Shape:
        shape = [n if isinstance(n, int) else batch for n in slot.info.shape or ()]
        if slot.grows:
            shape[slot.stored.layout.order[0]] = length
        return tuple(shape)

    def reserve(self, shapes: Mapping[Slot, Shape], has_spare: bool = True) -> None:
        """Makes room for those shapes, and keeps the values. A cache gets some room to spare."""
        group: dict[Slot, int] = {}
        for slot, shape in shapes.items():
            if slot.capacity and slot.nbytes(shape) <= slot.capacity:
                continue
            capacity = slot.capacity_for(shape, has_spare)
            if sum(group.values()) + capacity > min(_SHARED_BYTES, slot.backend.max_buffer_bytes):
                self._move(group)
                group = {}
            group[slot] = capacity
        self._move(group)

    def _move(self, capacities: Mapping[Slot, int]) -> None:
        """To one new buffer, since a driver rounds each up to its pages of some megabytes."""
        if not capacities:
            return
        backend = next(iter(capacities)).backend
        *starts, total = itertools.accumulate(capacities.values(), initial=0)
        buffer = backend.allocate(total)
        for slot, start in zip(capacities, starts, strict=True):
            if held := slot.nbytes(slot.shape) if slot.shape is not None else 0:
                backend.copy_bytes(slot.buffer, slot.start, buffer, start, held)
        backend.finish()  # the old ones are about to be freed
        self.has_moved = True
        for (slot, capacity), start in zip(capacities.items(), starts, strict=True):
            slot.buffer, slot.start, slot.capacity = buffer, start, capacity


def _room_for(length: int) -> int:
    """Four steps to each doubling: few moves, and at most a fifth of a long cache is unused."""
    return round_up(length, max(1 << (length - 1).bit_length() >> 3, _LEAST_GROWTH))


def _check(program: Program, pairs: Mapping[str, str]) -> None:
    if not isinstance(pairs, Mapping) or not all(isinstance(y, str) for y in pairs.values()):
        raise InputError(f"state must be a dict of input name to output name, got {pairs!r}")
    inputs, outputs = ({x.name: x for x in listed} for listed in (program.inputs, program.outputs))
    for past, present in pairs.items():
        for name, kind, known in ((past, "input", inputs), (present, "output", outputs)):
            if name not in known:
                hint = suggestion(str(name), known)
                raise InputError(f"state names {name!r}, which is no {kind} of the model{hint}")
        x, y = inputs[past], outputs[present]
        if x.dtype != y.dtype:
            raise InputError(f"the state {past!r} is {x.dtype}, and {present!r} is {y.dtype}")
        if x.shape is None:
            raise InputError(f"the state {past!r} cannot start, since the model omits its shape")


def _growing_axis(program: Program, x: ValueInfo, named: set[str]) -> int | None:
    """The last open axis that no other input names, unless that must be the batch."""
    opened = [i for i, size in enumerate(x.shape or ()) if not isinstance(size, int)]
    unnamed = [i for i in opened if (x.shape or ())[i] not in named]
    kinds = (kind.lower() for kind in _readers(program, x.name))
    is_joined = any("concat" in kind or "attention" in kind for kind in kinds)
    return unnamed[-1] if unnamed and (len(opened) > 1 or is_joined) else None


def _readers(program: Program, name: str) -> Iterator[str]:
    for statement in program.statements:
        if name in statement.inputs:
            yield statement.source.op_type
            for body in (
                statement.bodies if isinstance(statement, Computation | ControlFlow) else ()
            ):
                yield from _readers(body, name)
