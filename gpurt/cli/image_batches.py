"""Finds the many images that `gpurt run` is given, and decodes them into batches on threads."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from gpurt.cli.images import UnreadableImageError
from gpurt.cli.output import note
from gpurt.errors import printable

Skip = Callable[[Path, object], None]  # is told of a bad file, and why

_MOST_THREADS = 16


class Batch(NamedTuple):
    files: list[Path]
    images: list[np.ndarray]  # all of one shape


def image_files(paths: Iterable[Path], skip: Skip) -> list[Path]:
    """A folder stands for the images in it and below it, by name, but for hidden ones."""
    suffixes = {suffix for suffix, x in Image.registered_extensions().items() if x in Image.OPEN}
    files: list[Path] = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
            continue
        found = sorted(_files_below(path, skip))
        files += [x for x in found if x.suffix.lower() in suffixes]
        if others := [x for x in found if x.suffix.lower() not in suffixes]:
            example = printable(str(others[0]))
            note(f"passing over {len(others)} file(s) not named as images, such as {example}")
    return files


def _files_below(top: Path, skip: Skip) -> Iterator[Path]:
    for folder, folders, names in os.walk(top, onerror=lambda e: skip(e.filename, e.strerror)):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for link in (x for name in folders if (x := Path(folder, name)).is_symlink()):
            note(f"passing over {printable(str(link))}, which is a link to a folder")
        for path in (Path(folder, name) for name in names if not name.startswith(".")):
            if path.is_file() or not path.exists():  # a pipe would never end
                yield path


def batches(
    files: Sequence[Path], read: Callable[[Path], np.ndarray], size: int, skip: Skip
) -> Iterator[Batch]:
    """In the files' order. A change of shape starts a new batch."""
    for _, alike in itertools.groupby(_decoded(files, read, size, skip), lambda x: x[1].shape):
        while pairs := list(itertools.islice(alike, size)):
            yield Batch(*map(list, zip(*pairs, strict=True)))


def _decoded(
    files: Sequence[Path], read: Callable[[Path], np.ndarray], size: int, skip: Skip
) -> Iterator[tuple[Path, np.ndarray]]:
    threads, ahead = min(_MOST_THREADS, os.cpu_count() or 1), deque[Future[np.ndarray]]()
    pool, unread = ThreadPoolExecutor(threads), iter(files)
    try:
        for path in files:
            more = itertools.islice(unread, size + threads - len(ahead))
            ahead.extend(pool.submit(read, x) for x in more)
            try:
                yield path, ahead.popleft().result()
            except UnreadableImageError as error:
                skip(path, error.cause)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
