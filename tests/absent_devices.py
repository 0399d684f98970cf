"""GPUs that are not here. A model lowers and loads on them, and their launches do nothing."""

import numpy as np

from gpurt.backends import registry
from gpurt.backends.base import DeviceInfo, Mailbox
from gpurt.backends.cuda.dialect import CudaDialect
from gpurt.backends.gpu.backend import GpuBackend
from gpurt.backends.gpu.device import Capabilities, CooperativeMatrix, Device, Queue
from gpurt.backends.gpu.nvidia.tensor_cores import of_generation


def _gpu(api, units, shared_kib, sm=0, matrix=None):
    device = Capabilities(api, True, units, shared_kib << 10, 8 << 30, cooperative_matrix=matrix)
    return of_generation(device, sm) if sm else device


GPUS = {
    "T4": _gpu("cuda", 40, 64, 75),
    "A100": _gpu("cuda", 108, 163, 80),
    "RTX 3090": _gpu("cuda", 82, 99, 86),
    "RTX 4090": _gpu("cuda", 128, 99, 89),
    "H100": _gpu("cuda", 132, 227, 90),
    "RTX 5090": _gpu("cuda", 170, 99, 120),
    "OpenCL GPU": _gpu("opencl", 132, 48, 90),
    "Vulkan GPU": _gpu("vulkan", 60, 48, matrix=CooperativeMatrix(16, 16, 16, 32)),
}


class _IdleQueue(Queue):
    write = write_array = copy = finish = lambda *arguments: None
    sibling = _pin = _upload = _download = _marker = _set = _wait = None

    def __init__(self):
        pass

    def mailbox(self, nbytes):
        return Mailbox(nbytes, self.read)

    def read(self, buffer, start, nbytes):
        return np.zeros(nbytes, np.uint8)

    def record(self, commands):
        return lambda: None

    def time(self, replay):
        return 1e-5


class AbsentDevice(Device):
    dialect = CudaDialect()
    allocate = build = lambda *arguments: object()

    def __init__(self, name):
        self.capabilities = GPUS[name]
        self.info = DeviceInfo(f"{self.capabilities.api}:0", name, True)

    def queue(self):
        return _IdleQueue()


def absent_backend(gpu, options):
    return GpuBackend(GPUS[gpu].api, AbsentDevice(gpu), options)


def install(monkeypatch, gpu):
    """Makes it the device of its API, whose name is returned."""
    api, open_backend = GPUS[gpu].api, registry.open_backend

    def open_any(name, options):
        return absent_backend(gpu, options) if name == api else open_backend(name, options)

    monkeypatch.setattr(registry, "open_backend", open_any)
    return api
