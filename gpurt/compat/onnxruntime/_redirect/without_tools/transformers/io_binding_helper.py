"""Types by onnxruntime's names for them."""

from typing import Any

import numpy as np

from gpurt.compat.onnxruntime._values import type_name
from gpurt.ir.types import DTYPES

_BY_NAME = {type_name(dtype): dtype for dtype in DTYPES}


class TypeHelper:
    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type[np.generic]:
        return _BY_NAME[ort_type].type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        import torch

        return getattr(torch, _BY_NAME[ort_type].name)
