"""The host's memory while a model loads or is planned."""

import contextlib
import gc
from collections.abc import Iterator

from gpurt.errors import DeviceError


def out_of_memory(error: MemoryError) -> DeviceError:
    return DeviceError(f"out of memory; use a smaller batch or model. {error}")


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """Pauses the garbage collector, whose walks over a large graph take a quarter of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    except MemoryError as error:
        raise out_of_memory(error) from None
    finally:
        if was_enabled:
            gc.enable()
