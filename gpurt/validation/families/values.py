"""The input families. They know nothing of ops or graphs, so they serve any launch."""

import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpurt.ir.types import FLOAT32, DType, Shape, float_limits, is_float

RANDOM, BAD_INDICES = "random values", "bad indices"
OFFSETS = ("large offsets", "negative offsets")
NOT_FINITE = ("NaN", "infinities", "infinite ends")
RANGE_ENDS = ("lowest values", "highest values")
SORTED = ("rising values", "falling values")  # a row's extremes lie at its ends
MASKS = ("sparse masks", "empty masks")
INDICES = (RANDOM, "negative indices", "large indices", "repeated indices", BAD_INDICES)
# Those under which no sound sum, or sum of squares, leaves fp32's range.
GENERAL = (
    RANDOM,
    *OFFSETS,
    "large magnitudes",
    "tiny values",
    "ties",
    "equal values",
    "integer ends",
    *NOT_FINITE,
)


@dataclass(frozen=True)
class InputDomain:
    """What one input may hold. With no `families`, it keeps the values that it was given."""

    families: tuple[str, ...] = GENERAL
    low: float = -math.inf  # an infinite end allows that infinity
    high: float = math.inf
    nan: bool = True
    largest: float = math.inf  # of its finite magnitudes
    offset: float = 1000
    stays_high: bool = False  # under negative offsets too, so that its products are negative
    terms: int = 1  # how many of its elements meet in one output
    sizes: tuple[int, ...] = ()  # if it holds coordinates along its last axis: of what they index


FIXED = InputDomain(())


