"""What a GPU API must offer: allocate, copy, compile, record and time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gpurt.backends.base import DeviceInfo, Replay, Task
from gpurt.backends.gpu.codegen.dialect import Dialect, NativeProgram, Source
from gpurt.backends.gpu.launch import Launch
from gpurt.backends.gpu.native import Extent, NativeKernel, NativeLaunch
from gpurt.backends.gpu.staging import StagedCopies
from gpurt.backends.tracing import LaunchInfo, Trace
from gpurt.errors import DeviceError
from gpurt.ir.dims import bound
from gpurt.ir.types import FLOAT16, DType
from gpurt.tensor.descriptor import ROOT_ALIGNMENT
from gpurt.tensor.tensor import Tensor

RESERVED_SHARED_BYTES = 1024  # that a driver may take for each workgroup

MeasuredRates = tuple[tuple[str, tuple[tuple[str, float], ...]], ...]  # by GEMM family and name


class MismatchError(DeviceError):
    """An API has a GPU here, and the installed packages do not fit it."""


class CooperativeMatrix(NamedTuple):
    """A subgroup of `lanes` threads multiplies matrices of m x k and k x n, into 32 bits."""

    m: int
    n: int
    k: int
    lanes: int
    factors: tuple[DType, ...] = (FLOAT16,)
    byte_k: int = 0  # k for 8-bit factors


@dataclass(frozen=True)
class Capabilities:
    """All that a lowering may know of a device."""

    api: str
    is_gpu: bool
    compute_units: int
    shared_bytes: int  # the most that one workgroup may have
    max_buffer_bytes: int
    sm: int = 0  # CUDA's compute capability, which only nvidia/ and cuda/ interpret
    cooperative_matrix: CooperativeMatrix | None = None
    max_workgroup_size: int = 1024  # the backend fits launches to it, so lowerings need not
    has_own_kernels: bool = False  # for its matrix units, in nvidia/
    has_byte_dots: bool = False  # one instruction sums four products of bytes
    has_fast_matrices: bool = False  # as a data centre's GPU has
    unit_shared_bytes: int = 96 << 10  # of all the workgroups on a compute unit
    rates: MeasuredRates = ()

    @property
    def static_shared_bytes(self) -> int:
        """The most that a portable kernel declares: CUDA gives more only as dynamic memory."""
        return min(self.shared_bytes, 48 << 10)

    def has_matrices_of(self, dtype: DType) -> bool:
        return self.cooperative_matrix is not None and dtype in self.cooperative_matrix.factors


class Command(NamedTuple):
    kernel: Any  # from Device.build
    launch: Launch
    source: Source
    after: Sequence[int]  # the earlier commands that must have finished
    task: Task

    @property
    def grid(self) -> int:
        return bound(self.launch.workgroups)

    @property
    def extents(self) -> tuple[Extent, Extent]:
        """Of the grid and of a workgroup. Only users' kernels have more than one axis."""
        if isinstance(launch := self.launch, NativeLaunch):
            return launch.grid, launch.workgroup or self.kernel.workgroup
        return (self.grid, 1, 1), (launch.workgroup_size, 1, 1)


class Queue(StagedCopies):
    """One session's ordered stream of work."""

    takes_device_arrays: ClassVar[bool] = False
    trace: Trace | None = None

    @abstractmethod
    def sibling(self) -> "Queue":
        """Another, whose copies need not wait for this one's work."""

    @abstractmethod
    def copy(self, source: Any, start: int, to: Any, at: int, nbytes: int) -> None: ...

    @abstractmethod
    def record(self, commands: Sequence[Command]) -> Replay: ...

    @abstractmethod
    def time(self, replay: Replay) -> float: ...

    def time_after(self, lead_in: Replay, replay: Replay) -> float:
        """The device starts on `lead_in`, which is not timed, while the host queues `replay`."""
        lead_in()
        return self.time(replay)

    @contextmanager
    def tracing(self) -> Iterator[Trace]:
        self.trace = Trace(self.finish)
        try:
            yield self.trace
        finally:
            self.trace = None

    def labelled(self, name: str) -> AbstractContextManager[None]:
        return nullcontext()

    def begin_run(self) -> None:
        """Called on the caller's thread before each run."""

    def mirror(self, device: "Device", nbytes: int) -> "Mirror":
        return Mirror(self, device.allocate(nbytes), np.zeros(nbytes, np.uint8))

    def write_device_arrays(self, pairs: Sequence[tuple[Tensor, Any]]) -> None:
        raise NotImplementedError

    def read_device_arrays(self, tensors: Sequence[Tensor]) -> list[Any]:
        raise NotImplementedError


class Mirror:
    """A small buffer that the host watches. An API can override this to do so without waiting."""

    def __init__(self, queue: Queue, buffer: Any, seen: np.ndarray) -> None:
        self.queue, self.buffer, self.seen = queue, buffer, seen

    def request(self) -> None:
        """Have `contents` show all the work so far, once a later read has returned."""
        self.seen[:] = self.queue.read(self.buffer, 0, self.seen.size)

    def contents(self) -> np.ndarray:
        return self.seen

    def clear(self) -> None:
        self.queue.finish()
        self.seen[:] = 0
        self.queue.write(self.buffer, 0, self.seen)


class Device(ABC):
    """One per physical device and process, shared by all sessions."""

    dialect: Dialect
    info: DeviceInfo
    capabilities: Capabilities
    keeps_line_numbers = False  # in its kernels, for a sanitizer. Set it before the first build
    overlaps_commands: bool = False
    is_integrated: bool = False  # a GPU that shares the host's memory
    root_alignment: int = ROOT_ALIGNMENT
    compiler: str = ""  # its version and settings, where `info.driver` does not tell them

    @abstractmethod
    def allocate(self, nbytes: int) -> Any: ...

    @abstractmethod
    def build(self, source: Source) -> Any:
        """A kernel, from the disk cache or the compiler. Called from many threads at once."""

    def build_native(self, program: NativeProgram) -> NativeKernel:
        """Likewise, for a user's kernel in the API's own language."""
        raise NotImplementedError

    def max_workgroup_size(self, kernel: Any, source: Source) -> int:
        """A kernel that needs many registers may allow less than its device."""
        return self.capabilities.max_workgroup_size

    def describe(self, command: Command) -> LaunchInfo:
        """An API adds the resources that it tells."""
        source = command.source
        name = source.native.name if source.native else f"{source.entry}_kernel"
        return LaunchInfo(name, command.grid, math.prod(command.extents[1]))

    @abstractmethod
    def queue(self) -> Queue: ...
