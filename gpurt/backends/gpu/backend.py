"""The backend over any GPU device: lowers nodes, builds their kernels and records launches."""

import os
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np

from gpurt.backends.base import (
    Backend,
    BackendOptions,
    Fill,
    Mailbox,
    Region,
    Replay,
    StorageFormat,
    Task,
)
from gpurt.backends.gpu import forks, lowering, workgroups
from gpurt.backends.gpu import gemm as gemm  # these three register their lowerings
from gpurt.backends.gpu import lowerings as lowerings
from gpurt.backends.gpu import nvidia as nvidia
from gpurt.backends.gpu.codegen.dialect import Source
from gpurt.backends.gpu.codegen.kernel_files import KernelFiles
from gpurt.backends.gpu.codegen.source_cache import SourceCache
from gpurt.backends.gpu.device import Command, Device, Queue
from gpurt.backends.gpu.faults import Faults
from gpurt.backends.gpu.launch import Launch, Variant
from gpurt.backends.gpu.native import NativeLaunch
from gpurt.backends.gpu.run_sizes import with_run_sizes
from gpurt.backends.gpu.stored_rates import frozen, rates_file
from gpurt.backends.host_copies import THREADS_FOR_A_STREAM
from gpurt.backends.tracing import LaunchInfo, Trace, phase
from gpurt.errors import UnsupportedError
from gpurt.ir.dims import bound
from gpurt.ir.graph import Node
from gpurt.ir.types import FLOAT64, UINT64, DType
from gpurt.tensor.descriptor import Descriptor
from gpurt.tensor.tensor import DeferredConstant, RootTensor, Tensor

MAX_ELEMENTS = 2**31 - 2**16  # kernels index with ints, and a last workgroup may overshoot


