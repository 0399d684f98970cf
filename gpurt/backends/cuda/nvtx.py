"""Names the work of this thread for Nsight Systems and Nsight Compute."""

from collections.abc import Iterator
from contextlib import contextmanager

import cupy

from gpurt.errors import printable

IS_AVAILABLE = hasattr(cupy.cuda.nvtx, "RangePush")  # CuPy can be built without it


@contextmanager
def in_range(name: str) -> Iterator[None]:
    if IS_AVAILABLE:
        cupy.cuda.nvtx.RangePush(printable(name))
    try:
        yield
    finally:
        if IS_AVAILABLE:
            cupy.cuda.nvtx.RangePop()
