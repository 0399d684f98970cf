import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpurt import cache
from gpurt.cache import BinaryCache, write_atomically


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GPURT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def fail_halfway(monkeypatch, error):
    write = Path.write_bytes

    def write_half(path, content):
        write(path, content[: len(content) // 2])
        raise error

    monkeypatch.setattr(Path, "write_bytes", write_half)


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"!"])
def test_a_damaged_entry_is_a_miss_and_is_replaced(folder, damage):
    BinaryCache("api").put("key", b"binary")
    (entry,) = files(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert BinaryCache("api").get("key") is None
    BinaryCache("api").put("key", b"binary")
    assert BinaryCache("api").get("key") == b"binary"


def test_an_entry_is_valid_under_its_own_key_only(folder):
    BinaryCache("api").put("a", b"first")
    BinaryCache("api").put("b", b"second")
    one, other = files(folder)
    one.write_bytes(other.read_bytes())
    assert [BinaryCache("api").get(key) for key in "ab"] in ([b"first", None], [None, b"second"])


def test_a_cache_that_cannot_be_made_is_done_without(folder):
    folder.write_text("a file in the folder's place")
    BinaryCache("api").put("key", b"binary")
    assert BinaryCache("api").get("key") is None


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_keeps_what_it_has(folder, monkeypatch, code):
    BinaryCache("api").put("old", b"binary")
    fail_halfway(monkeypatch, OSError(code, os.strerror(code)))
    BinaryCache("api").put("new", b"binary")
    assert [BinaryCache("api").get(key) for key in ("old", "new")] == [b"binary", None]
    assert len(files(folder)) == 1


def test_the_size_is_bounded_and_what_is_used_stays(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 10_000)
    monkeypatch.setattr(cache, "_SHARDS", 2)
    binaries = BinaryCache("api")
    binaries.put("favourite", bytes(1000))
    for number in range(50):
        for path in files(folder):
            os.utime(path, (0, path.stat().st_mtime - 1))
        assert binaries.get("favourite")
        binaries.put(str(number), bytes(1000))
    assert sum(path.stat().st_size for path in files(folder)) <= 10_000
    assert binaries.get("49")


def test_processes_that_write_and_trim_at_once_never_read_a_wrong_entry():
    script = """
from gpurt import cache
cache.MAX_BYTES, cache._SHARDS = 200_000, 1
binaries, hits = cache.BinaryCache("api"), 0
for turn in range(300):
    key = str(turn % 5)
    binaries.put(key, key.encode() * 50_000)
    found = binaries.get(key)
    assert found in (None, key.encode() * 50_000)
    hits += found is not None
assert hits
"""
    writers = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(4)]
    assert [writer.wait() for writer in writers] == [0] * 4


def test_an_interrupted_write_leaves_the_old_file_alone(tmp_path, monkeypatch):
    (tmp_path / "out").write_bytes(b"old")
    fail_halfway(monkeypatch, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        write_atomically(tmp_path / "out", b"the new content")
    assert [path.read_bytes() for path in files(tmp_path)] == [b"old"]


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "target")
    write_atomically(tmp_path / "link", b"new")
    assert (tmp_path / "target").read_bytes() == b"new"
