"""Tells in a few microseconds whether any of several hundred tensors or dicts has been touched.

Asking PyTorch costs over 0.2 us a tensor. This gathers the same facts straight from the structs,
with one call of numpy. Which words hold them is found by changing an object and seeing what moves,
so no layout is assumed, beyond that the structs are this long.
"""

import ctypes
import functools
import operator
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch.multiprocessing.reductions import StorageWeakRef

from gpurt.errors import UnsupportedError

_WORD = 8
_TENSOR_WORDS, _STORAGE_WORDS = 23, 8


def identities(objects: tuple[Any, ...]) -> bytes:
    """All their ids at once: the pointers that the tuple holds."""
    return ctypes.string_at(id(objects) + tuple.__basicsize__, _WORD * len(objects))


def identities_at(positions: Collection[int]) -> Callable[[tuple[Any, ...]], Hashable]:
    """Of some of a tuple's objects, with no need to touch any."""
    starts = sorted(i for i in positions if i - 1 not in positions)
    ends = sorted(i + 1 for i in positions if i + 1 not in positions)
    runs = [slice(_WORD * start, _WORD * end) for start, end in zip(starts, ends, strict=True)]
    pick = operator.itemgetter(*runs or [slice(0)])
    return lambda objects: pick(identities(objects))


def trap_writes(x: torch.Tensor) -> bool:
    """Makes its storage copy-on-write, if it can be. The first write through any alias undoes it.

    That includes `x.data`, which has a version counter of its own. As the other sharer is dropped
    at once, the write copies nothing, and the memory stays where it is.
    """
    storage = x.untyped_storage()  # which counts as one user, and `x` as another
    if not storage.resizable() and torch._C._storage_Use_Count(storage._cdata) > 2:
        return False  # so .numpy() leaves it while the array lives, and numpy's writes go unseen
    try:
        torch._lazy_clone(x.detach())
    except RuntimeError:  # the memory is not from PyTorch's allocator
        return False
    return True


def _memory(address: int, count: int) -> np.ndarray:
    return np.frombuffer(memoryview((ctypes.c_int64 * count).from_address(address)), np.int64)


def _reader(places: Sequence[int]) -> Callable[[], np.ndarray]:
    """Of the words at these addresses."""
    first = min(places)
    indices = (np.array(places) - first) // _WORD
    return functools.partial(_memory(first, int(indices.max()) + 1).take, indices)


def _moved_by(change: Callable[[], object], address: int, count: int) -> set[int]:
    """Offsets in bytes."""
    words = _memory(address, count)
    before = words.copy()
    change()
    return set((_WORD * np.flatnonzero(words != before)).tolist())


def _moved_by_new_data(x: torch.Tensor, data: torch.Tensor) -> set[int]:
    return _moved_by(lambda: setattr(x, "data", data), x._cdata, _TENSOR_WORDS)


@functools.cache
def _telling_words(rank: int) -> tuple[set[int], set[int]]:
    """A tensor's for its storage, type, offset and layout, and a storage's for writes."""
    with torch.inference_mode(False), torch.device("cpu"):
        x = torch.zeros([2] * rank, dtype=torch.float32)
        other = torch.zeros([3] * rank + [2], dtype=torch.float64)[..., 1]
        own = _moved_by_new_data(x, other)
        own |= _moved_by_new_data(torch.zeros(1, 1), torch.zeros(1))  # the rank itself
        trap_writes(x)
        storages = _moved_by(x.zero_, x.untyped_storage()._cdata, _STORAGE_WORDS)
    if not own or not storages:
        raise UnsupportedError(f"gpurt cannot watch the weights of PyTorch {torch.__version__}")
    return own, storages


class TensorWords:
    """Words that change if a tensor is written, moved or viewed anew."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        storages = [x.untyped_storage() for x in tensors]
        # These keep the structs readable and their addresses taken, but let the data go.
        self._pins = [*map(torch._C._WeakTensorRef, tensors), *map(StorageWeakRef, storages)]
        found = [
            (position, struct._cdata + offset)
            for position, (x, storage) in enumerate(zip(tensors, storages, strict=True))
            for struct, offsets in zip((x, storage), _telling_words(x.ndim), strict=True)
            for offset in sorted(offsets)
        ]
        self.owners = np.array([position for position, _ in found])
        self.read = _reader([place for _, place in found])


def dict_versions(tables: Sequence[dict[str, Any]]) -> Callable[[], np.ndarray] | None:
    """Words that change with each write to one of them, where Python keeps such a count."""
    own, value = vars(module := torch.nn.Module()), object()
    # Past its header. Setting an attribute is the way that is likeliest to skip the count.
    header = object.__basicsize__
    count = (dict.__basicsize__ - header) // _WORD
    offsets = _moved_by(lambda: setattr(module, "training", value), id(own) + header, count)
    places = [id(table) + header + offset for table in tables for offset in offsets]
    return _reader(places) if places else None
