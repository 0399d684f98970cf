"""The disk cache: checksummed entries, written atomically, that are safe to lose."""

import contextlib
import hashlib
import logging
import os
import uuid
from pathlib import Path

import platformdirs

log = logging.getLogger("gpurt")

MAX_BYTES = 1 << 30
_SHARDS = 256  # folders, each with its share of the bound, so that a write lists only one
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cache_directory() -> Path:
    return Path(os.environ.get("GPURT_CACHE_DIR") or platformdirs.user_cache_dir("gpurt"))


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one, never a part."""
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        path.write_bytes(content)
        return
    path = path.resolve()
    draft = path.with_name(f".gpurt-{uuid.uuid4().hex}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class BinaryCache:
    """Compiled kernels, by a key that names everything that the binary depends on."""

    def __init__(self, section: str) -> None:
        self._section, self._folder = section, cache_directory() / "kernels-v2"

    def get(self, key: str) -> bytes | None:
        path = self._path(key)
        try:
            entry = path.read_bytes()
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # marks it as used
        checksum, content = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
        return content if _checksum(path, content) == checksum else None

    def put(self, key: str, content: bytes) -> None:
        path = self._path(key)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, _checksum(path, content) + content)
            _trim(path.parent, MAX_BYTES // _SHARDS)
        except OSError as error:
            log.info("A compiled kernel was not cached in %s: %s", self._folder, error)

    def _path(self, key: str) -> Path:
        digest = hashlib.sha256(key.encode())
        return (
            self._folder
            / f"{digest.digest()[0] % _SHARDS:02x}"
            / f"{self._section}-{digest.hexdigest()}"
        )


def _checksum(path: Path, content: bytes) -> bytes:
    """It covers the name, so that an entry is valid under its own key only."""
    return hashlib.sha256(path.name.encode() + content).digest()


def _trim(folder: Path, room: int) -> None:
    """Deletes the least recently used files. Other processes may be doing the same."""
    files = []
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            files.append((status.st_mtime_ns, status.st_size, path))
    for _, size, path in sorted(files, reverse=True):
        room -= size
        if room < 0:
            path.unlink(missing_ok=True)
