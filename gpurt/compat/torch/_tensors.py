"""Runs a Session on torch tensors."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from gpurt.errors import UnsupportedError
from gpurt.frontends.torch.effects import Computed
from gpurt.ir.graph import ValueInfo
from gpurt.ir.types import BFLOAT16, DType, byte_size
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
        self._session = session
        self._outputs = list(zip(session.outputs, computed, strict=True))

    def __call__(self, inputs: Sequence[Any]) -> list[torch.Tensor]:
        pairs = zip(self._session.inputs, inputs, strict=True)
        outputs = self._session.run({info.name: _as_numpy(x) for info, x in pairs})
        return [_as_tensor(_checked(outputs, info), like.device) for info, like in self._outputs]


class OnCuda(OnHost):
    """Through CuPy arrays over torch's own memory, on torch's current stream.

    DLPack would cost several times as much, and `record_stream` works only on torch's memory.
    """

    def __init__(self, session: Session, computed: Sequence[Computed], index: int) -> None:
        import cupy

        super().__init__(session, computed)
        session._open_runner()._loans.are_needed = False
        self._cuda, self._index = cupy.cuda, index
        # By its bytes, what an allocation was last for. A right guess saves viewing it as that.
        self._likely: dict[int, tuple[tuple[int, ...], torch.dtype]] = {}

    def __call__(self, inputs: Sequence[Any]) -> list[torch.Tensor]:
        cuda, index = self._cuda, self._index
        if cuda.runtime.getDevice() != index:
            with cuda.Device(index):
                return self(inputs)
        handle = torch._C._cuda_getCurrentRawStream(index)
        if cuda.get_current_stream(index).ptr == handle:
            return self._run(inputs)
        with _stream_of(handle, index):
            return self._run(inputs)

    def _run(self, inputs: Sequence[Any]) -> list[torch.Tensor]:
        cuda, index, feeds, dense = self._cuda, self._index, {}, []
        blocks: dict[int, torch.Tensor] = {}  # by address
        for info, x in zip(self._session.inputs, inputs, strict=True):
            if isinstance(x, torch.Tensor) and x.is_cuda:
                dense.append(own := (x if x.get_device() == index else x.to(index)).contiguous())
                feeds[info.name] = _view_of(own.data_ptr(), own.shape, info.dtype, index)
            else:
                feeds[info.name] = _as_numpy(x)

        def allocate(nbytes: int) -> Any:
            shape, dtype = self._likely.get(nbytes) or ((nbytes,), torch.uint8)
            block = torch.empty(shape, dtype=dtype, device=(device := cuda.runtime.getDevice()))
            blocks[address := block.data_ptr()] = block
            return cuda.MemoryPointer(cuda.UnownedMemory(address, nbytes, block, device), 0)

        with cuda.using_allocator(allocate):
            outputs = self._session.run(feeds)
        return [self._taken(_checked(outputs, info), like, blocks) for info, like in self._outputs]

    def _taken(self, y: Any, like: Computed, blocks: Mapping[int, torch.Tensor]) -> torch.Tensor:
        is_dense = not isinstance(y, np.ndarray) and y.size and y.flags.c_contiguous
        if not is_dense or (block := blocks.get(y.data.ptr)) is None:
            return _as_tensor(on_host(y), like.device)
        if block.dtype != like.dtype or block.shape != y.shape:
            if len(self._likely) > 2 * len(self._outputs):
                self._likely.clear()
            self._likely[y.nbytes] = y.shape, like.dtype
            block = block.new_empty(0, dtype=like.dtype).set_(block.untyped_storage(), 0, y.shape)
        return block if block.device == like.device else block.to(like.device)


@functools.lru_cache(1024)
def _view_of(address: int, shape: tuple[int, ...], dtype: DType, index: int) -> Any:
    """It owns nothing, so it serves whichever tensor lies there."""
    import cupy

    memory = cupy.cuda.UnownedMemory(address, byte_size(dtype, shape), None, index)
    return cupy.ndarray(tuple(shape), dtype, cupy.cuda.MemoryPointer(memory, 0))


@functools.lru_cache(64)
def _stream_of(handle: int, index: int) -> Any:
    import cupy

    return cupy.cuda.ExternalStream(handle, index) if handle else cupy.cuda.Stream.null


def _checked(outputs: Mapping[str, Any], info: ValueInfo) -> Any:
    if (y := outputs[info.name]).dtype != info.dtype:
        raise UnsupportedError(
            f"PyTorch's exporter computes {info.name!r} as {y.dtype}, and it should be {info.dtype}"
        )
    return y


def tensor_runner(
    session: Session, computed: Sequence[Computed], device: torch.device | None
) -> OnHost:
    """`device` is the CUDA device of the inputs, if they lie on one."""
    backends = session._open_runner().compiler.backends.values()
    if device is not None and any(backend.takes_device_arrays for backend in backends):
        return OnCuda(session, computed, device.index)
    return OnHost(session, computed)
