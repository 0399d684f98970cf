"""What quantised arithmetic shares, whichever format's rounding it follows.

A graph holds plain integers. Frontends know their scales, and spell each rescaling as an
elementwise expression, which fusion hangs on the op before it.
"""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from gpurt.ir.graph import Operand
from gpurt.ir.types import FLOAT32, INT32, DType
from gpurt.ops.builder import Builder, Value
from gpurt.ops.checks import require
from gpurt.ops.indexing import gather


class Scheme(NamedTuple):
    """real = scale * (stored - zero_point), for a whole tensor."""

    dtype: DType
    scale: float
    zero_point: int

    @property
    def bounds(self) -> tuple[int, int]:
        return np.iinfo(self.dtype).min, np.iinfo(self.dtype).max


def checked_scheme(dtype: DType, scale: float, zero_point: int) -> Scheme:
    scheme = Scheme(dtype, scale, zero_point)
    require(
        dtype.kind in "iu" and scheme.bounds[0] <= zero_point <= scheme.bounds[1],
        f"{dtype} cannot have the zero point {zero_point}",
    )
    return scheme


def per_channel(b: Builder, values: npt.ArrayLike, dtype: DType) -> Operand:
    """A constant. If its values are all the same, it is a scalar, which kernels need not load."""
    array = np.asarray(values, dtype)
    return b.constant(array.flat[0] if np.unique(array).size == 1 else array)


def plus(b: Builder, x: Operand, addend: Value, function: str = "add") -> Operand:
    """Leaves out the addition, or subtraction, of a known zero."""
    known = addend.value if isinstance(addend, Operand) else addend
    return x if known is not None and not np.any(known) else b.call(function, x, addend)


def centered(b: Builder, x: Operand, zero_point: Value) -> Operand:
    """As int32, less the zero point."""
    zero_point = b.cast(zero_point, INT32) if isinstance(zero_point, Operand) else zero_point
    return plus(b, b.cast(x, INT32), zero_point, "sub")


def dequantize(b: Builder, x: Operand, scale: Value, zero_point: Value) -> Operand:
    return b.call("strict_mul", b.cast(centered(b, x, zero_point), FLOAT32), scale)


def saturate(
    b: Builder, steps: Operand, scheme: Scheme, bounds: tuple[int, int] | None = None
) -> Operand:
    """Whole steps of the scheme's scale, as its stored integers within `bounds`."""
    low, high = (bound - scheme.zero_point for bound in bounds or scheme.bounds)
    within = b.cast(b.clip(steps, low, high), INT32)
    return b.cast(plus(b, within, scheme.zero_point), scheme.dtype)


def all_codes(dtype: DType) -> np.ndarray:
    """The values of a type of 8 or 16 bits, in the order of a table for `look_up`."""
    return np.arange(256**dtype.itemsize).astype(dtype)


def look_up(b: Builder, table: Operand, x: Operand) -> Operand:
    """A negative value counts from the table's end, so stored values index it as they are."""
    return gather(b, table, x, axis=0)
