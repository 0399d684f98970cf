"""A CUDA device: its properties, its memory and its kernels."""

import functools
from typing import Any

import cupy

from gpurt.backends.base import DeviceInfo
from gpurt.backends.cuda import nvrtc
from gpurt.backends.cuda.dialect import CudaDialect
from gpurt.backends.cuda.driver import call, driver
from gpurt.backends.cuda.queue import CudaQueue
from gpurt.backends.gpu import forks
from gpurt.backends.gpu.codegen.dialect import Source
from gpurt.backends.gpu.device import Capabilities, Device, Queue
from gpurt.errors import DeviceError


class CudaKernel:
    def __init__(self, binary: bytes, entry: str, shared_limit: int) -> None:
        module = call(driver.cuModuleLoadData, binary)
        forks.finalize(self, driver.cuModuleUnload, module).atexit = False
        self.function = call(driver.cuModuleGetFunction, module, f"{entry}_kernel".encode())
        names = driver.CUfunction_attribute
        static = call(
            driver.cuFuncGetAttribute, names.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, self.function
        )
        dynamic = names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        call(driver.cuFuncSetAttribute, self.function, dynamic, shared_limit - static)


class CudaDevice(Device):
    dialect = CudaDialect()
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
        self.capabilities = Capabilities(
            "cuda",
            True,
            properties["multiProcessorCount"],
            properties["sharedMemPerBlockOptin"],
            memory,
            sm=10 * properties["major"] + properties["minor"],
        )
        self.compiler = f"NVRTC {nvrtc.version()}"
        self._kernels = functools.lru_cache(maxsize=2048)(self._load)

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
        binary = nvrtc.cubin(entry, text, self.capabilities.sm)
        with self:
            return CudaKernel(binary, entry, self.capabilities.shared_bytes)

    def queue(self) -> Queue:
        nvrtc.check_architecture(self.capabilities.sm)
        return CudaQueue(self, self.index, self.capabilities.sm)
