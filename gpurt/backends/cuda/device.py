"""A CUDA device: its properties, its memory and its kernels."""

import functools
from dataclasses import replace
from typing import Any

import cupy

from gpurt.backends.base import DeviceInfo
from gpurt.backends.cuda import native, nvrtc
from gpurt.backends.cuda.dialect import CudaDialect
from gpurt.backends.cuda.driver import call, driver
from gpurt.backends.cuda.queue import CudaQueue
from gpurt.backends.gpu import forks
from gpurt.backends.gpu.codegen.dialect import NativeProgram, Source
from gpurt.backends.gpu.device import Capabilities, Command, Device, Queue
from gpurt.backends.gpu.native import NativeLaunch, require_within
from gpurt.backends.gpu.nvidia.tensor_cores import of_generation, with_instructions
from gpurt.backends.tracing import LaunchInfo
from gpurt.errors import DeviceError
from gpurt.ir.types import round_up

_WARP, _PORTABLE_CLUSTER = 32, 8
_LARGEST_BLOCK, _LARGEST_GRID = (1024, 1024, 64), (2**31 - 1, 65535, 65535)


class CudaKernel:
    def __init__(self, binary: bytes, name: str, shared_limit: int) -> None:
        module = call(driver.cuModuleLoadData, binary)
        forks.finalize(self, driver.cuModuleUnload, module).atexit = False
        self.name, self.function = name, call(driver.cuModuleGetFunction, module, name.encode())
        self._origin, self._settings = (binary, name, shared_limit), dict[str, int]()
        static = self.attribute("SHARED_SIZE_BYTES")
        self.set_attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES", shared_limit - static)

    @functools.cached_property
    def with_least_l1(self) -> "CudaKernel":
        """A copy, because the carve-out is the function's, and other plans launch this one too."""
        copy = CudaKernel(*self._origin)
        for name, value in (self._settings | {"PREFERRED_SHARED_MEMORY_CARVEOUT": 100}).items():
            copy.set_attribute(name, value)
        return copy

    def attribute(self, name: str) -> int:
        return int(call(driver.cuFuncGetAttribute, _attribute_key(name), self.function))

    def set_attribute(self, name: str, value: int) -> None:
        call(driver.cuFuncSetAttribute, self.function, _attribute_key(name), value)
        self._settings[name] = value


