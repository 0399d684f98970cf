"""An address space from which ranges are taken and given back. See packing.py for its cuts."""

from bisect import bisect_left, insort

from gpurt.compiler.memory.packing import in_one_buffer


class FreeRanges:
    def __init__(self, limit: int) -> None:
        self.top, self._limit = 0, limit  # all is free from the top on
        self._holes: list[tuple[int, int]] = []  # size and start, sorted
        self._end_of: dict[int, int] = {}
        self._start_of: dict[int, int] = {}

    def best_fit(self, nbytes: int) -> int:
        """The smallest hole that will do, or else the place that raises the top the least."""
        i = bisect_left(self._holes, (nbytes, 0))
        if i < len(self._holes):
            return self._holes[i][1]
        start = self._start_of.get(self.top, self.top)
        return start if start % self._limit + nbytes <= self._limit else self.unused(nbytes)

    def unused(self, nbytes: int) -> int:
        return in_one_buffer(self.top, nbytes, self._limit)

    def take(self, start: int, nbytes: int) -> None:
        """At one of those two places."""
        if start in self._end_of:
            self._add(start + nbytes, self._remove(start))
        self.give_back(self.top, start)
        self.top = max(self.top, start + nbytes)

    def give_back(self, start: int, end: int) -> None:
        if start >= end:
            return
        if end % self._limit and end in self._end_of:
            end = self._remove(end)
        if start % self._limit and start in self._start_of:
            self._remove(start := self._start_of[start])
        self._add(start, end)

    def _add(self, start: int, end: int) -> None:
        if start < end:
            insort(self._holes, (end - start, start))
            self._end_of[start], self._start_of[end] = end, start

    def _remove(self, start: int) -> int:
        end = self._end_of.pop(start)
        del self._start_of[end], self._holes[bisect_left(self._holes, (end - start, start))]
        return end
