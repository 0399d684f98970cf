"""Decides how much to compile for a segment, by how many shapes have reached it.

Kernels start out fitted to their sizes. Once the shapes prove to vary, sizes become arguments;
and once many have come, a new shape makes do with the kernels that there are.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping

from gpurt.backends.base import Fit
from gpurt.ir.types import DType, Shape

Types = Mapping[str, tuple[DType, Shape]]

_PLANS_FITTED_TO_SIZES = 2  # one for each branch of an If
_PLANS_WITH_OWN_KERNELS = 16
_EDGE_SIZES = (1, 2)
_MOST_EDGE_CASES = 26  # all those of three axes


class ShapeHistory:
    def __init__(self) -> None:
        self._seen: list[Types] = []

    @property
    def fit(self) -> Fit:
        """For the next plan."""
        if len(self._seen) < _PLANS_FITTED_TO_SIZES:
            return Fit.SIZES
        return Fit.VARIANT if len(self._seen) < _PLANS_WITH_OWN_KERNELS else Fit.AVAILABLE

    def add(self, types: Types) -> list[Types]:
        """Gives, just once, the shapes for which to compile before compiling stops."""
        if self.fit is Fit.AVAILABLE:
            return []
        self._seen.append(types)
        if len(self._seen) < _PLANS_WITH_OWN_KERNELS:
            return []
        return list(itertools.islice(self._edge_cases(), 1, 1 + _MOST_EDGE_CASES))

    def _edge_cases(self) -> Iterator[Types]:
        """The last shapes, and then the same with tiny sizes on the axes that vary.

        Such axes merge with their neighbours or break up vectors, and so need other kernels.
        Axes that have always changed together, as a cache and its mask do, keep their distance.
        """
        last = self._seen[-1]
        ranks = [{name: len(shape) for name, (_, shape) in types.items()} for types in self._seen]
        alike = [types for types, rank in zip(self._seen, ranks, strict=True) if rank == ranks[-1]]
        in_step: dict[tuple[int, ...], list[tuple[str, int]]] = defaultdict(list)
        for name, rank in ranks[-1].items():
            for axis in range(rank):
                sizes = tuple(types[name][1][axis] for types in alike)
                if len(set(sizes)) > 1:
                    in_step[tuple(size - sizes[-1] for size in sizes)].append((name, axis))
        smallest = [min(last[name][1][axis] for name, axis in axes) for axes in in_step.values()]
        for choice in itertools.product(*((size, *_EDGE_SIZES) for size in smallest)):
            shapes = {name: list(shape) for name, (_, shape) in last.items()}
            for old, new, axes in zip(smallest, choice, in_step.values(), strict=True):
                for name, axis in axes:
                    shapes[name][axis] += new - old
            yield {name: (last[name][0], tuple(shape)) for name, shape in shapes.items()}
