"""Flags that kernels raise when they meet an index that is out of range."""

import numpy as np

from gpurt.backends.gpu.device import Device, Mirror, Queue
from gpurt.errors import InputError
from gpurt.ir.graph import Node, Source
from gpurt.ir.types import INT32
from gpurt.ops.indexing import BAD_INDEX
from gpurt.tensor.tensor import RootTensor, SubTensor, Tensor

_FLAGS = 256  # nodes beyond so many share them


class Faults:
    """A flag for each source node. They lie outside the arena, and stay up until they are seen."""

    def __init__(self, backend: str, device: Device, queue: Queue) -> None:
        self._device, self._queue = device, queue
        self._flags = RootTensor(backend, INT32, (_FLAGS,))
        self._numbers: dict[Source, int] = {}
        self._mirror: Mirror | None = None
        self.are_awaited = False  # by a run that will end with `take`

    def flag_for(self, node: Node) -> Tensor:
        number = self._numbers.setdefault(node.sources[0], len(self._numbers) % _FLAGS)
        return SubTensor(self._flags, (number,), (1,))

    def allocate(self) -> None:
        """Gives the flags memory, if any kernel has one."""
        if self._numbers and self._mirror is None:
            mirror = self._queue.mirror(self._device, self._flags.nbytes)
            mirror.clear()
            self._mirror, self._flags.buffer = mirror, mirror.buffer

    @property
    def are_possible(self) -> bool:
        return self._mirror is not None

    def drop_abandoned(self) -> None:
        """Lowers the flags of a run that was interrupted, which are no fault of the next."""
        if self.are_awaited and self._mirror is not None:
            self._mirror.clear()

    def request(self) -> None:
        if self._mirror is not None:
            self._mirror.request()

    def take(self) -> InputError | None:
        """The error that the flags stand for, as far as the host has seen them. Lowers them."""
        if self._mirror is None or not (flags := self._mirror.contents().view(INT32)).any():
            self.are_awaited = False
            return None
        first = np.flatnonzero(flags)[0]
        self._mirror.clear()
        self.are_awaited = False
        suspects = (source for source, number in self._numbers.items() if number == first)
        named = " or ".join(f"{op_type} node {name!r}" for name, op_type in suspects)
        return InputError(f"{named}: {BAD_INDEX}")
