"""What the compiler and the runtime need of a backend."""

import os
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from gpurt.backends.tracing import LaunchInfo, Trace, phase
from gpurt.ir.codecs import NHWC, Codec
from gpurt.ir.graph import Node, Operand, memory_of
from gpurt.ir.mapped_files import unmapped
from gpurt.ir.types import FLOAT32, NARROW_FLOATS, DType
from gpurt.tensor.descriptor import ROOT_ALIGNMENT, Descriptor, Layout
from gpurt.tensor.tensor import ConstantTensor, DeferredConstant, RootTensor, Tensor

Precision = Literal["tf32", "fp16", "bf16"] | None
Replay = Callable[[], None]
Region = tuple[Any, int, int]  # a buffer, a start and so many bytes
# Completes some copies, by waiting for them. Any thread may call it, once.
Fill = Callable[[], None]
Progress = Callable[[Iterable[Any], int], Iterable[Any]]  # passes on that many kernel builds

DIRECT_BYTES = 256 << 10  # a smaller array is staged sooner than a copy of its own is waited for

_PACKING_THREADS = 8
_PACKED_AHEAD = 1 / 8  # of the bytes to upload; the most that waits on the host
_SMALLEST_ON_A_THREAD = 1 << 16  # bytes


@dataclass(frozen=True)
class BackendOptions:
    precision: Precision = None
    feature_layout: Codec | None = None  # forced; otherwise each backend's own choice
    kernels: Path | None = None  # shadows the built-in kernel files
    progress: Progress = field(default=lambda builds, total: builds)


@dataclass(frozen=True)
class DeviceInfo:
    backend: str  # the name that selects it: "cuda:0"
    name: str
    is_gpu: bool
    memory_bytes: int = 0
    driver: str = ""


class StorageFormat(NamedTuple):
    """How a tensor should be stored."""

    dtype: DType
    layout: Layout


class BorrowingReplay(ABC):
    """A replay whose kernels can use the caller's device arrays in place of roots, with no copy."""

    LARGE_BYTES = 1 << 20  # a smaller array is copied sooner than a recording is updated

    @abstractmethod
    def borrowable(self, inputs: Mapping[RootTensor, Any]) -> dict[RootTensor, Any]:
        """Those of a run's inputs that it had better read where they lie."""

    @abstractmethod
    def new_array(self, like: Tensor) -> Any:
        """One that it can borrow."""

    @abstractmethod
    def __call__(self, borrowed: Mapping[RootTensor, Any] | None = None) -> None: ...


class Mailbox:
    """Brings the host a few bytes. An API can override this, so that later work need not end."""

    def __init__(self, nbytes: int, read: Callable[[Any, int, int], np.ndarray]) -> None:
        self.nbytes, self._read = nbytes, read

    def request(self, buffer: Any, start: int) -> None:
        """For the bytes as the work so far leaves them. It replaces the last request."""
        self._data = self._read(buffer, start, self.nbytes)

    def take(self) -> np.ndarray:
        """Waits for them, and gives a flat uint8 array that the caller owns."""
        return self._data


class Task(ABC):
    """One way to carry out one step."""

    name: str
    label: str = ""  # its step's name, for other tools
    scratch: Sequence[RootTensor] = ()  # memory that it needs only while it runs
    is_repeatable: bool = True  # the same inputs give the same bits, as they may not with atomics

    @property
    def kernel_files(self) -> list[str]:
        return []


