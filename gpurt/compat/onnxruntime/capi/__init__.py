"""The modules of onnxruntime's own that libraries import from."""

from gpurt.compat.onnxruntime.capi import (
    onnxruntime_inference_collection,
    onnxruntime_pybind11_state,
)

_pybind_state = onnxruntime_pybind11_state

__all__ = ["_pybind_state", "onnxruntime_inference_collection", "onnxruntime_pybind11_state"]
