"""Values that stay on a device between plans: a loop's state, or a segment's results."""

import math
import weakref
from collections import defaultdict
from typing import Any

import numpy as np

from gpurt.backends.base import Backend
from gpurt.ir.types import byte_size
from gpurt.tensor.tensor import Tensor

_MOST_SPARE = 8  # buffers of one size


class Resident:
    """A dense copy outside the arena, which the next plan overwrites. `get` is as CuPy's."""

    def __init__(self, backend: Backend, buffer: Any, like: Tensor) -> None:
        self.backend, self.buffer, self.dtype, self.shape = backend, buffer, like.dtype, like.shape
        self.size, self.nbytes = math.prod(like.shape), byte_size(like.dtype, like.shape)
        self.descriptor = like.descriptor  # with no gaps; in row-major order, but for a state

    def get(self) -> np.ndarray:
        data = self.backend.read_bytes(self.buffer, 0, self.nbytes)
        return self.descriptor.array_in(data, self.descriptor.offset)

    def copy_to(self, tensor: Tensor) -> None:
        self.backend.copy_bytes(self.buffer, 0, tensor.root.buffer, tensor.byte_offset, self.nbytes)


class Residents:
    """Reuses their buffers, since allocating waits for the device. A backend works in order."""

    def __init__(self) -> None:
        self._spare = defaultdict[tuple[Backend, int], list[Any]](list)

    def keep(self, backend: Backend, tensor: Tensor) -> Any:
        if tensor.size == 0:
            return backend.read(tensor)
        nbytes = byte_size(tensor.dtype, tensor.shape)
        room = 1 << (nbytes - 1).bit_length()
        spare = self._spare[backend, room]
        buffer = spare.pop() if spare else backend.allocate(min(room, backend.max_buffer_bytes))
        backend.copy_bytes(tensor.root.buffer, tensor.byte_offset, buffer, 0, nbytes)
        resident = Resident(backend, buffer, tensor)
        weakref.finalize(resident, spare.append, buffer).atexit = False
        return resident

    def trim(self) -> None:
        """After a run, such as a long scan, that held many at once."""
        for (backend, _), spare in self._spare.items():
            if len(spare) > _MOST_SPARE:
                backend.finish()
                del spare[_MOST_SPARE:]


class UploadedOnce:
    """A host array that a loop may read on every trip. Later trips copy it within the device."""

    def __init__(self, array: np.ndarray, residents: Residents) -> None:
        self._array, self._residents = array, residents
        self.dtype, self.shape, self.size = array.dtype, array.shape, array.size
        self._copies: dict[Backend, Resident] = {}

    def get(self) -> np.ndarray:
        return self._array

    def write_to(self, backend: Backend, tensor: Tensor) -> None:
        if backend in self._copies:
            self._copies[backend].copy_to(tensor)
            return
        backend.write(tensor, self._array)
        if backend.uploads_constants:  # else its memory is the host's
            self._copies[backend] = self._residents.keep(backend, tensor.in_latest_run())
