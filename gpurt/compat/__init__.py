"""Look-alikes of other runtimes, so that changing one import moves a program to gpurt."""

import importlib
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    if name not in ("litert", "onnx_backend", "onnxruntime", "torch"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
