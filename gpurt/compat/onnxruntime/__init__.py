"""onnxruntime's Python API: `import gpurt.compat.onnxruntime as ort`. See docs/guide/moving.md."""

import logging

from gpurt.compat.onnxruntime import capi
from gpurt.compat.onnxruntime._install import install
from gpurt.compat.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from gpurt.compat.onnxruntime._providers import (
    get_all_providers,
    get_available_providers,
    get_device,
)
from gpurt.compat.onnxruntime._session import InferenceSession, ModelMetadata, NodeArg
from gpurt.compat.onnxruntime._values import IOBinding, OrtValue
from gpurt.ops.random import Keys

__version__ = "1.20.0"  # of the API that it follows, for programs that check

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]


def get_version_string() -> str:
    return __version__


def disable_telemetry_events() -> None:
    """gpurt has no telemetry."""


def enable_telemetry_events() -> None:
    """gpurt has no telemetry."""


def preload_dlls(*arguments: object, **options: object) -> None:
    """gpurt loads its libraries when it needs them."""


def set_seed(seed: int) -> None:
    """For the random operators of the sessions that are made from now on."""
    Keys.seed = seed


def set_default_logger_severity(severity: int) -> None:
    """From 0, which logs everything, to 4, which logs only what is fatal."""
    logging.getLogger("gpurt").setLevel(logging.DEBUG + 10 * severity)


def set_default_logger_verbosity(verbosity: int) -> None:
    """gpurt has just one verbosity for each severity."""
