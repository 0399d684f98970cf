"""An OpenCL device and its queues."""

import functools
import threading
import warnings

import pyopencl as cl

from gpurt.backends.base import DeviceInfo
from gpurt.backends.gpu.device import Capabilities, Device, MatrixUnits, Queue, Source
from gpurt.backends.opencl.dialect import OpenClDialect
from gpurt.backends.opencl.driver import reported
from gpurt.backends.opencl.queue import OpenClQueue
from gpurt.cache import BinaryCache

# NVIDIA's compiler leaves a remark on every kernel, even with -w.
warnings.filterwarnings("ignore", "Non-empty compiler output", cl.CompilerWarning)

_PTX_FRAGMENTS = MatrixUnits(16, 8, 32, lanes=32)  # those of kernels/matrix_units/opencl_ptx.h


def _takes_mma_sync(device: cl.Device) -> bool:
    """NVIDIA's compiler takes inline PTX, and its GPUs have this instruction from sm_80 on."""
    return "NVIDIA" in device.platform.name and bool(device.compute_capability_major_nv >= 8)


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
            matrix_units=_PTX_FRAGMENTS if _takes_mma_sync(device) else None,
        )
        self._options = ["-w"]
        if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        self._context: cl.Context | None = None
        self._lock = threading.Lock()
        self._programs = functools.lru_cache(maxsize=2048)(self._program)

    @property
    def context(self) -> cl.Context:
        with self._lock, reported(f"open {self.info.name}"):
            if self._context is None:
                self._context = cl.Context([self.device])
            return self._context

    def allocate(self, nbytes: int) -> cl.Buffer:
        with reported(f"allocate {nbytes:,} of the device's {self.info.memory_bytes:,} bytes"):
            return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes)

    def build(self, source: Source) -> cl.Program:
        with reported(f"compile the kernel {source.entry}"):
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
