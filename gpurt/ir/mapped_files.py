"""Model files whose weights are viewed where they lie, and so take no memory of their own.

A file that is deleted or replaced stays mapped. One that is written to does not keep its old
content, so whatever reads mapped weights does so within `unchanged`.
"""

import contextlib
import mmap
import os
import signal
import sys
import weakref
from collections.abc import Iterable, Iterator
from typing import BinaryIO, Self

import numpy as np

from gpurt.errors import ModelError

SMALLEST_MAPPED = 8 << 20  # bytes; a smaller file is read
_SAMPLES = 251  # they show a new content whose time was set back


class MappedFile(mmap.mmap):
    def __new__(cls, file: BinaryIO) -> Self:
        return super().__new__(cls, file.fileno(), 0, access=mmap.ACCESS_READ)

    def __init__(self, file: BinaryIO) -> None:
        self.name, self._descriptor = file.name, os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        with self.writers_held_back():
            self._as_loaded = self._fingerprint()

    def _fingerprint(self) -> tuple[int, bytes] | None:
        status = os.fstat(self._descriptor)
        if status.st_size != len(self):  # reading past its end would kill the process
            return None
        starts = range(0, len(self), len(self) // _SAMPLES + 1)
        return status.st_mtime_ns, b"".join(self[start : start + 64] for start in starts)

    def check(self) -> None:
        if self._as_loaded is None or self._fingerprint() != self._as_loaded:
            self._as_loaded = None
            raise ModelError(
                f"{self.name} was written to after it was opened, and its weights are still "
                "needed; load the model again. To replace a model that is in use, save the new "
                "one under another name and rename it"
            )

    @contextlib.contextmanager
    def writers_held_back(self) -> Iterator[None]:
        """With a lease, which Linux grants to a file's owner. Opening it to write then waits."""
        with contextlib.ExitStack() as stack:
            if sys.platform == "linux":
                import fcntl

                with contextlib.suppress(OSError):
                    own = os.open(f"/proc/self/fd/{self._descriptor}", os.O_RDONLY)
                    stack.callback(os.close, own)
                    fcntl.fcntl(own, fcntl.F_SETSIG, signal.SIGURG)  # SIGIO would be fatal
                    fcntl.fcntl(own, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            yield


Content = bytes | MappedFile


def content_of(file: BinaryIO) -> Content:
    if os.fstat(file.fileno()).st_size >= SMALLEST_MAPPED:
        with contextlib.suppress(OSError):  # some file systems cannot map
            return MappedFile(file)
    return file.read()


def file_of(data: object) -> MappedFile | None:
    """The file that an array is a view of, if any."""
    while data is not None and not isinstance(data, MappedFile):
        data = data.obj if isinstance(data, memoryview) else getattr(data, "base", None)
    return data


@contextlib.contextmanager
def unchanged(files: Iterable[MappedFile | None]) -> Iterator[None]:
    """Raises ModelError if a file is not as it was loaded, both on entering and on leaving."""
    with contextlib.ExitStack() as stack:
        for file in files:
            if file is not None:
                stack.enter_context(file.writers_held_back())
                file.check()
                stack.callback(file.check)
        yield


def unmapped(array: np.ndarray) -> np.ndarray:
    """The array, or a copy if it lies in a file, or is misaligned as data in a file may be."""
    if (file := file_of(array)) is None and array.flags.aligned:
        return array
    with unchanged([file]):
        return array.copy("K")
