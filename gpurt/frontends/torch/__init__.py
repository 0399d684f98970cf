"""PyTorch modules, which reach the ONNX importer through PyTorch's own exporter.

Only this file may be imported where torch is missing.
"""

import importlib.util
import sys

from gpurt.errors import UnsupportedError


def is_module(model: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module)


def require_exporter() -> None:
    for package in ("torch", "onnxscript"):
        if importlib.util.find_spec(package) is None:
            raise UnsupportedError(f"PyTorch modules need {package}: pip install 'gpurt[torch]'")
