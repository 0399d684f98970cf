"""Runs a Session on torch tensors."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from gpurt.frontends.torch.effects import Computed
from gpurt.ir.types import BFLOAT16
from gpurt.ops.program import on_host
from gpurt.runtime.session import Session


def _as_numpy(x: torch.Tensor | int) -> Any:
    if not isinstance(x, torch.Tensor):
        return np.array(x, np.int64)
    if x.dtype == torch.bfloat16:
        return x.view(torch.int16).numpy(force=True).view(BFLOAT16)
    return x.numpy(force=True)


def _as_tensor(y: np.ndarray, device: torch.device) -> torch.Tensor:
    dense = np.asarray(y, order="C")
    if y.dtype == BFLOAT16:
        return torch.from_numpy(dense.view(np.int16)).view(torch.bfloat16).to(device)
    return torch.from_numpy(dense).to(device)


class OnHost:
    """Through numpy arrays, which share the memory of tensors on the CPU."""

    def __init__(self, session: Session, computed: Sequence[Computed]) -> None:
        self.session, self._computed = session, computed

    def __call__(self, inputs: Sequence[Any]) -> list[torch.Tensor]:
        feeds = {
            info.name: _as_numpy(x) for info, x in zip(self.session.inputs, inputs, strict=True)
        }
        pairs = zip(self.session.run(feeds).values(), self._computed, strict=True)
        return [_as_tensor(y, like.device) for y, like in pairs]


class OnCuda(OnHost):
    """Through CuPy arrays over torch's own memory, on torch's current stream.

    DLPack would cost several times as much, and `record_stream` works only on torch's memory.
    """

    def __init__(
        self, session: Session, computed: Sequence[Computed], device: torch.device
    ) -> None:
        import cupy

        super().__init__(session, computed)
        self._cupy, self._device = cupy, device
        # By its bytes, what an allocation was last for. A right guess saves viewing it as that.
        self._likely: dict[int, tuple[tuple[int, ...], torch.dtype]] = {}
        self._stream = functools.lru_cache(64)(self._stream_of)

    def __call__(self, inputs: Sequence[Any]) -> list[torch.Tensor]:
        cuda, index = self._cupy.cuda, self._device.index
        if cuda.runtime.getDevice() != index:
            with cuda.Device(index):
                return self(inputs)
        feeds = {
            info.name: self._as_cupy(x, info.dtype)
            if getattr(x, "is_cuda", False)
            else _as_numpy(x)
            for info, x in zip(self.session.inputs, inputs, strict=True)
        }
        handle = torch._C._cuda_getCurrentRawStream(index)
        if cuda.get_current_stream(index).ptr == handle:
            return self._run(feeds)
        with self._stream(handle):
            return self._run(feeds)

    def _run(self, feeds: Mapping[str, Any]) -> list[torch.Tensor]:
        cuda, blocks = self._cupy.cuda, dict[int, torch.Tensor]()

        def allocate(nbytes: int) -> Any:
            index = cuda.runtime.getDevice()
            shape, dtype = self._likely.get(nbytes) or ((nbytes,), torch.uint8)
            block = torch.empty(shape, dtype=dtype, device=index)
            blocks[address := block.data_ptr()] = block
            return cuda.MemoryPointer(cuda.UnownedMemory(address, nbytes, block, index), 0)

        with cuda.using_allocator(allocate):
            outputs = self.session.run(feeds)
        pairs = zip(outputs.values(), self._computed, strict=True)
        return [self._from_cupy(y, like, blocks) for y, like in pairs]

    def _from_cupy(
        self, y: Any, like: Computed, blocks: Mapping[int, torch.Tensor]
    ) -> torch.Tensor:
        is_dense = not isinstance(y, np.ndarray) and y.size and y.flags.c_contiguous
        if not is_dense or (block := blocks.get(y.data.ptr)) is None:
            return _as_tensor(on_host(y), like.device)
        if block.dtype != like.dtype or block.shape != y.shape:
            if len(self._likely) > 2 * len(self._computed):
                self._likely.clear()
            self._likely[y.nbytes] = y.shape, like.dtype
            block = block.new_empty(0, dtype=like.dtype).set_(block.untyped_storage(), 0, y.shape)
        return block if block.device == like.device else block.to(like.device)

    def _as_cupy(self, x: torch.Tensor, dtype: np.dtype) -> Any:
        cuda, x = self._cupy.cuda, x.contiguous()
        memory = cuda.UnownedMemory(x.data_ptr(), x.nbytes, x, x.get_device())
        return self._cupy.ndarray(x.shape, dtype, cuda.MemoryPointer(memory, 0))

    def _stream_of(self, handle: int) -> Any:
        cuda = self._cupy.cuda
        return cuda.ExternalStream(handle, self._device.index) if handle else cuda.Stream.null


def tensor_runner(
    session: Session, computed: Sequence[Computed], device: torch.device | None
) -> OnHost:
    """`device` is the CUDA device of the inputs, if they lie on one."""
    backends = session._open_runner().compiler.backends.values()
    if device is not None and any(backend.takes_device_arrays for backend in backends):
        return OnCuda(session, computed, device)
    return OnHost(session, computed)