class Backend(ABC):
    """One session's use of one device. Work is asynchronous until `read` or `finish`."""

    name: str  # as the user would write it: "cuda", "opencl:1", "cpu"
    info: DeviceInfo
    narrows_floats: bool = False  # whether a `precision` of 16 bits applies here
    overlaps_steps: bool = False  # whether independent steps of a recording run at once
    takes_device_arrays: bool = False
    uploads_constants: bool = False  # else its runs read their arrays
    uploads_ahead: bool = False  # whether it has `upload_ahead`
    root_alignment: int = ROOT_ALIGNMENT  # of the roots in its arena
    max_buffer_bytes: int = 1 << 62

    def __init__(self, options: BackendOptions) -> None:
        self.options = options
        self._constants = weakref.WeakKeyDictionary[Operand, dict[DType, Tensor]]()
        self._uploaded = weakref.WeakValueDictionary[Hashable, ConstantTensor]()

    # Compiling

    @property
    def narrows(self) -> bool:
        return self.narrows_floats and self.options.precision in NARROW_FLOATS

    def narrowed(self, dtype: DType) -> DType:
        """The type that its precision makes of an operand's, where it applies."""
        narrows = self.narrows and dtype == FLOAT32
        return NARROW_FLOATS[str(self.options.precision)] if narrows else dtype

    def narrow_factors(self, node: Node) -> int:
        """How many of the node's leading inputs its precision narrows for multiplying."""
        return node.op.head.matrix_inputs if self.narrows and not node.keeps_fp32 else 0

    @abstractmethod
    def refusal(self, node: Node) -> str | None:
        """Why this backend cannot run the node, or None if it can."""

    @property
    def feature_layout(self) -> Codec:
        return self.options.feature_layout or NHWC

    def better_format(self, node: Node, position: int, given: Descriptor) -> StorageFormat | None:
        """The format to which that input should be permuted first, or None if it will do."""
        return None

    def constant(self, operand: Operand, dtype: DType) -> Tensor:
        """The operand stored as `dtype`, shared by all the plans that use it."""
        formats = self._constants.setdefault(operand, {})
        if dtype not in formats:
            value = operand.value
            assert value is not None
            distinct = value[(*(slice(None if s else 1) for s in value.strides), ...)]
            if not self.uploads_constants and dtype == value.dtype:
                distinct = unmapped(distinct)
            formats[dtype] = ConstantTensor(self.name, dtype, distinct).broadcast(value.shape)
        return formats[dtype]

    @abstractmethod
    def tasks(self, node: Node, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Task]:
        """Every way in which it can run the node on these tensors, the expected best first."""

    def best_task(self, node: Node, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Task:
        return self.tasks(node, inputs, outputs)[0]

    def task_named(
        self, name: str, node: Node, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> Task | None:
        return next((x for x in self.tasks(node, inputs, outputs) if x.name == name), None)

    # Memory

    @abstractmethod
    def allocate(self, nbytes: int) -> Any:
        """A buffer, which is freed with its last reference."""

    @abstractmethod
    def write_bytes(self, buffer: Any, start: int, data: np.ndarray) -> None:
        """Copy a flat uint8 array in. The caller may reuse it at once."""

    @abstractmethod
    def read_bytes(self, buffer: Any, start: int, nbytes: int) -> np.ndarray:
        """Wait for earlier work, then copy out a flat uint8 array that the caller owns."""

    @abstractmethod
    def copy_bytes(self, source: Any, start: int, to: Any, at: int, nbytes: int) -> None:
        """Between two of its buffers, without the host."""

    def mailbox(self, nbytes: int) -> Mailbox:
        return Mailbox(nbytes, self.read_bytes)

    def host_bytes(self, nbytes: int) -> np.ndarray:
        """A flat uint8 array that it reads with no staging copy. Any thread may ask."""
        return np.empty(nbytes, np.uint8)

    def upload_ahead(self, pairs: Sequence[tuple[Any, np.ndarray]]) -> Fill:
        """Fills idle buffers from arrays, which the caller may reuse at once.

        Any thread may call it, while another one runs. Its result waits for these copies alone.
        """
        raise NotImplementedError

    @phase("staging")
    def write(self, tensor: Tensor, array: np.ndarray) -> None:
        """Fill a tensor that is dense or a whole root. A root's padding gets zeros."""
        tensor = tensor.in_latest_run()
        if not tensor.size:
            return
        if not (array.flags.c_contiguous and array.dtype == tensor.dtype) and _is_plain(tensor):
            self._write_converted(tensor.root.buffer, tensor.byte_offset, array, tensor.dtype)
        else:
            self.write_bytes(tensor.root.buffer, *_stored(tensor, array))

    def _write_converted(self, buffer: Any, start: int, array: np.ndarray, dtype: DType) -> None:
        self.write_bytes(buffer, start, dense_bytes(array, dtype))

    @phase("staging")
    def read(self, tensor: Tensor) -> np.ndarray:
        """Any tensor, as an array that the caller owns and that may have gaps."""
        tensor = tensor.in_latest_run()
        if tensor.size == 0:
            return np.empty(tensor.shape, tensor.dtype)
        region, first = self._region_of(tensor)
        return tensor.descriptor.array_in(self.read_bytes(*region), first)

    def read_later(self, tensors: Sequence[Tensor]) -> tuple[list[np.ndarray], Fill]:
        """Likewise for tensors that are not empty, but the arrays hold nothing until the fill."""
        tensors = [x.in_latest_run() for x in tensors]
        places = list(map(self._region_of, tensors))
        data, fill = self._read_bytes_later([region for region, _ in places])
        each = zip(tensors, data, places, strict=True)
        return [x.descriptor.array_in(own, first) for x, own, (_, first) in each], fill

    def _read_bytes_later(self, regions: Sequence[Region]) -> tuple[list[np.ndarray], Fill]:
        return [self.read_bytes(*region) for region in regions], lambda: None

    def _region_of(self, tensor: Tensor) -> tuple[Region, int]:
        """With the element of its root at which that starts."""
        root, extent, itemsize = tensor.root, tensor.descriptor.extent, tensor.dtype.itemsize
        self.upload_constant(root)
        start = root.start + extent.start * itemsize
        return (root.buffer, start, len(extent) * itemsize), extent.start

    def upload_constant(self, root: RootTensor) -> None:
        if isinstance(root, ConstantTensor) and root.buffer is None:
            self._upload(root, _stored_constant(root))

    def upload_constants(self, roots: Iterable[RootTensor]) -> None:
        """A few threads convert and pack the large ones, a little ahead of their uploads."""
        missing = [x for x in roots if isinstance(x, ConstantTensor) and x.buffer is None]
        large = deque(x for x in dict.fromkeys(missing) if x.nbytes >= _SMALLEST_ON_A_THREAD)
        room = int(_PACKED_AHEAD * sum(root.nbytes for root in large))
        ahead: deque[tuple[ConstantTensor, Future[np.ndarray]]] = deque()
        with ThreadPoolExecutor(min(_PACKING_THREADS, os.cpu_count() or 1)) as pool:
            while large or ahead:
                if large and room >= 0:
                    root = large.popleft()
                    ahead.append((root, pool.submit(_stored_constant, root)))
                    room -= root.nbytes
                else:
                    root, data = ahead.popleft()
                    self._upload(root, data.result())
                    room += root.nbytes
        for root in missing:
            self.upload_constant(root)

    def _upload(self, root: ConstantTensor, data: np.ndarray) -> None:
        """Dense views of the same weights, such as a tied embedding's, share a buffer."""
        is_view = not isinstance(root, DeferredConstant) and np.may_share_memory(data, root.value)
        twin = self._uploaded.get(memory_of(data)) if is_view else None
        if twin is None or (buffer := twin.buffer) is None:
            buffer = self.allocate(root.nbytes)
            if data.size:
                self.write_bytes(buffer, 0, data)
        root.buffer = buffer  # last, so that after Ctrl-C no buffer passes for the constant
        if is_view:
            self._uploaded[memory_of(data)] = root

    def write_device_arrays(self, pairs: Sequence[tuple[Tensor, Any]]) -> None:
        """Fill dense tensors from CuPy arrays, with no host copy. Needs `takes_device_arrays`."""
        raise NotImplementedError

    def read_device_arrays(self, tensors: Sequence[Tensor]) -> list[Any]:
        raise NotImplementedError

    # Running

    def prepare(self, tasks: Sequence[Task]) -> None:  # noqa: B027 (optional)
        """Compile for many later recordings at once, in parallel."""

    @abstractmethod
    def record(self, tasks: Sequence[Task], after: Sequence[Sequence[int]] | None = None) -> Replay:
        """Bind tasks to the memory that their tensors have now.

        `after[i]` lists the earlier tasks that task i waits for. By default, it is task i - 1.
        """

    def begin_run(self) -> None:  # noqa: B027 (optional)
        """Called on the caller's thread before each run."""

    def expect_faults(self) -> None:  # noqa: B027 (optional)
        """A plan is being fed. If its run never asks for its faults, they are not the next's."""

    def request_faults(self) -> None:  # noqa: B027 (optional)
        """Have word of bad indices come along with the next read."""

    def raise_faults(self) -> None:  # noqa: B027 (optional)
        """Raise InputError if word has come that a kernel met a bad index."""

    def await_faults(self) -> None:  # noqa: B027 (optional)
        """Wait for all work and raise its faults, unless no kernel can meet a bad index."""

    @abstractmethod
    def finish(self) -> None:
        """Wait for all work."""

    @abstractmethod
    def time(self, replay: Replay) -> float:
        """The seconds that one call's work takes, by the device's own clock."""

    def tracing(self) -> AbstractContextManager[Trace | None]:
        """Within it the device times its copies, and each kernel of what is recorded meanwhile."""
        return nullcontext()

    def labelled(self, name: str) -> AbstractContextManager[None]:
        """Names what is launched within it, if the API has ranges on the host."""
        return nullcontext()

    def launches(self, task: Task) -> list[LaunchInfo]:
        return []


def _is_plain(tensor: Tensor) -> bool:
    return tensor.descriptor.is_dense and tensor.descriptor.padding is None


def dense_bytes(array: np.ndarray, dtype: DType) -> np.ndarray:
    return np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8)


def _stored(tensor: Tensor, array: np.ndarray) -> tuple[int, np.ndarray]:
    """Where in its buffer the tensor's bytes start, and those bytes."""
    descriptor, root = tensor.descriptor, tensor.root
    if _is_plain(tensor):
        return tensor.byte_offset, dense_bytes(array, tensor.dtype)
    assert tensor.size == root.size, "this would overwrite the rest of the root"
    data = np.zeros(root.nbytes, np.uint8)
    descriptor.array_in(data)[...] = array
    return root.start, data


def _stored_constant(root: ConstantTensor) -> np.ndarray:
    return _stored(root, root.value)[1]
