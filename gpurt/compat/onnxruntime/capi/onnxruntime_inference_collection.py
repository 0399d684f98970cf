"""Where onnxruntime defines its Python classes."""

from gpurt.compat.onnxruntime._session import InferenceSession
from gpurt.compat.onnxruntime._values import IOBinding, OrtValue

__all__ = ["IOBinding", "InferenceSession", "OrtValue"]
