"""Fixed-point softmax."""

from typing import Any

import numpy as np

from gpurt.backends.cpu.elementwise import FUNCTIONS
from gpurt.backends.cpu.reference import reference
from gpurt.ir.types import INT32, INT64
from gpurt.ops.fixed_softmax import FixedSoftmax


@reference(FixedSoftmax)
def fixed_softmax(op: FixedSoftmax, x: np.ndarray, table: np.ndarray) -> Any:
    rounding_shift, wide = FUNCTIONS["rounding_shift"], x.astype(INT64)
    powers = table[wide.max(-1, keepdims=True, initial=-128) - wide]
    total = np.clip(rounding_shift(powers, 12).sum(-1, keepdims=True), 1, 2**31 - 1)
    zeros = FUNCTIONS["leading_zeros"](total)
    shares = FUNCTIONS["fixed_mul"](FUNCTIONS["fixed_reciprocal"](total << (zeros - 1)), powers)
    return rounding_shift(shares, 43 - op.bits - zeros).astype(INT32)
