"""The host's memory while a model loads or is planned."""

import contextlib
import gc
import weakref
from collections.abc import Iterator

from gpurt.errors import DeviceError
from gpurt.ir.mapped_files import MappedFile, file_of
from gpurt.ops.builder import Compressed
from gpurt.ops.program import Computation, ControlFlow, Program

_FILES = weakref.WeakKeyDictionary[Program, frozenset[MappedFile]]()


def files_of(program: Program) -> frozenset[MappedFile]:
    """Those in which its weights lie, and its bodies' weights."""
    if program not in _FILES:
        constants = program.constants.values()
        own = {file_of(x.stored if isinstance(x, Compressed) else x.value) for x in constants}
        callers = (s for s in program.statements if isinstance(s, Computation | ControlFlow))
        inner = (files_of(body) for caller in callers for body in caller.bodies)
        _FILES[program] = frozenset(file for file in own if file is not None).union(*inner)
    return _FILES[program]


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
