"""Widens the classes of the sizes that hardly add to a segment's work.

After a size that depends on data, a segment has the inputs' sizes too, and would need a plan for
each combination of their classes. Mostly one size decides its work, or none, as a loop's counter.
"""

from collections import Counter
from collections.abc import Mapping

from gpurt.ir import polynomials as poly
from gpurt.ir.dims import Size, SizeClass, size_of
from gpurt.ir.graph import Graph
from gpurt.ir.polynomials import Interval
from gpurt.runtime.size_classes import is_from_data

_FIRST_BOUND = 256  # then 16 times as much
_MOST_GROWTH = 1.25  # of the bytes of all tensors, from one end of the wide classes to the other


def widened(graph: Graph, size_class: SizeClass) -> dict[str, Interval] | None:
    """Wider bounds, if there are any. They follow from the class alone, and not its example."""
    bounds = dict(size_class.bounds)
    if not any(map(is_from_data, bounds)):
        return None
    tensors = Counter[Size]()  # for each count of elements, the bytes of one element of each
    for x in (*graph.inputs.values(), *(y for node in graph.nodes for y in node.outputs)):
        tensors[size_of(x.size)] += x.dtype.itemsize
    least, pinned = bounds, frozenset().union(*map(poly.names, size_class.pins))
    for name, (low, high) in size_class.bounds.items():
        first, last = _wide_class_of(high)
        if name in pinned or not first <= low < high:
            continue
        wider, smaller = bounds | {name: (first, last)}, least | {name: (first, first)}
        if _bytes_at(wider, tensors) <= _MOST_GROWTH * _bytes_at(smaller, tensors):
            bounds, least = wider, smaller
    return None if bounds == size_class.bounds else bounds


def _wide_class_of(value: int) -> Interval:
    low, high = 2, _FIRST_BOUND
    while value > high:
        low, high = high + 1, 16 * high
    return low, high


def _bytes_at(bounds: Mapping[str, Interval], tensors: Mapping[Size, int]) -> int:
    interval = SizeClass(bounds, {}).interval
    return sum(each * (n if isinstance(n, int) else interval(n)[1]) for n, each in tensors.items())
