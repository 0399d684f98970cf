"""Errors, and the calls that bypass pyopencl, which asks for an event with every command."""

import contextlib
import ctypes
import json
import os
import re
from collections.abc import Iterator
from typing import Any

import pyopencl as cl

from gpurt.errors import DeviceError

# Outside Windows a library also shows its dependencies' symbols: here, those of pyopencl's loader.
library = ctypes.CDLL("OpenCL.dll" if os.name == "nt" else cl._cl.__file__)


@contextlib.contextmanager
def reported(doing: str) -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        raise DeviceError(f"OpenCL failed to {doing}: {error}") from None


def located(log: str, source: str) -> str:
    """NVIDIA's compiler counts the lines of the whole source, and ignores its #line marks."""

    def place(found: re.Match[str]) -> str:
        above = source.split("\n")[: int(found[1]) - 1]
        for distance, line in enumerate(reversed(above)):
            if mark := re.fullmatch(r'#line (\d+) (".*")', line):
                return f"{json.loads(mark[2])}:{int(mark[1]) + distance}"
        return found[0]

    return re.sub(r"<kernel>:(\d+)", place, log)


def failure(doing: str, status: int) -> DeviceError:
    return DeviceError(f"OpenCL failed to {doing}: {cl.status_code.to_string(status, 'error %d')}")


def handle(thing: Any) -> ctypes.c_void_p:
    """Of a pyopencl object, which must outlive it."""
    return ctypes.c_void_p(thing.int_ptr)
