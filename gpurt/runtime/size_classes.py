"""Names a run's sizes, and sorts them into classes. Neither depends on what ran before."""

from collections.abc import Hashable, Mapping, Sequence

from gpurt.ir import polynomials as poly
from gpurt.ir.dims import Size
from gpurt.ir.graph import ValueInfo
from gpurt.ir.polynomials import Interval
from gpurt.ir.types import DType, Shape, ceil_div

Types = dict[str, tuple[DType, tuple[Size, ...]]]

_FIRST_BOUND = 4  # of an input's size
_FIRST_BOUND_FROM_DATA = 16  # counts of things found, which vary more
_CACHED = " cached"  # ends the name of a state's length
_FIRST_CACHE_BOUND = 8192  # then 16 times as much, so that hardly any token waits for a plan
_HALVINGS = 3  # below a maximum; the classes after those are four times as wide
_LARGEST_NAMED = 2**31  # beyond it a number is no size, but stands for "to the end"


class Sizes(dict[str, int]):
    """The named sizes of one run, in the order in which it came to know them."""

    def named(self, name: str, value: int) -> Size:
        """0 and 1 stay numbers, since they decide what is empty and what broadcasts."""
        if self.setdefault(name, value) != value:
            return self.named(f"{name}'", value)
        return poly.symbol(name) if 1 < value < _LARGEST_NAMED else value

    def found(self, node: str, value: int) -> Size:
        """A size that depends on data."""
        return self.named(f"{node}#{len(self)}", value)

    def value_of(self, size: Size) -> int:
        return size if isinstance(size, int) else poly.substituted(size, self.__getitem__)

    def of_inputs(
        self,
        inputs: Sequence[ValueInfo],
        shapes: Mapping[str, Shape],
        growing: Mapping[str, int] = {},
    ) -> Types:
        """`growing` has the axis along which each cache of the state grows."""
        types: Types = {}
        alike: dict[Hashable, tuple[Size, ...]] = {}  # as a decoder's caches are
        for x in sorted(inputs, key=lambda x: x.name not in growing) if growing else inputs:
            shape: tuple[Size, ...] = shapes[x.name]
            if (key := (x.shape, shape, x.name in growing)) in alike:
                shape = alike[key]
            elif x.name in growing:
                shape = alike[key] = self._of_cache(x, shapes[x.name], growing[x.name])
            elif shape != x.shape:
                pairs = zip(size_names(x, len(shape)), shapes[x.name], strict=True)
                shape = tuple(n if name is None else self._of_axis(name, n) for name, n in pairs)
                if x.shape and all(x.shape):  # an axis without a name gets its input's
                    alike[key] = shape
            types[x.name] = (x.dtype, shape)
        return types

    def _of_cache(self, x: ValueInfo, shape: Shape, axis: int) -> tuple[Size, ...]:
        names = size_names(x, len(shape))
        names[axis] = cached(str(x.shape[axis] if x.shape and x.shape[axis] else "length"))
        return tuple(
            n if name is None else self.named(name, n) for name, n in zip(names, shape, strict=True)
        )

    def _of_axis(self, name: str, value: int) -> Size:
        """A mask over a cache and the new tokens is their sum, and so shares the cache's class."""
        if self.get(name) != value:
            for cache, length in ((x, n) for x, n in self.items() if _CACHED in x and n > 1):
                added = (x for x, n in self.items() if _CACHED not in x and length + n == value)
                if tokens := [*added][-1:]:
                    rest = (
                        poly.symbol(tokens[0])
                        if value > length + 1
                        else poly.number(value - length)
                    )
                    return poly.add(poly.symbol(cache), rest)
        return self.named(name, value)


def size_names(x: ValueInfo, rank: int) -> list[str | None]:
    """For each axis of an input, its own name or the model's, or None if the model fixes it."""
    declared = enumerate((None,) * rank if x.shape is None else x.shape)
    return [None if isinstance(n, int) else n or f"{x.name}[{axis}]" for axis, n in declared]


def is_from_data(name: str) -> bool:
    return "#" in name


def class_of(name: str, value: int, maxima: Mapping[str, int]) -> Interval:
    """The bounds for a value of 2 or more: powers of two, or else fractions of its maximum."""
    if _CACHED in name:
        low, high = 2, _FIRST_CACHE_BOUND
        while value > high:
            low, high = high + 1, 16 * high
        most = maxima.get(name, 0)
        return (low, min(high, most)) if value <= most else (max(low, most + 1), high)
    most = maxima.get(name, 1)
    if value <= most:
        return next(bounds for bounds in classes_up_to(most) if bounds[0] <= value)
    first = _FIRST_BOUND_FROM_DATA if is_from_data(name) else _FIRST_BOUND
    high = max(1 << (value - 1).bit_length(), first)
    return max(high // 2 if high > first else 1, most) + 1, high


def cached(name: str) -> str:
    """What a run calls the length of the caches that the model names so."""
    return f"{name}{_CACHED}"


def classes_up_to(most: int) -> list[Interval]:
    """The largest first. Small sizes cost little, so they share wider classes, and fewer plans."""
    highs = [most]
    while highs[-1] > _FIRST_BOUND and len(highs) <= _HALVINGS + 1:
        highs.append(ceil_div(highs[-1], 2 if len(highs) <= _HALVINGS else 4))
    return [(low + 1, high) for high, low in zip(highs, [*highs[1:], 1], strict=True) if high > 1]
