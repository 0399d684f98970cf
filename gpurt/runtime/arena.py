"""The memory that all of a session's plans share."""

from collections import defaultdict
from typing import Any

from gpurt.compiler.plan import Plan
from gpurt.errors import DeviceError


class Arena:
    def __init__(self) -> None:
        self._buffers: dict[str, dict[int, tuple[Any, int]]] = defaultdict(dict)

    def house(self, plan: Plan) -> None:
        """Grow to hold the plan, and give each of its roots its buffer."""
        for name, sizes in plan.memory.buffer_bytes.items():
            backend, buffers = plan.backends[name], self._buffers[name]
            # Some drivers grant any request, and fail only once the memory is touched.
            if 0 < backend.info.memory_bytes < sum(sizes):
                raise DeviceError(
                    f"{name} is out of memory: {sum(sizes):,} bytes were needed, and it has "
                    f"{backend.info.memory_bytes:,}; use a smaller batch"
                )
            for index, size in enumerate(sizes):
                if index not in buffers or buffers[index][1] < size:
                    backend.finish()
                    buffers.pop(index, None)
                    buffers[index] = (backend.allocate(size), size)
        for root, address in plan.memory.addresses.items():
            root.buffer, root.start = self._buffers[root.backend][address.buffer][0], address.start

    def fits(self, plan: Plan) -> bool:
        """Whether housing the plan would replace no buffer, and so leave all recordings valid."""
        return all(
            self._buffers[name].get(index, (None, size))[1] >= size
            for name, sizes in plan.memory.buffer_bytes.items()
            for index, size in enumerate(sizes)
        )
