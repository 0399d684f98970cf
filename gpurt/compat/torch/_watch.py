"""Notices a change to the weights that a plan has frozen."""

import hashlib
import logging
import threading
import weakref
from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np
import torch

from gpurt.compat.torch._words import TensorWords, trap_writes

log = logging.getLogger("gpurt")

_MOST_COMPARED_QUIETLY = 1 << 16  # bytes in each call
_lock = threading.RLock()
_watches = weakref.WeakSet["Watch"]()


class Watch:
    """PyTorch may ask for write access and not write, so a touched weight is compared by value."""

    def __init__(self, weights: Sequence[torch.Tensor]) -> None:
        _move_out_of_files(weights)
        self._digests = list(map(_digest, weights))
        self._suspects, self._seen = set(range(len(weights))), b""
        self._words: TensorWords
        self._most_quietly = _MOST_COMPARED_QUIETLY
        with _lock:
            self._trap(weights)
            _watches.add(self)

    def is_untouched(self) -> bool:
        return not self._suspects and self._words.read().tobytes() == self._seen

    def finds_change(self, weights: Sequence[torch.Tensor]) -> bool:
        """The slow check, for when it is not untouched. `weights` are the objects it began with."""
        with _lock:
            self._note_touched()
            if any(_digest(weights[i]) != self._digests[i] for i in self._suspects):
                return True
            self._trap(weights)
        return False

    def _trap(self, weights: Sequence[torch.Tensor]) -> None:
        for watch in _watches:  # setting a trap anew hides from the others that it had sprung
            watch._note_touched()
        left = {i for i in self._suspects if weights[i].numel() and not trap_writes(weights[i])}
        if not self._seen or self._words.read().tobytes() != self._seen:
            self._words = TensorWords(weights)
            self._seen = self._words.read().tobytes()
        self._suspects, nbytes = left, sum(weights[i].nbytes for i in left)
        if nbytes > self._most_quietly:
            self._most_quietly = nbytes
            log.warning(
                "%.1f MB of weights lie in memory that numpy or another process may write, so "
                "every call compares them; clone them to save that time",
                nbytes / 1e6,
            )

    def _note_touched(self) -> None:
        now = self._words.read()
        differs = now != np.frombuffer(self._seen, now.dtype)
        self._suspects.update(self._words.owners[differs].tolist())


def _digest(x: torch.Tensor) -> Hashable:
    own = x.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
    content = hashlib.sha256(own.view(-1).view(torch.uint8).numpy().data if x.numel() else b"")
    return x.dtype, x.device, x.shape, content.digest()


def _move_out_of_files(weights: Sequence[torch.Tensor]) -> None:
    """Checkpoints are often mapped privately, which takes no trap. A copy behaves just the same."""
    if not (maps := Path("/proc/self/maps")).exists():
        return
    rows = [line.split() for line in maps.read_bytes().splitlines()]
    files = [row[0].split(b"-") for row in rows if row[1].endswith(b"p") and int(row[4])]
    spans = [range(int(start, 16), int(end, 16)) for start, end in files]
    for x in weights:
        address = torch._C._data_address(x)
        if x.is_cpu and x.numel() and any(address in span for span in spans):
            with torch.inference_mode(x.is_inference()):
                x.data = x.detach().clone()
