"""A driver does not survive a fork: the child lacks its threads, and would wait for ever."""

import ctypes
import os
import weakref
from collections.abc import Callable
from typing import Any

from gpurt.errors import DeviceError

ADVICE = (
    'Start processes with `multiprocessing.get_context("spawn")`, or fork before any device is used'
)

started_by: dict[str, int] = {}  # for each API whose drivers are loaded, in order: the process


def is_inherited(api: str) -> bool:
    return api in started_by and started_by[api] != os.getpid()


def refuse_inherited(api: str) -> None:
    if is_inherited(api):
        raise DeviceError(f"{api} cannot be used in a forked child of its process. {ADVICE}")


def finalize(owner: object, release: Callable[..., object], *arguments: Any) -> Any:
    """Like `weakref.finalize`, but a forked child leaves its parent's objects alone."""
    process = os.getpid()
    return weakref.finalize(owner, lambda: process == os.getpid() and release(*arguments))


never_freed_in_a_child = weakref.WeakSet[object]()  # NVIDIA's OpenCL crashes on a release there


def _leak() -> None:
    for owner in never_freed_in_a_child if started_by else ():
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leak)
