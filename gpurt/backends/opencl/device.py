"""An OpenCL device and its queues."""

import functools
import os
import threading
import warnings
import zlib
from dataclasses import replace

import pyopencl as cl

from gpurt.backends.base import DeviceInfo
from gpurt.backends.gpu.codegen.dialect import NativeProgram, Source
from gpurt.backends.gpu.device import Capabilities, Command, Device, Queue
from gpurt.backends.gpu.nvidia.tensor_cores import of_generation
from gpurt.backends.opencl.dialect import OpenClDialect
from gpurt.backends.opencl.driver import located, reported
from gpurt.backends.opencl.native import NativeOpenClKernel
from gpurt.backends.opencl.queue import OpenClQueue
from gpurt.backends.tracing import LaunchInfo
from gpurt.cache import BinaryCache
from gpurt.errors import DeviceError
from gpurt.tensor.descriptor import ROOT_ALIGNMENT

# NVIDIA's compiler leaves a remark on every kernel, even with -w.
warnings.filterwarnings("ignore", "Non-empty compiler output", cl.CompilerWarning)


def is_integrated(device: cl.Device) -> bool:
    try:
        return bool(device.type & cl.device_type.GPU and device.host_unified_memory)
    except cl.Error:  # the query is deprecated
        return False


def _pocl_settings() -> int:
    """They can change what PoCL compiles, yet its cache knows only of a few."""
    names = sorted(x for x in os.environ if x.startswith("POCL_") and x != "POCL_CACHE_DIR")
    return zlib.crc32(ascii([(name, os.environ[name]) for name in names]).encode())


class OpenClDevice(Device):
    dialect = OpenClDialect()

    def __init__(self, device: cl.Device, index: int) -> None:
        self.device, self.is_integrated = device, is_integrated(device)
        is_gpu = bool(device.type & cl.device_type.GPU)
        driver = f"{device.platform.name} {device.driver_version}"
        self.info = DeviceInfo(
            f"opencl:{index}", device.name.strip(), is_gpu, device.global_mem_size, driver
        )
        sm = 0  # NVIDIA's compiler takes inline PTX
        if "NVIDIA" in driver:
            sm = 10 * device.compute_capability_major_nv + device.compute_capability_minor_nv
        self.capabilities = Capabilities(
            "opencl",
            is_gpu,
            device.max_compute_units,
            min(device.local_mem_size, 48 << 10),  # a CPU claims far more than any GPU has
            device.max_mem_alloc_size,
            max_workgroup_size=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        )
        if sm:
            self.capabilities = of_generation(self.capabilities, sm)
        # A user's kernel gets sub-buffers.
        self.root_alignment = max(ROOT_ALIGNMENT, device.mem_base_addr_align // 8)
        self._options = ["-w", *[f"-DPTX_ARCH={sm}"] * bool(sm)]
        if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        else:
            self._options.append("-DDIVIDES_ROUGHLY=1")
        self._is_pocl = "Portable Computing Language" in driver
        if self._is_pocl:
            self._options.append(f"-DSETTINGS_OF_POCL={_pocl_settings()}")
        self.compiler = f"{device.platform.version} {self._options}"
        self._context: cl.Context | None = None
        self._lock = threading.Lock()
        self._programs = functools.lru_cache(maxsize=2048)(self._program)
        self._native_kernels = functools.lru_cache(maxsize=1024)(self._native_kernel)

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
        if self._is_pocl:
            return self._built(text)
        cache = BinaryCache("opencl")
        key = f"{self.info.name} {self.info.driver} {self._options}\n{text}"
        if binary := cache.get(key):
            return self._built(text, binary=binary)
        program = self._built(text)
        cache.put(key, bytes(program.binaries[0]))
        return program

    def build_native(self, program: NativeProgram) -> NativeOpenClKernel:
        return self._native_kernels(program)

    def _native_kernel(self, program: NativeProgram) -> NativeOpenClKernel:
        """From source every time, since a binary need not know its parameters."""
        options = ["-w", "-cl-kernel-arg-info", *program.options]
        options += [f"-DSETTINGS_OF_POCL={_pocl_settings()}"] * self._is_pocl
        with reported(f"compile the kernel {program.entry}"):
            built = self._built(program.text, options)
            return NativeOpenClKernel(built, program.entry, self.device)

    def _built(
        self, text: str, options: list[str] | None = None, binary: bytes | None = None
    ) -> cl.Program:
        origin = ([self.device], [binary]) if binary else (text,)
        try:
            return cl.Program(self.context, *origin).build(
                options or self._options, cache_dir=False
            )
        except cl.Error as error:
            if self._is_pocl and "unknown target CPU" in str(error):
                raise DeviceError(
                    f"PoCL {self.device.driver_version} is too old to compile for this CPU. "
                    "Install your system's (`apt install pocl-opencl-icd`), or conda-forge's"
                ) from None
            if "<kernel>:" in str(error):
                raise DeviceError(
                    f"OpenCL failed to compile: {located(str(error), text)}"
                ) from None
            raise

    def max_workgroup_size(self, kernel: cl.Program, source: Source) -> int:
        if "NVIDIA" in self.info.driver:  # it answers 256, yet fits a kernel to its required size
            return self.capabilities.max_workgroup_size
        with reported(f"bind the kernel {source.entry}"):
            entry = cl.Kernel(kernel, f"{source.entry}_kernel")
            question = cl.kernel_work_group_info.WORK_GROUP_SIZE
            return int(entry.get_work_group_info(question, self.device))

    def describe(self, command: Command) -> LaunchInfo:
        info, questions = super().describe(command), cl.kernel_work_group_info
        with reported(f"bind the kernel {command.source.entry}"):
            program = command.kernel.program if command.source.native else command.kernel
            ask = cl.Kernel(program, info.kernel).get_work_group_info
            shared = ask(questions.LOCAL_MEM_SIZE, self.device) + command.launch.shared_bytes
            # A CPU keeps every private variable in memory.
            private = ask(questions.PRIVATE_MEM_SIZE, self.device) if self.info.is_gpu else None
        return replace(info, shared_bytes=shared, spilled_bytes=private)

    def queue(self) -> Queue:
        return OpenClQueue(self.context)