def _attribute_key(name: str) -> Any:
    return getattr(driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")


class NativeCudaKernel(CudaKernel):
    def __init__(self, compiled: native.Compiled, name: str, shared_limit: int) -> None:
        super().__init__(compiled.binary, compiled.symbol, shared_limit)
        self.name, self.parameters = name, compiled.parameters
        self._most_threads = self.attribute("MAX_THREADS_PER_BLOCK")  # by its registers and bounds
        self._most_shared = self.attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES")

    def check(self, launch: NativeLaunch) -> None:
        launch.bound(self.parameters)
        require_within("blocks of {} threads", [launch.workgroup_size], [self._most_threads])
        require_within("blocks of {}", launch.workgroup or (), _LARGEST_BLOCK)
        require_within("a grid of {}", launch.grid, _LARGEST_GRID)
        shared = "{} bytes of dynamic shared memory"
        require_within(shared, [launch.shared_bytes], [self._most_shared])


class CudaDevice(Device):
    overlaps_commands = True

    def __init__(self, index: int) -> None:
        self.index = index
        properties = cupy.cuda.runtime.getDeviceProperties(index)
        memory, version = properties["totalGlobalMem"], cupy.cuda.runtime.driverGetVersion()
        self.info = DeviceInfo(
            f"cuda:{index}",
            properties["name"].decode(),
            True,
            memory,
            f"CUDA {version // 1000}.{version % 1000 // 10}",
        )
        self._own_sm = 10 * properties["major"] + properties["minor"]
        self.dialect = CudaDialect(packs_bytes=self._own_sm >= 72)
        units, shared = properties["multiProcessorCount"], properties["sharedMemPerBlockOptin"]
        self.capabilities = of_generation(
            Capabilities("cuda", True, units, shared, memory), self._own_sm
        )
        self._threads_per_unit = properties["maxThreadsPerMultiProcessor"]
        self.compiler = f"NVRTC {nvrtc.version()}"
        self._kernels = functools.lru_cache(maxsize=2048)(self._load)
        self._native_kernels = functools.lru_cache(maxsize=1024)(self._load_native)

    def imitate(self, sm: int, shared_bytes: int) -> None:
        """From now on it gets an older GPU's plans and kernels, for tests and benchmarks."""
        own = self.capabilities
        if sm > self._own_sm or shared_bytes > own.shared_bytes:
            raise DeviceError(f"{self.info.name} cannot run the kernels of sm_{sm}")
        self.capabilities = with_instructions(replace(own, shared_bytes=shared_bytes), sm)
        self.info = replace(self.info, name=f"{self.info.name} as sm_{sm}")
        self._kernels.cache_clear()

    @functools.cached_property
    def context(self) -> Any:
        return call(driver.cuDevicePrimaryCtxRetain, call(driver.cuDeviceGet, self.index))

    def __enter__(self) -> None:
        """Makes the device current on this thread, and leaves the caller's own choice alone."""
        call(driver.cuCtxPushCurrent, self.context)

    def __exit__(self, *exception: object) -> None:
        driver.cuCtxPopCurrent()

    def allocate(self, nbytes: int) -> cupy.cuda.Memory:
        """Not from CuPy's pool, so that closing a session returns its memory to the device."""
        with self:
            try:
                return cupy.cuda.Memory(nbytes)
            except cupy.cuda.runtime.CUDARuntimeError:
                free, total = cupy.cuda.runtime.memGetInfo()
                raise DeviceError(
                    f"{self.info.backend} is out of memory: {nbytes:,} bytes were needed, "
                    f"and {free:,} of {total:,} are free"
                ) from None

    def build(self, source: Source) -> CudaKernel:
        return self._kernels(source.entry, source.text)

    def _load(self, entry: str, text: str) -> CudaKernel:
        sm = self.capabilities.sm
        binary = nvrtc.cubin(entry, text, sm, self.keeps_line_numbers, as_ptx=sm != self._own_sm)
        with self:
            name = nvrtc.kernel_name(entry, text)
            kernel = CudaKernel(binary, name, self.capabilities.shared_bytes)
            if sm >= 90 and kernel.attribute("REQUIRED_CLUSTER_WIDTH") > _PORTABLE_CLUSTER:
                kernel.set_attribute("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)
            return kernel

    def build_native(self, program: NativeProgram) -> NativeCudaKernel:
        return self._native_kernels(program)

    def _load_native(self, program: NativeProgram) -> NativeCudaKernel:
        compiled = native.compiled(program, self._own_sm, self.keeps_line_numbers)
        with self:
            return NativeCudaKernel(compiled, program.name, self.capabilities.shared_bytes)

    def describe(self, command: Command) -> LaunchInfo:
        kernel, threads = command.kernel, command.launch.workgroup_size
        dynamic, question = (
            command.launch.shared_bytes,
            driver.cuOccupancyMaxActiveBlocksPerMultiprocessor,
        )
        with self:
            resident = call(question, kernel.function, threads, dynamic)
            return LaunchInfo(
                kernel.name,
                command.grid,
                threads,
                kernel.attribute("NUM_REGS"),
                kernel.attribute("LOCAL_SIZE_BYTES"),
                kernel.attribute("SHARED_SIZE_BYTES") + dynamic,
                resident * round_up(threads, _WARP) / self._threads_per_unit,
            )

    def queue(self) -> Queue:
        nvrtc.check_architecture(self.capabilities.sm)
        return CudaQueue(self, self.index, self.capabilities.sm)
