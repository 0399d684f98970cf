"""A value for each range of addresses."""

from bisect import bisect_left, bisect_right
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


class IntervalMap(Generic[_Value]):
    def __init__(self, everywhere: _Value) -> None:
        self._starts, self._values = [0], [everywhere]

    def within(self, start: int, end: int) -> list[_Value]:
        first, last = bisect_right(self._starts, start) - 1, bisect_left(self._starts, end)
        return self._values[first:last] if start < end else []

    def assign(self, start: int, end: int, value: _Value) -> None:
        if start < end:
            pieces = slice(self._cut(start), self._cut(end))
            self._starts[pieces], self._values[pieces] = [start], [value]

    def raise_to(self: "IntervalMap[int]", start: int, end: int, least: int) -> None:
        pieces = slice(self._cut(start), self._cut(end))
        self._values[pieces] = [max(value, least) for value in self._values[pieces]]

    def _cut(self, at: int) -> int:
        """The number of the piece that now starts there."""
        i = bisect_left(self._starts, at)
        if self._starts[i : i + 1] != [at]:
            self._starts.insert(i, at)
            self._values.insert(i, self._values[i - 1])
        return i
