"""Names a run's sizes, and sorts them into classes. Neither depends on what ran before."""

from collections.abc import Iterable, Mapping

from gpurt.ir import polynomials as poly
from gpurt.ir.dims import Size
from gpurt.ir.graph import ValueInfo
from gpurt.ir.polynomials import Interval
from gpurt.ir.types import DType, Shape, ceil_div

Types = dict[str, tuple[DType, tuple[Size, ...]]]

_FIRST_BOUND = 4  # of an input's size
_FIRST_BOUND_FROM_DATA = 16  # counts of things found, which vary more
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

    def of_inputs(self, inputs: Iterable[ValueInfo], shapes: Mapping[str, Shape]) -> Types:
        types: Types = {}
        for x in inputs:
            shape: tuple[Size, ...] = shapes[x.name]
            if shape != x.shape:
                sizes = zip(size_names(x, len(shape)), shapes[x.name], strict=True)
                shape = tuple(n if name is None else self.named(name, n) for name, n in sizes)
            types[x.name] = (x.dtype, shape)
        return types


def size_names(x: ValueInfo, rank: int) -> list[str | None]:
    """For each axis of an input, its own name or the model's, or None if the model fixes it."""
    declared = enumerate((None,) * rank if x.shape is None else x.shape)
    return [None if isinstance(n, int) else n or f"{x.name}[{axis}]" for axis, n in declared]


def class_of(name: str, value: int, maxima: Mapping[str, int]) -> Interval:
    """The bounds for a value of 2 or more: powers of two, or else fractions of its maximum."""
    most = maxima.get(name, 1)
    if value <= most:
        return next(bounds for bounds in classes_up_to(most) if bounds[0] <= value)
    first = _FIRST_BOUND_FROM_DATA if "#" in name else _FIRST_BOUND
    high = max(1 << (value - 1).bit_length(), first)
    return max(high // 2 if high > first else 1, most) + 1, high


def classes_up_to(most: int) -> list[Interval]:
    """The largest first. Small sizes cost little, so they share wider classes, and fewer plans."""
    highs = [most]
    while highs[-1] > _FIRST_BOUND and len(highs) <= _HALVINGS + 1:
        highs.append(ceil_div(highs[-1], 2 if len(highs) <= _HALVINGS else 4))
    return [(low + 1, high) for high, low in zip(highs, [*highs[1:], 1], strict=True) if high > 1]
