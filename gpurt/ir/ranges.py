"""Python's `range`, for bounds that may be Dims."""

from dataclasses import dataclass

from gpurt.ir.dims import maximum, minimum


@dataclass(frozen=True)
class Range:
    start: int
    stop: int
    step: int = 1

    @property
    def count(self) -> int:
        return maximum(-((self.start - self.stop) // self.step), 0)

    @classmethod
    def within(cls, size: int, start: int | None, stop: int | None, step: int = 1) -> "Range":
        """As range(size)[start:stop:step]."""
        low, high = (0, size) if step > 0 else (-1, size - 1)

        def clamped(index: int | None, missing: int) -> int:
            if index is None:
                return missing
            return maximum(index + size, low) if index < 0 else minimum(index, high)

        first, last = (low, high) if step > 0 else (high, low)
        return cls(clamped(start, first), clamped(stop, last), step)
