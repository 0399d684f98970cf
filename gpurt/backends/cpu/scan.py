"""Running totals."""

import numpy as np

from gpurt.backends.cpu.reference import reference
from gpurt.ir.types import is_float
from gpurt.ops.scan import Scan

_STEPS: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "log_sum_exp": np.logaddexp}


@reference(Scan)
def scan(op: Scan, x: np.ndarray) -> np.ndarray:
    return _STEPS[op.kind].accumulate(x, op.axis, np.float64 if is_float(x.dtype) else x.dtype)