class _Draw:
    """One input's shape, its range within its type, and random numbers for it."""

    def __init__(self, like: np.ndarray, domain: InputDomain, seed: Sequence[int]) -> None:
        self.shape: Shape = like.shape
        self.dtype: DType = like.dtype
        self.random = np.random.default_rng(seed)
        self.low: Any = domain.low
        self.high: Any = domain.high
        self.kind = "indices" if domain.sizes else "floats" if is_float(like.dtype) else "integers"
        if self.kind == "floats":
            self.largest = min(
                domain.largest, *(float(float_limits(x).max) for x in (like.dtype, FLOAT32))
            )
        elif like.dtype.kind == "b":
            self.low, self.high, self.kind = int(self.low > 0), int(self.high >= 1), "flags"
        else:
            limits = np.iinfo(like.dtype)
            self.low, self.high = (
                int(min(max(end, limits.min), limits.max)) for end in (self.low, self.high)
            )
        self.domain, self.sizes = domain, np.array(domain.sizes, np.int64)

    def normal(self) -> np.ndarray:
        return np.asarray(self.random.standard_normal(self.shape, np.float32))

    def uniform(self) -> np.ndarray:
        return np.asarray(self.random.random(self.shape, np.float32))

    def ordinary(self) -> np.ndarray:
        """Near zero, or as near as the range allows."""
        x, centre = self.normal(), min(max(self.low, 0), self.high)
        x *= min((self.high - self.low) / 4, 1) if math.isfinite(centre) else 1
        return x + np.float32(centre) if 0 < abs(centre) < 1e30 else x

    def few(self) -> np.ndarray:
        """Marks so few elements that about half of the outputs depend on none of them."""
        marks = np.zeros(self.shape, bool)
        count = -(-marks.size // max(2 * self.domain.terms, 8))
        marks.reshape(-1)[self.random.integers(0, marks.size, count)] = True
        return marks

    def hidden(self, share: float) -> np.ndarray:
        """That share at random, and the start of some rows and the end of others."""
        rows, length = (*self.shape[:-1], 1)[: len(self.shape)], (1, *self.shape)[-1]
        cut = self.random.integers(-length, length + 1, rows)
        place = np.arange(length).reshape(self.shape[-1:])
        return np.asarray((self.uniform() < share) | (place < cut) | (place > cut + length))

    def between(self, low: int, high: int) -> np.ndarray:
        low, high = (min(max(end, self.low), self.high) for end in (low, high))
        return np.asarray(self.random.integers(low, high, self.shape, self.dtype, endpoint=True))

    def index(self, low: Any, high: Any) -> np.ndarray:
        low, high = np.maximum(low, -self.sizes), np.minimum(high, self.sizes - 1)
        return np.asarray(self.random.integers(low, high, self.shape, endpoint=True))

    def settled(self, x: np.ndarray) -> np.ndarray:
        """Within the range, and in the type."""
        if self.kind == "floats":
            x = np.where(np.isinf(x), x, np.clip(x, -self.largest, self.largest))
        if self.kind == "flags":
            return np.asarray((x | bool(self.low)) & bool(self.high))
        with np.errstate(over="ignore"):
            return np.asarray(np.clip(x, self.low, self.high)).astype(self.dtype)


def _any_size(d: _Draw) -> np.ndarray:
    """Integers of every length in bits."""
    x = d.between(d.low, d.high)
    bits = max(-d.low, d.high).bit_length()
    return x if bits <= 8 else np.asarray(x >> d.random.integers(0, bits, d.shape, d.dtype))


def _integer_ends(d: _Draw) -> np.ndarray:
    powers = [sign * 2**bits for bits in (7, 8, 15, 16, 24, 31, 32, 53) for sign in (1, -1)]
    near = [x + step for x in (*[d.low, d.high, 0] * 6, *powers) for step in (-1, 0, 1)]
    ends = np.array([x for x in near if d.low <= x <= d.high], d.dtype)
    return np.asarray(d.random.choice(ends, d.shape))


def _one_bad_index(d: _Draw) -> np.ndarray:
    x = d.index(0, d.sizes).reshape(-1, len(d.sizes))
    row, axis = (d.random.integers(0, n) for n in x.shape)
    beyond = [at for at in (d.sizes[axis], -d.sizes[axis] - 1) if d.low <= int(at) <= d.high]
    x[row, axis] = d.random.choice(beyond)
    return x.reshape(d.shape)


def _end_of_range(d: _Draw) -> np.ndarray:
    return (0.5 + 0.5 * d.uniform().astype(np.float64)) * d.largest


def _rising(d: _Draw) -> np.ndarray:
    return np.sort(d.ordinary(), None).reshape(d.shape)


def _infinities(d: _Draw) -> np.ndarray:
    return np.where(d.few(), np.copysign(np.inf, d.normal()), d.ordinary())


def _infinite_ends(d: _Draw) -> np.ndarray:
    """A clamped load repeats the first or the last element, and a zero does not hide this."""
    x = d.ordinary().reshape(-1)
    x[[0, -1]] = np.inf if d.high == math.inf else -np.inf
    return x.reshape(d.shape)


_Maker = Callable[[_Draw], Any]


class _Family(NamedTuple):
    """How it draws each kind of input, and whether a range of floats or indices has room for it."""

    floats: _Maker | None = None
    integers: _Maker | None = None
    flags: _Maker | None = None
    indices: _Maker | None = None
    fits: Callable[[_Draw], bool] = lambda d: True


def _reaches(d: _Draw, size: float) -> bool:
    return bool(d.high >= size if size > 0 else d.low <= size)


def _negative_offset(d: _Draw) -> float:
    return d.domain.offset if d.domain.stays_high else -d.domain.offset


_FAMILIES = {
    RANDOM: _Family(
        _Draw.ordinary, _any_size, lambda d: d.uniform() < 0.5, lambda d: d.index(-d.sizes, d.sizes)
    ),
    "large offsets": _Family(
        lambda d: d.normal() + d.domain.offset, fits=lambda d: _reaches(d, d.domain.offset)
    ),
    "negative offsets": _Family(
        lambda d: d.normal() + _negative_offset(d), fits=lambda d: _reaches(d, _negative_offset(d))
    ),
    "large magnitudes": _Family(
        lambda d: d.normal() * min(1e6, d.largest / 6, max(-d.low, d.high) / 3),
        fits=lambda d: max(-d.low, d.high) > 10,
    ),
    "mixed magnitudes": _Family(
        lambda d: np.copysign(10 ** np.clip(2 * d.normal(), -6, 6), d.normal())
    ),
    "tiny values": _Family(
        lambda d: d.normal() * (1e-7 if d.largest > 1e5 else 1e-4),
        fits=lambda d: d.low <= 0 <= d.high,
    ),
    "ties": _Family(lambda d: np.rint(3 * d.ordinary()) / 2 + 0, lambda d: d.between(-3, 3)),
    "equal values": _Family(lambda d: np.full(d.shape, 0.7), lambda d: d.between(3, 3)),
    "rising values": _Family(_rising),
    "falling values": _Family(lambda d: np.flip(_rising(d))),
    "integer ends": _Family(integers=_integer_ends),
    "lowest values": _Family(
        lambda d: -_end_of_range(d),
        lambda d: d.between(d.low, d.low + 2),
        _Draw.few,
        fits=lambda d: d.low < -1e4,
    ),
    "highest values": _Family(
        _end_of_range,
        lambda d: d.between(d.high - 2, d.high),
        lambda d: ~d.few(),
        fits=lambda d: d.high > 1e4,
    ),
    "NaN": _Family(lambda d: np.where(d.few(), np.nan, d.ordinary()), fits=lambda d: d.domain.nan),
    "infinities": _Family(_infinities, fits=lambda d: max(-d.low, d.high) == math.inf),
    "infinite ends": _Family(_infinite_ends, fits=lambda d: max(-d.low, d.high) == math.inf),
    "sparse masks": _Family(
        lambda d: np.where(d.hidden(0.7), -np.inf, d.ordinary()),
        flags=lambda d: ~d.hidden(0.7),
        fits=lambda d: d.low < -10,
    ),
    "empty masks": _Family(
        lambda d: np.full(d.shape, -np.inf),
        flags=lambda d: np.zeros(d.shape, bool),
        fits=lambda d: d.low < -10,
    ),
    "negative indices": _Family(indices=lambda d: d.index(-d.sizes, -1), fits=lambda d: d.low < 0),
    "large indices": _Family(indices=lambda d: d.index(d.sizes - 3, d.sizes)),
    "repeated indices": _Family(indices=lambda d: d.index(0, 1)),
    BAD_INDICES: _Family(indices=_one_bad_index, fits=lambda d: d.high >= max(d.domain.sizes)),
}
FAMILIES = tuple(_FAMILIES)


def _maker(name: str, d: _Draw) -> _Maker | None:
    family = _FAMILIES[name]
    maker: _Maker | None = getattr(family, d.kind)
    if maker is None or name not in d.domain.families or not math.prod(d.shape):
        return None
    return maker if d.kind in ("integers", "flags") or family.fits(d) else None


def families_of(value: np.ndarray, domain: InputDomain) -> tuple[str, ...]:
    """Those of the domain's families that the value's type and the domain's range allow."""
    d = _Draw(value, domain, [0])
    return tuple(name for name in FAMILIES if _maker(name, d))


def family_inputs(
    values: Sequence[np.ndarray], domains: Sequence[InputDomain]
) -> Iterator[tuple[str, list[np.ndarray]]]:
    """Each family that some input allows, with seeded arrays like `values`.

    The inputs that do not allow it get random values meanwhile.
    """
    for name in FAMILIES:
        seed = zlib.crc32(name.encode())
        pairs = enumerate(zip(values, domains, strict=True))
        draws = [_Draw(x, domain, [seed, position]) for position, (x, domain) in pairs]
        if any(_maker(name, d) for d in draws):
            makers = (_maker(name, d) or _maker(RANDOM, d) for d in draws)
            yield (
                name,
                [
                    d.settled(make(d)) if make else x
                    for x, d, make in zip(values, draws, makers, strict=True)
                ],
            )
