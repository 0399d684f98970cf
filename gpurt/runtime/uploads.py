"""Sends a run's large inputs to the device before its turn, while other runs compute."""

from collections import deque
from typing import Any

import numpy as np

from gpurt.backends.base import DIRECT_BYTES, Backend, Fill
from gpurt.runtime.residents import Resident
from gpurt.tensor.tensor import RootTensor, Tensor

_SHARE_OF_MEMORY = 1 / 64  # the most for one input, as every run in flight has its own copy

Buffers = dict[str, tuple[Any, int]]  # one run's, by input, each with its size


class Uploads:
    """Any thread may use it."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        share = int(_SHARE_OF_MEMORY * backend.info.memory_bytes)
        most = min(share, backend.max_buffer_bytes) if backend.uploads_ahead else 0
        self._sizes = range(DIRECT_BYTES, most)
        self._spares = deque[Buffers]()
        self._needed_on_host: set[str] = set()

    def send(self, feeds: dict[str, Any]) -> tuple[Buffers, Fill]:
        """Puts the device's copies in the place of those arrays. Call the fill before their run."""
        large = {name: x for name, x in feeds.items() if self._suits(name, x)}
        if not large:
            return {}, lambda: None
        try:
            buffers = self._spares.pop()
        except IndexError:
            buffers = {}
        for name, x in large.items():
            if name not in buffers or buffers[name][1] < x.nbytes:
                buffers[name] = self.backend.allocate(x.nbytes), x.nbytes
            feeds[name] = _Uploaded(self, name, buffers[name][0], x)
        pairs = [(buffers[name][0], x) for name, x in large.items()]
        return buffers, self.backend.upload_ahead(pairs)

    def give_back(self, buffers: Buffers) -> None:
        """Once the device has finished their run."""
        if buffers:
            self._spares.append(buffers)

    def _suits(self, name: str, x: Any) -> bool:
        return (
            isinstance(x, np.ndarray)
            and x.nbytes in self._sizes
            and not x.dtype.hasobject
            and name not in self._needed_on_host
        )


class _Uploaded(Resident):
    def __init__(self, uploads: Uploads, name: str, buffer: Any, like: np.ndarray) -> None:
        backend = uploads.backend
        super().__init__(backend, buffer, RootTensor(backend.name, like.dtype, like.shape))
        self._uploads, self._name = uploads, name

    def get(self) -> np.ndarray:
        self._uploads._needed_on_host.add(self._name)  # so later runs save the round trip
        return super().get()

    def copy_to(self, tensor: Tensor) -> None:
        self.backend.expect_faults()
        super().copy_to(tensor)
