"""A GPU-first neural-network runtime with handwritten kernels and a numpy reference."""

import importlib
import logging
from typing import TYPE_CHECKING, Any

from gpurt.errors import (
    DeviceError,
    Error,
    InputError,
    ModelError,
    UnsupportedError,
    printable_lines,
)

if TYPE_CHECKING:
    from gpurt.backends.registry import devices
    from gpurt.custom_ops import register_op
    from gpurt.frontends.graph_builder import GraphBuilder
    from gpurt.generation.generator import Generator
    from gpurt.ir.graph import Graph
    from gpurt.profiling.run import profile
    from gpurt.runtime.session import Session
    from gpurt.user_kernels.kernel import Kernel
    from gpurt.validation.run import validate

__all__ = [
    "DeviceError",
    "Error",
    "Generator",
    "Graph",
    "GraphBuilder",
    "InputError",
    "Kernel",
    "ModelError",
    "Session",
    "UnsupportedError",
    "devices",
    "profile",
    "register_op",
    "validate",
]

# Imported on first use, so that `import gpurt` is quick and loads no GPU library.
_MODULES = {
    "Generator": "gpurt.generation.generator",
    "Graph": "gpurt.ir.graph",
    "GraphBuilder": "gpurt.frontends.graph_builder",
    "Kernel": "gpurt.user_kernels.kernel",
    "Session": "gpurt.runtime.session",
    "devices": "gpurt.backends.registry",
    "profile": "gpurt.profiling.run",
    "register_op": "gpurt.custom_ops",
    "validate": "gpurt.validation.run",
}


def _make_printable(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable_lines(record.getMessage()), ()
    return True


logging.getLogger("gpurt").addFilter(_make_printable)


def __getattr__(name: str) -> Any:
    if name == "compat":
        return importlib.import_module("gpurt.compat")
    if name not in _MODULES:
        raise AttributeError(f"module 'gpurt' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
