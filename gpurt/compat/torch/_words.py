"""Tells in a few microseconds whether any of several hundred tensors has been touched.

Asking PyTorch costs over 0.2 us a tensor. This gathers the same facts straight from its structs,
with one call of numpy. Which words hold them is found by changing a tensor and seeing what moves,
so no layout is assumed, beyond that the structs are this long.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence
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


def trap_writes(x: torch.Tensor) -> bool:
    """Makes its storage copy-on-write, if it can be. The first write through any alias undoes it.

    That includes `x.data`, which has a version counter of its own. As the other sharer is dropped
    at once, the write copies nothing, and the memory stays where it is.
    """
    try:
        torch._lazy_clone(x.detach())
    except RuntimeError:  # the memory is not from PyTorch's allocator
        return False
    return True


def _memory(address: int, count: int) -> np.ndarray:
    return np.frombuffer(memoryview((ctypes.c_int64 * count).from_address(address)), np.int64)


def _moved_by(change: Callable[[], object], address: int, count: int) -> np.ndarray:
    words = _memory(address, count)
    before = words.copy()
    change()
    if not (moved := np.flatnonzero(words != before)).size:
        raise UnsupportedError(f"gpurt cannot watch the weights of PyTorch {torch.__version__}")
    return moved


@functools.cache
def _telling_words() -> tuple[np.ndarray, np.ndarray]:
    """A tensor's for its storage, type, offset, sizes and strides, and a storage's for writes."""
    with torch.inference_mode(False):
        x = torch.zeros([3] * 5, dtype=torch.float32, device="cpu")
        other = torch.zeros([5] * 6, dtype=torch.float64, device="cpu")[1:, 1:, 1:, 1:, 1:, 1]
        own = _moved_by(lambda: setattr(x, "data", other), x._cdata, _TENSOR_WORDS)
        trap_writes(x)
        return own, _moved_by(x.zero_, x.untyped_storage()._cdata, _STORAGE_WORDS)


class Words:
    """A row of words for each tensor, which changes if it is written, moved or viewed anew."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        storages = [x.untyped_storage() for x in tensors]
        # These keep the structs readable and their addresses taken, but let the data go.
        self._pins = [*map(torch._C._WeakTensorRef, tensors), *map(StorageWeakRef, storages)]
        structs = zip((tensors, storages), _telling_words(), strict=True)
        places = np.hstack(
            [np.array([x._cdata // _WORD for x in own])[:, None] + words for own, words in structs]
        )
        first, count = int(places.min()), int(np.ptp(places)) + 1
        memory = _memory(first * _WORD, count)
        self.read: Callable[[], np.ndarray] = functools.partial(memory.take, places - first)
