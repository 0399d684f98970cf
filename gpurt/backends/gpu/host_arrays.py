"""Arrays over memory that numpy does not own: pinned memory, and that of earlier outputs."""

import weakref
from collections import deque
from typing import Any

import numpy as np

from gpurt.backends.gpu import forks

_MOST_SPARES = 4
_RECYCLED_BYTES = range(1 << 20, 256 << 20)


class _Memory:
    """The base of every array over it, so it lives for as long as any of them."""

    def __init__(self, owner: Any, address: int, nbytes: int) -> None:
        self.owner, self.address = owner, address
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": (nbytes,),
            "typestr": "|u1",
        }


class Pinned(_Memory):
    """Host memory that a device reads and writes. `owner` is the API's own object."""

    def __init__(self, owner: Any, address: int, nbytes: int, device: object) -> None:
        super().__init__(owner, address, nbytes)
        self.device = device
        forks.never_freed_in_a_child.add(self)


def pinned_under(array: np.ndarray) -> Pinned | None:
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    return base if isinstance(base, Pinned) else None


class Recycler:
    """Reuses the memory of large outputs that the caller has dropped, since new pages fault."""

    def __init__(self) -> None:
        self._spares = deque[np.ndarray](maxlen=_MOST_SPARES)

    def empty(self, nbytes: int) -> np.ndarray:
        if nbytes not in _RECYCLED_BYTES:
            return np.empty(nbytes, np.uint8)
        spare = self._spare(nbytes)
        memory = _Memory(spare, spare.ctypes.data, nbytes)
        weakref.finalize(memory, _give_back, weakref.ref(self), spare).atexit = False
        return np.asarray(memory)

    def _spare(self, nbytes: int) -> np.ndarray:
        for _ in range(len(self._spares)):
            spare = self._spares.pop()
            if nbytes <= spare.size <= 1.25 * nbytes:
                return spare
            self._spares.appendleft(spare)
        return np.empty(nbytes, np.uint8)


def _give_back(owner: weakref.ref[Recycler], spare: np.ndarray) -> None:
    if recycler := owner():
        recycler._spares.append(spare)
