"""Runs the latest plan again on a state that has grown, with none of a whole run's bookkeeping."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from gpurt.compiler.bind import RANDOM_KEY
from gpurt.ir import polynomials as poly
from gpurt.ir.dims import current, size_of
from gpurt.ir.types import Shape
from gpurt.runtime.segments import Segment
from gpurt.runtime.size_classes import Types
from gpurt.runtime.state import Slot, State


class Repeat:
    """For a run that was one plan, returned nothing, and only appended to its state."""

    def __init__(self, segment: Segment, types: Types, state: State) -> None:
        self._segment, self._state = segment, state
        plan, graph = segment.plan, segment.binding.graph
        assert plan is not None
        # By the name of their length, and the shape that a run gives them.
        self._caches = defaultdict[tuple[str, Shape], list[Slot]](list)
        self._is_possible = not plan.outputs and RANDOM_KEY not in graph.inputs
        self._is_possible &= graph.outputs.keys() == state.outputs
        grown, growths = set(), set()
        for name, slot in state.slots.items():
            root = plan.appended.get(slot.stored.output)
            length = types[name][1][state.axes[name]] if slot.grows else 0
            names = () if isinstance(length, int) else poly.names(length)
            if root is not None and len(names) == 1:
                self._caches[min(names), root.shape].append(slot)
                grown.add(name)
                growths.add((length, size_of(root.shape[state.axes[name]])))
            elif graph.outputs.get(slot.stored.output) is not graph.inputs[name]:
                self._is_possible = False
        lengths = {length for length, _ in self._caches}
        others = (n for name, (_, shape) in types.items() if name not in grown for n in shape)
        self._is_possible &= len(lengths) == len(growths) and not any(
            lengths & poly.names(n) for n in others if not isinstance(n, int)
        )

    def __call__(self, feeds: Mapping[str, np.ndarray]) -> bool:
        """False, with nothing done, if it takes another plan or more room."""
        loaded, size_class = self._segment.loaded, self._segment.size_class
        if not self._is_possible or loaded is None or self._state.has_moved:
            return False
        values = dict(size_class.values)
        for (name, _), (slot, *_) in self._caches.items():
            values[name] = slot.shape[slot.stored.layout.order[0]] if slot.shape else 0
            low, high = size_class.bounds[name]
            if not low <= values[name] <= high:
                return False
        if not size_class.admits(values):
            return False
        size_class.values = values
        grown = [(current(shape), slots) for (_, shape), slots in self._caches.items()]
        if any(slot.nbytes(shape) > slot.capacity for shape, slots in grown for slot in slots):
            return False
        loaded.feed({**feeds, **self._segment.fed_inputs()})
        loaded.replay()
        for shape, slots in grown:
            for slot in slots:
                slot.shape = shape
        return True
