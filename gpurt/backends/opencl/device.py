"""An OpenCL device and its queues."""

import contextlib
import functools
import struct
import threading
from collections.abc import Iterator, Sequence

import numpy as np
import pyopencl as cl

from gpurt.backends.base import DeviceInfo, Replay
from gpurt.backends.gpu.device import Capabilities, Command, Device, Mirror, Queue, Source
from gpurt.backends.opencl.dialect import OpenClDialect
from gpurt.cache import BinaryCache
from gpurt.errors import DeviceError


@contextlib.contextmanager
def _reported(doing: str) -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        raise DeviceError(f"OpenCL failed to {doing}: {error}") from None


class OpenClDevice(Device):
    dialect = OpenClDialect()

    def __init__(self, device: cl.Device, index: int) -> None:
        self.device = device
        is_gpu = bool(device.type & cl.device_type.GPU)
        driver = f"{device.platform.name} {device.driver_version}"
        self.info = DeviceInfo(
            f"opencl:{index}", device.name.strip(), is_gpu, device.global_mem_size, driver
        )
        self.capabilities = Capabilities(
            "opencl",
            is_gpu,
            device.max_compute_units,
            min(device.local_mem_size, 48 << 10),  # a CPU claims far more than any GPU has
            device.max_mem_alloc_size,
        )
        self._options = ["-w"]
        if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        self._context: cl.Context | None = None
        self._lock = threading.Lock()
        self._programs = functools.lru_cache(maxsize=2048)(self._program)

    @property
    def context(self) -> cl.Context:
        with self._lock, _reported(f"open {self.info.name}"):
            if self._context is None:
                self._context = cl.Context([self.device])
            return self._context

    def allocate(self, nbytes: int) -> cl.Buffer:
        with _reported(f"allocate {nbytes:,} of the device's {self.info.memory_bytes:,} bytes"):
            return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes)

    def build(self, source: Source) -> cl.Program:
        with _reported(f"compile the kernel {source.entry}"):
            return self._programs(source.text)

    def _program(self, text: str) -> cl.Program:
        # PoCL keeps its own cache, and asking it for a binary compiles everything twice.
        if "Portable Computing Language" in self.info.driver:
            return self._built(cl.Program(self.context, text))
        cache = BinaryCache("opencl")
        key = f"{self.info.name} {self.info.driver} {self._options}\n{text}"
        if binary := cache.get(key):
            return self._built(cl.Program(self.context, [self.device], [binary]))
        program = self._built(cl.Program(self.context, text))
        cache.put(key, bytes(program.binaries[0]))
        return program

    def _built(self, program: cl.Program) -> cl.Program:
        return program.build(self._options, cache_dir=False)

    def queue(self) -> Queue:
        return OpenClQueue(self.context)


class _QueuedMirror(Mirror):
    """Its copy waits in the queue, and ends with the next read."""

    queue: "OpenClQueue"
    _copy: cl.Event | None = None

    def request(self) -> None:
        self._copy = self.queue.start_read(self.buffer, self.seen)

    def contents(self) -> np.ndarray:
        if self._copy is not None:
            self._copy.wait()
            self._copy = None
        return self.seen


class OpenClQueue(Queue):
    def __init__(self, context: cl.Context) -> None:
        self._context = context
        self._queue = cl.CommandQueue(context)
        self._events: list[cl.Event] | None = None  # collected only while timing

    def write(self, buffer: cl.Buffer, start: int, data: np.ndarray) -> None:
        with _reported(f"copy {data.nbytes:,} bytes to the device"):
            cl.enqueue_copy(self._queue, buffer, data, dst_offset=start)

    def read(self, buffer: cl.Buffer, start: int, nbytes: int) -> np.ndarray:
        data = np.empty(nbytes, np.uint8)
        with _reported("run a kernel or return its result"):
            cl.enqueue_copy(self._queue, data, buffer, src_offset=start)
        return data

    def start_read(self, buffer: cl.Buffer, data: np.ndarray) -> cl.Event:
        with _reported("run a kernel or return its result"):
            return cl.enqueue_copy(self._queue, data, buffer, is_blocking=False)

    def mirror(self, device: Device, nbytes: int) -> Mirror:
        return _QueuedMirror(self, device.allocate(nbytes), np.zeros(nbytes, np.uint8))

    def record(self, commands: Sequence[Command]) -> Replay:
        launches = [_bind(command) for command in commands]
        buffers = [b.tensor.root.buffer for command in commands for b in command.source.buffers]

        def replay(keep_alive: object = buffers) -> None:
            queue, events = self._queue, self._events
            with _reported("launch a kernel"):
                for kernel, threads, group in launches:
                    event = cl.enqueue_nd_range_kernel(queue, kernel, threads, group)
                    if events is not None:
                        events.append(event)

        return replay

    def finish(self) -> None:
        with _reported("run a kernel"):
            self._queue.finish()

    @functools.cached_property
    def _timing_queue(self) -> cl.CommandQueue:
        """A queue of its own, because profiling doubles the cost of a launch."""
        return cl.CommandQueue(
            self._context, properties=cl.command_queue_properties.PROFILING_ENABLE
        )

    def time(self, replay: Replay) -> float:
        self.finish()
        events: list[cl.Event] = []
        plain, self._queue, self._events = self._queue, self._timing_queue, events
        try:
            replay()
            self.finish()
        finally:
            self._queue, self._events = plain, None
        return float(events[-1].profile.end - events[0].profile.start) * 1e-9 if events else 0.0


def _bind(command: Command) -> tuple[cl.Kernel, tuple[int], tuple[int]]:
    """A kernel object of the command's own, so that its arguments are set only once."""
    source, launch = command.source, command.launch
    arguments: list[object] = []
    for buffer in source.buffers:
        arguments += [buffer.tensor.root.buffer, struct.pack("Q", buffer.tensor.byte_offset)]
    arguments += [struct.pack(scalar.type[0], scalar.value) for scalar in source.scalars]
    with _reported(f"bind the kernel {source.entry}"):
        kernel = cl.Kernel(command.kernel, f"{source.entry}_kernel")
        for position, argument in enumerate(arguments):
            kernel.set_arg(position, argument)
    return kernel, (launch.groups * launch.group_size,), (launch.group_size,)
