"""A plan with memory and compiled kernels."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from gpurt.backends.base import Backend, BorrowingReplay, Fill, Replay
from gpurt.compiler.plan import Plan, Transfer
from gpurt.ir.dims import current, mapped
from gpurt.ir.types import byte_size
from gpurt.runtime.arena import Arena
from gpurt.runtime.executors import EXECUTORS
from gpurt.runtime.recordings import Observer
from gpurt.runtime.residents import Resident, Residents, UploadedOnce
from gpurt.runtime.state import Stored
from gpurt.tensor.descriptor import Descriptor
from gpurt.tensor.tensor import RootTensor, StateTensor, Tensor, TensorView


class Keep(NamedTuple):
    """Which outputs stay on their device, as Residents."""

    residents: Residents
    wants: Callable[[str, Tensor], bool]


class Later(NamedTuple):
    """Outputs of at least so many bytes in all hold nothing until their `fills` are called."""

    fills: dict[Backend, Fill]
    least_bytes: int


class _InLatestRun:
    """Tensors with a run's sizes. Those that are alike, as a decoder's caches, share the work."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._tensors: list[tuple[str, Tensor, int | None]] = []
        self._varying: list[Descriptor] = []
        places: dict[Descriptor, int] = {}
        for name, x in tensors.items():
            key = mapped(own := x.descriptor, lambda dim: dim.expression)
            if key is not own and key not in places:
                places[key] = len(self._varying)
                self._varying.append(own)
            self._tensors.append((name, x, places.get(key)))

    def __call__(self) -> Iterator[tuple[str, Tensor]]:
        now = [current(descriptor) for descriptor in self._varying]
        for name, x, place in self._tensors:
            yield name, x if place is None else TensorView(x.root, now[place])


class LoadedPlan:
    def __init__(self, plan: Plan, arena: Arena) -> None:
        self.plan, self._varies = plan, plan.size_class.varies
        arena.house(plan)
        prepare(plan)
        self.replay: Replay = EXECUTORS[plan.executor](plan)
        fed = {name: x for name, x in plan.inputs.items() if not isinstance(x.root, StateTensor)}
        self._fed, self._outputs = _InLatestRun(fed), _InLatestRun(plan.outputs)
        self._observed: tuple[Observer, Replay] | None = None

    def feed(self, values: Mapping[str, Any], but: Container[RootTensor] = ()) -> None:
        """Needed before every replay, because steps reuse the inputs' memory."""
        arrays = defaultdict[Backend, list[tuple[Tensor, Any]]](list)
        for name, tensor in self._fed():
            backend, value = self.plan.backends[tensor.root.backend], values[name]
            if tensor.root in but:
                continue
            if isinstance(value, np.ndarray):
                backend.write(tensor, value)
            elif isinstance(value, UploadedOnce):
                value.write_to(backend, tensor)
            elif (
                isinstance(value, Resident)
                and value.backend is backend
                and value.descriptor.is_dense
            ):
                value.copy_to(tensor)
            elif backend.takes_device_arrays and not isinstance(value, Resident | Stored):
                arrays[backend].append((tensor, value))
            else:
                backend.write(tensor, value.get())
        for backend, pairs in arrays.items():
            backend.write_device_arrays(pairs)

    def fetch(
        self, on_device: bool = False, written: Mapping[str, Any] = {}, keep: Keep | None = None
    ) -> dict[str, Any]:
        """With `on_device`, outputs that lie on a CUDA device stay there.

        `written` are those that the kernels wrote into arrays of their own.
        """
        outputs: dict[str, Any] = dict.fromkeys(self.plan.outputs)
        staying = defaultdict[Backend, dict[str, Tensor]](dict)
        awaited = [
            backend
            for backend in self.plan.backends.values()
            if not (on_device and backend.takes_device_arrays)
        ]
        for backend in awaited:
            backend.request_faults()
        for name, tensor in self._outputs():
            backend = self.plan.backends[tensor.root.backend]
            if name in written:
                outputs[name] = written[name]
            elif keep and keep.wants(name, self.plan.outputs[name]):
                outputs[name] = keep.residents.keep(backend, tensor)
            elif backend in awaited:
                outputs[name] = backend.read(tensor)
            else:
                staying[backend][name] = tensor
        for backend, tensors in staying.items():
            outputs |= zip(tensors, backend.read_device_arrays([*tensors.values()]), strict=True)
        for backend in awaited:
            backend.raise_faults()
        return outputs

    def _fetch_later(self, later: Later) -> dict[str, Any]:
        tensors = dict(self._outputs())
        if sum(byte_size(y.dtype, y.shape) for y in tensors.values()) < later.least_bytes:
            return self.fetch()
        for backend in self.plan.backends.values():
            backend.await_faults()  # now, since the next run has the same flags
        outputs = {name: np.empty(y.shape, y.dtype) for name, y in tensors.items() if not y.size}
        for key, backend in self.plan.backends.items():
            if own := {n: y for n, y in tensors.items() if y.root.backend == key and y.size}:
                arrays, later.fills[backend] = backend.read_later([*own.values()])
                outputs |= zip(own, arrays, strict=True)
        return {name: outputs[name] for name in tensors}

    def run(
        self,
        values: Mapping[str, Any],
        on_device: bool = False,
        observer: Observer | None = None,
        keep: Keep | None = None,
        later: Later | None = None,
    ) -> dict[str, Any]:
        replay = self.replay if observer is None else self._observed_by(observer)
        if self._varies or keep or not (on_device and isinstance(replay, BorrowingReplay)):
            self.feed(values)
            replay()
            if later and not (keep or on_device):
                return self._fetch_later(later)
            return self.fetch(on_device, keep=keep)
        read = replay.borrowable({x: values[name] for name, x in self._lendable})
        written = {name: replay.new_array(y) for name, y in self._large_outputs}
        self.feed(values, but=read)
        replay(read | {y.root: written[name] for name, y in self._large_outputs})
        return self.fetch(on_device, written)

    @functools.cached_property
    def _lendable(self) -> list[tuple[str, RootTensor]]:
        """The inputs that only kernels read."""
        returned = {y.root for y in self.plan.outputs.values()}
        return [(name, x.root) for name, x in self.plan.inputs.items() if x.root not in returned]

    @functools.cached_property
    def _large_outputs(self) -> list[tuple[str, Tensor]]:
        """Those that are all of a root which kernels write, and which no other output shares."""
        computed = {y.root for step in self.plan.steps for y in step.outputs}
        sharers = Counter(y.root for y in self.plan.outputs.values())
        return [
            (name, y)
            for name, y in self.plan.outputs.items()
            if y.root in computed
            and sharers[y.root] == 1
            and byte_size(y.dtype, y.shape) == y.root.nbytes >= BorrowingReplay.LARGE_BYTES
        ]

    def _observed_by(self, observer: Observer) -> Replay:
        if self._observed is None or self._observed[0] is not observer:
            self._observed = observer, EXECUTORS[self.plan.executor](self.plan, observer)
        return self._observed[1]


def prepare(plan: Plan) -> None:
    """Compile the plan's kernels."""
    for backend in plan.backends.values():
        own = (step.task for step in plan.steps if step.backend is backend)
        backend.prepare([task for task in own if not isinstance(task, Transfer)])


def release(plan: Plan) -> None:
    """Let go of the plan's share of the arena."""
    for root in plan.memory.addresses:
        root.buffer = None
