"""Makes a run's outputs the caller's own."""

from typing import Any

import numpy as np

from gpurt.errors import ModelError
from gpurt.runtime.feeds import Feeds
from gpurt.runtime.residents import Resident
from gpurt.runtime.state import Stored


def owned_outputs(outputs: dict[str, Any], feeds: Feeds) -> dict[str, Any]:
    """Copies those that share memory with an input, a constant or each other."""
    taken = {id(_owner(x)) for x in feeds.values()}
    owned = {}
    for name, given in outputs.items():
        y = given.get() if isinstance(given, Resident | Stored) else given
        if y.dtype.hasobject:
            raise ModelError(f"the output {name!r} is declared as a tensor, and is a sequence")
        on_host, owner = isinstance(y, np.ndarray), id(_owner(y))
        if on_host and feeds.on_device:
            import cupy

            owned[name] = cupy.asarray(y)
        else:
            owned[name] = y.copy() if owner in taken or (on_host and not y.flags.writeable) else y
        taken.add(owner)
    return owned


def _owner(array: Any) -> Any:
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return array
