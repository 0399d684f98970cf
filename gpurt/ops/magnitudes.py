"""Which constants a rewrite may move past a sum, or join with one another."""

import weakref

import numpy as np
import numpy.typing as npt

from gpurt.ir.graph import Operand
from gpurt.ir.types import FLOAT32, is_float

# Every new shape asks again, and a model has millions of weights.
_LARGEST = weakref.WeakKeyDictionary[Operand, np.ndarray]()


def is_moderate(factors: npt.ArrayLike) -> bool:
    """Whether fp32 holds each with all its digits: it is 0, or finite and not subnormal."""
    sizes, limits = np.abs(np.asarray(factors, np.float64)), np.finfo(FLOAT32)
    return bool(np.all((sizes == 0) | ((sizes >= limits.tiny) & (sizes <= limits.max))))


def largest_weights(filters: Operand) -> np.ndarray:
    """The greatest magnitude in each of the constant filters, or NaN."""
    if filters not in _LARGEST:
        assert filters.value is not None
        largest = np.abs(filters.value).max(tuple(range(1, filters.rank)), initial=0)
        _LARGEST[filters] = largest.astype(np.float64)
    return _LARGEST[filters]


def are_known_finite(filters: Operand) -> bool:
    """An infinite factor does not distribute over a sum, and does not leave a zero as it is."""
    if not is_float(filters.dtype):
        return True
    return filters.is_constant and bool(np.isfinite(largest_weights(filters)).all())