class GpuBackend(Backend):
    narrows_floats = uploads_constants = uploads_ahead = True

    def __init__(self, name: str, device: Device, options: BackendOptions) -> None:
        super().__init__(options)
        self.name, self.device, self.info = name, device, device.info
        self.overlaps_steps = device.overlaps_commands
        self.max_buffer_bytes = device.capabilities.max_buffer_bytes
        self.root_alignment = device.root_alignment
        self.files = KernelFiles(options.kernels)
        self.queue = device.queue()
        self._siblings = deque[Queue]()  # the idle ones
        self._faults = Faults(name, device, self.queue)
        capabilities = replace(device.capabilities, rates=frozen(rates_file().of(self)))
        self.target = lowering.Target(name, capabilities, options, self._faults)
        self.takes_device_arrays = self.queue.takes_device_arrays
        self._sources = weakref.WeakKeyDictionary[Task, list[tuple[Launch, Source]]]()
        self._source_cache = SourceCache(self.files, device.dialect)
        self._kernels: dict[str, Any] = {}
        # Of the kernels that allow less than the device.
        self._workgroup_limits: dict[str, int] = {}

    def refusal(self, node: Node) -> str | None:
        op, limit = node.op.head, self.max_buffer_bytes
        if not any(lowering.lowering.of(op)):
            return f"it has no kernel for {op.name}"
        for operand in (*node.inputs, *node.outputs):
            stored = UINT64 if operand.dtype == FLOAT64 and node.op.only_moves else operand.dtype
            if stored not in self.device.dialect.type_names:
                return f"it has no kernels for {operand.dtype}"
            if operand.size > MAX_ELEMENTS:
                return f"a tensor has {operand.size:,} elements, and its limit is {MAX_ELEMENTS:,}"
            if operand.is_constant and (nbytes := operand.size * stored.itemsize) > limit:
                return f"a constant has {nbytes:,} bytes, and one buffer holds {limit:,}"
        reasons = (rule(op, node, self.target) for rule in lowering.refusal.of(op))
        return next(filter(None, reasons), None)

    def better_format(self, node: Node, position: int, given: Descriptor) -> StorageFormat | None:
        op = node.op.head
        formats = (
            rule(op, node, position, given, self.target) for rule in lowering.input_format.of(op)
        )
        return next(filter(None, formats), None)

    def tasks(self, node: Node, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Task]:
        return list(self._variants(node, inputs, outputs))

    def best_task(self, node: Node, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Task:
        return next(self._variants(node, inputs, outputs))

    def task_named(
        self, name: str, node: Node, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> Task | None:
        return next(
            (x for x in self._variants(node, inputs, outputs, name) if x.name == name), None
        )

    def _variants(
        self, node: Node, inputs: Sequence[Tensor], outputs: Sequence[Tensor], wanted: str = ""
    ) -> Iterator[Variant]:
        if all(output.size == 0 for output in outputs):
            yield Variant("empty")
            return
        # `refusal` sees only sizes, and a small view of a huge tensor still has huge strides.
        span = max(bound(tensor.descriptor.span) for tensor in (*inputs, *outputs))
        if span > MAX_ELEMENTS:
            raise UnsupportedError(
                f"{node.name!r} reaches across {span:,} elements on {self.name}, and its limit is "
                f"{MAX_ELEMENTS:,}; use a smaller batch, or `cpu`"
            )
        tensors = _doubles_as_bits(inputs), _doubles_as_bits(outputs)
        context = lowering.LoweringContext(self.target, node, *tensors, wanted)
        for lower in lowering.lowering.of(node.op.head):
            yield from lower(node.op.head, context)

    def allocate(self, nbytes: int) -> Any:
        forks.refuse_inherited(self.device.capabilities.api)
        return self.device.allocate(max(nbytes, 16))

    @phase("staging")
    def write_bytes(self, buffer: Any, start: int, data: np.ndarray) -> None:
        self.expect_faults()
        self.queue.write(buffer, start, data)

    def _write_converted(self, buffer: Any, start: int, array: np.ndarray, dtype: DType) -> None:
        self.expect_faults()
        self.queue.write_array(buffer, start, array, dtype)

    def host_bytes(self, nbytes: int) -> np.ndarray:
        pinned = (queue := self._sibling()).pin(nbytes)
        self._siblings.append(queue)
        return np.asarray(pinned)

    def upload_ahead(self, pairs: Sequence[tuple[Any, np.ndarray]]) -> Fill:
        queue = self._sibling()
        queue.copying_threads = THREADS_FOR_A_STREAM
        for buffer, array in pairs:
            queue.write_array(buffer, 0, array, array.dtype)
        finish = queue.finish_later()

        def fill() -> None:
            finish()
            self._siblings.append(queue)

        return fill

    def _sibling(self) -> Queue:
        """The caller's alone, who gives it back unless something failed."""
        forks.refuse_inherited(self.device.capabilities.api)
        try:
            return self._siblings.pop()
        except IndexError:
            return self.queue.sibling()

    def _read_bytes_later(self, regions: Sequence[Region]) -> tuple[list[np.ndarray], Fill]:
        return self.queue.read_later(regions)

    @phase("staging")
    def read_bytes(self, buffer: Any, start: int, nbytes: int) -> np.ndarray:
        return self.queue.read(buffer, start, nbytes)

    def copy_bytes(self, source: Any, start: int, to: Any, at: int, nbytes: int) -> None:
        self.queue.copy(source, start, to, at, nbytes)

    def mailbox(self, nbytes: int) -> Mailbox:
        return self.queue.mailbox(nbytes)

    def write_device_arrays(self, pairs: Sequence[tuple[Tensor, Any]]) -> None:
        self.queue.write_device_arrays(pairs)

    def read_device_arrays(self, tensors: Sequence[Tensor]) -> list[Any]:
        return self.queue.read_device_arrays(tensors)

    def prepare(self, tasks: Sequence[Task]) -> None:
        sources = [source for task in tasks for _, source in self._sources_of(task)]
        missing = {source.text: source for source in sources if source.text not in self._kernels}
        if not missing:
            return
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            built = self.options.progress(pool.map(self._built, missing.values()), len(missing))
            kernels = dict(zip(missing, built, strict=True))
        for text, kernel in kernels.items():
            source, most = missing[text], self.device.capabilities.max_workgroup_size
            limit = most if source.native else self.device.max_workgroup_size(kernel, source)
            if limit < most:
                self._workgroup_limits[text] = limit
                self._sources.clear()
            self._kernels[text] = kernel
        self.prepare(tasks)  # the launches that had to shrink

    def _built(self, source: Source) -> Any:
        device = self.device
        return device.build_native(source.native) if source.native else device.build(source)

    def _sources_of(self, task: Task) -> list[tuple[Launch, Source]]:
        assert isinstance(task, Variant)
        if task not in self._sources:
            self._sources[task] = list(map(self._fitted, task.launches))
        return self._sources[task]

    def _fitted(self, launch: Launch) -> tuple[Launch, Source]:
        """Within the workgroup limits of the device and, once it is built, of the kernel."""
        if isinstance(launch, NativeLaunch):
            return launch, launch.source
        limit = self.device.capabilities.max_workgroup_size
        while True:
            launch = workgroups.within(limit, launch, self.files)
            # On a CPU, compiling costs more than division does, so numbers stay arguments.
            source = self._source_cache.source(launch, bake_sizes=self.info.is_gpu)
            limit = self._workgroup_limits.get(source.text, limit)
            if launch.workgroup_size <= limit:
                return launch, source

    def record(self, tasks: Sequence[Task], after: Sequence[Sequence[int]] | None = None) -> Replay:
        self.prepare(tasks)
        self._faults.allocate()
        commands: list[Command] = []
        ends: list[Sequence[int]] = []  # for each task, the commands whose ends are its end
        for position, task in enumerate(tasks):
            earlier = range(position)[-1:] if after is None else after[position]
            waits: Sequence[int] = sorted({command for i in earlier for command in ends[i]})
            for launch, source in self._sources_of(task):
                commands.append(Command(self._kernels[source.text], launch, source, waits, task))
                waits = [len(commands) - 1]
            ends.append(waits)
        roots = dict.fromkeys(x.root for command in commands for x in command.launch.tensors())
        self._make_on_device(roots)
        self.upload_constants(roots)
        return with_run_sizes(self.device, self.queue, commands)

    def _make_on_device(self, roots: Iterable[RootTensor]) -> None:
        """The largest first, so that its source is gone before the device fills."""
        waiting = []
        for root in sorted(roots, key=lambda root: root.nbytes):
            if isinstance(root, DeferredConstant) and root.on_device and root.buffer is None:
                made = RootTensor(self.name, root.dtype, root.shape)
                waiting.append((root, made, root.on_device(made)))
        self.prepare([task for *_, task in waiting])
        while waiting:
            root, made, task = waiting.pop()
            made.buffer = self.allocate(made.nbytes)
            replay = self.record([task])
            replay()
            self.queue.finish()
            root.buffer = made.buffer
            del replay
            for x in task.launches[0].tensors():
                x.root.buffer = None

    def begin_run(self) -> None:
        forks.refuse_inherited(self.device.capabilities.api)
        self.queue.begin_run()
        self._faults.drop_abandoned()
        self.raise_faults()  # of an earlier run whose outputs stayed on the device

    def expect_faults(self) -> None:
        # Only outputs that stay on the device let a run end unseen.
        self._faults.are_awaited = not self.takes_device_arrays

    @phase("checks")
    def request_faults(self) -> None:
        self._faults.request()

    @phase("checks")
    def raise_faults(self) -> None:
        if error := self._faults.take():
            raise error

    def await_faults(self) -> None:
        if self._faults.are_possible:
            self.request_faults()
            self.queue.finish()
        self.raise_faults()

    def finish(self) -> None:
        if not forks.is_inherited(self.device.capabilities.api):  # so that a child can close it
            self.queue.finish()

    def time(self, replay: Replay, lead_in: Replay | None = None) -> float:
        seconds = self.queue.time_after(lead_in, replay) if lead_in else self.queue.time(replay)
        # Timed steps run on whatever their memory holds, so their bad indices mean nothing.
        self._faults.request()
        self._faults.take()
        return seconds

    def tracing(self) -> AbstractContextManager[Trace]:
        return self.queue.tracing()

    def labelled(self, name: str) -> AbstractContextManager[None]:
        return self.queue.labelled(name)

    def launches(self, task: Task) -> list[LaunchInfo]:
        self.prepare([task])
        return [
            self.device.describe(Command(self._kernels[source.text], launch, source, (), task))
            for launch, source in self._sources_of(task)
        ]


def _doubles_as_bits(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Kernels have no float64, but can move it."""
    return [tensor.as_bits() if tensor.dtype == FLOAT64 else tensor for tensor in tensors]


def _launches(task: Task) -> list[Launch]:
    assert isinstance(task, Variant)
    return task.launches
