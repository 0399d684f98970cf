"""Runs a Session on torch tensors."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import torch

from gpurt.errors import UnsupportedError
from gpurt.frontends.torch.effects import Computed
from gpurt.ir.graph import ValueInfo
from gpurt.ir.types import BFLOAT16, DType, Shape, byte_size
from gpurt.ops.program import on_host
from gpurt.runtime.feeds import Feeds
from gpurt.runtime.runner import Runner
from gpurt.runtime.session import Session

_Made = dict[int, tuple[torch.Tensor, Any]]  # each with its view, by the id of that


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


class _Allocator:
    """Makes a run's outputs as torch tensors, and gives CuPy's views of them."""

    def __init__(self, types: Mapping[DType, torch.dtype], index: int, made: _Made) -> None:
        self._empty = {own: torch.empty(0, dtype=x, device=index) for own, x in types.items()}
        self._index, self._made = index, made

    def __call__(self, shape: Shape, dtype: DType) -> Any:
        if (like := self._empty.get(dtype)) is None:
            raise UnsupportedError(f"PyTorch's exporter computes a {dtype} that the model does not")
        y = like.new_empty(shape)
        view = _view_of(y.data_ptr(), shape, dtype, self._index)
        self._made[id(view)] = y, view
        return view


class OnCuda(OnHost):
    """Through CuPy arrays over torch's own memory, on torch's current stream.

    DLPack would cost several times as much, and `record_stream` works only on torch's memory.
    """

    def __init__(self, session: Session, computed: Sequence[Computed], index: int) -> None:
        import cupy

        super().__init__(session, computed)
        self._cuda, self._index, self._inputs = cupy.cuda, index, session.inputs
        self._made: _Made = {}
        types = {info.dtype: like.dtype for info, like in self._outputs}
        runner = session._open_runner()
        runner._loans.are_needed = False
        for backend in runner.compiler.backends.values():
            if backend.takes_device_arrays:
                queue = cast(Any, backend).queue
                queue.empty = _Allocator(types, queue.index, self._made)

    def __call__(self, inputs: Sequence[Any]) -> list[torch.Tensor]:
        cuda, index = self._cuda, self._index
        if cuda.runtime.getDevice() != index:
            with cuda.Device(index):
                return self(inputs)
        run = functools.partial(self._run, inputs)
        handle = torch._C._cuda_getCurrentRawStream(index)
        if cuda.get_current_stream(index).ptr == handle:
            return self._session._in_turn(run)
        with _stream_of(handle, index):
            return self._session._in_turn(run)

    def _run(self, inputs: Sequence[Any], runner: Runner) -> list[torch.Tensor]:
        """Guards have checked the inputs' types and shapes."""
        index, feeds, made = self._index, Feeds(), self._made
        for info, x in zip(self._inputs, inputs, strict=True):
            if isinstance(x, torch.Tensor) and (own := x.get_device()) >= 0:
                feeds.on_device[info.name] = x = (x if own == index else x.to(index)).contiguous()
                feeds[info.name] = _view_of(x.data_ptr(), x.shape, info.dtype, index)
            else:
                feeds[info.name] = _as_numpy(x)
        try:
            outputs, results = runner.run(self._session._program, feeds, None, None), []
            for info, like in self._outputs:
                view = _checked(outputs, info)
                y = (
                    made[id(view)][0]
                    if id(view) in made
                    else _as_tensor(on_host(view), like.device)
                )
                results.append(y if y.device == like.device else y.to(like.device))
            return results
        finally:
            made.clear()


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
