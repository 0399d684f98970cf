"""How far a kernel's result may lie from the float64 reference's."""

import math

import numpy as np

from gpurt.backends.base import Precision
from gpurt.ir.graph import Node
from gpurt.ir.types import FLOAT32, DType

_FUNCTION_ULPS = 16  # OpenCL allows erf and pow this much
_TF32_EPSILON = 2.0**-10


def tolerance(node: Node, stored: DType, precision: Precision) -> float:
    """For `errors` of an output that is stored as `stored`."""
    if stored.kind != "f":
        return 0.0
    terms = node.op.reduction_length(*node.input_types)
    arithmetic = float(np.finfo(FLOAT32).eps) * (_FUNCTION_ULPS + 2 * math.sqrt(terms))
    operands = 4 * _TF32_EPSILON if precision == "tf32" and node.op.head.matrix_inputs else 0
    return float(np.finfo(stored).eps) + arithmetic + operands


def errors(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Each element's error, over its size plus the typical one. An unexpected NaN is infinite."""
    if expected.dtype.kind != "f":
        return np.where(actual == expected, 0.0, np.inf)
    sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)])  # a ReLU's zeros say nothing
    typical = float(np.median(sizes)) if sizes.size else 0.0
    with np.errstate(all="ignore"):
        relative = np.abs(actual - expected) / (np.abs(expected) + typical)
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    return np.where(same, 0.0, np.nan_to_num(relative, nan=np.inf, posinf=np.inf))
