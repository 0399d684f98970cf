"""The disk cache: checksummed entries, written atomically, that are safe to lose."""

import hashlib
import logging
import os
import tempfile
from pathlib import Path

import platformdirs

log = logging.getLogger("gpurt")

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cache_directory() -> Path:
    return Path(os.environ.get("GPURT_CACHE_DIR") or platformdirs.user_cache_dir("gpurt"))


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one, never a part."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".gpurt-") as folder:
        draft = Path(folder) / "draft"
        draft.write_bytes(content)
        draft.replace(path)


class BinaryCache:
    """Compiled kernels, by a key that names everything that the binary depends on."""

    def __init__(self, section: str) -> None:
        self._folder = cache_directory() / "kernels-v1" / section

    def get(self, key: str) -> bytes | None:
        try:
            entry = self._path(key).read_bytes()
        except OSError:
            return None
        checksum, content = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
        return content if hashlib.sha256(content).digest() == checksum else None

    def put(self, key: str, content: bytes) -> None:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path(key), hashlib.sha256(content).digest() + content)
        except OSError as error:
            log.info("A compiled kernel was not cached in %s: %s", self._folder, error)

    def _path(self, key: str) -> Path:
        return self._folder / hashlib.sha256(key.encode()).hexdigest()
