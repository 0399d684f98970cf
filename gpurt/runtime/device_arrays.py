"""The caller's arrays on a CUDA device: importing them, and keeping them until they are read.

A run is ordered with CuPy's current stream. Another library has streams and an allocator of its
own, which know nothing of that run, and would overwrite or reuse an input that is still unread.
"""

import sys
import weakref
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

_DLPACK_CUDA, _DLPACK_CUDA_MANAGED = 2, 13
_MOST_LOANS = 16  # beyond it a run waits, so that a fast caller does not fill the device


def is_cupy(value: Any) -> bool:
    """Without importing it, which takes a while even when it is loaded."""
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(value, cupy.ndarray)


def is_on_device(value: Any) -> bool:
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] in (_DLPACK_CUDA, _DLPACK_CUDA_MANAGED)
    return hasattr(value, "__cuda_array_interface__")


def as_cupy(value: Any) -> Any:
    """With no copy. Both protocols order CuPy's current stream after the producer's work."""
    import cupy

    return cupy.from_dlpack(value) if hasattr(value, "__dlpack__") else cupy.asarray(value)


class _Loan(NamedTuple):
    arrays: list[Any]
    read: Any  # the event after which they may go


class Loans:
    """The inputs of the runs that are still in flight."""

    def __init__(self) -> None:
        self.are_needed = True  # not where the run is on the stream of the inputs' own allocator
        self._loans = deque[_Loan]()
        weakref.finalize(self, _wait_for, self._loans).atexit = False

    def hold(self, arrays: Mapping[str, Any], producers: Mapping[str, Any]) -> None:
        """Call it once all the work that reads `arrays`, imported from `producers`, is queued."""
        if not self.are_needed:
            return
        while self._loans and (self._loans[0].read.done or len(self._loans) >= _MOST_LOANS):
            self._loans.popleft().read.synchronize()
        devices = {name: arrays[name].data.device_id for name in producers}
        for device in set(devices.values()):
            own = {name: x for name, x in producers.items() if devices[name] == device}
            self._hold([arrays[name] for name in own], list(own.values()), device)

    def _hold(self, arrays: list[Any], producers: list[Any], device: int) -> None:
        import cupy

        with cupy.cuda.Device(device):
            read = cupy.cuda.Event(disable_timing=True)
            read.record()
            self._loans.append(_Loan(arrays, read))
            torch = sys.modules.get("torch")
            for producer in producers:
                if torch and isinstance(producer, torch.Tensor):
                    stream = torch.cuda.current_stream(device).cuda_stream
                    cupy.cuda.runtime.streamWaitEvent(stream, read.ptr)
                elif not isinstance(producer, cupy.ndarray):
                    read.synchronize()  # its stream is unknown, so it cannot be told to wait


def _wait_for(loans: deque[_Loan]) -> None:
    while loans:
        loans.popleft().read.synchronize()
