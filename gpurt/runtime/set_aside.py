"""Keeps from a segment the values that only much later statements read.

Otherwise each of many segments would pass on each of many values.
"""

from collections.abc import Iterable
from typing import Any

from gpurt.ir.graph import Operand
from gpurt.ops.builder import SizeList
from gpurt.runtime.segments import Start
from gpurt.runtime.size_classes import Types

_FEW = 32  # values that are simply passed on; and statements, in the first guess at a segment


class SetAside:
    """Its methods move arrays from and to a run's `values`."""

    def __init__(self) -> None:
        self._types: Types = {}
        self._known: dict[str, Operand | SizeList] = {}
        self._values: dict[str, Any] = {}

    def narrowed(self, start: Start, values: dict[str, Any]) -> Start:
        """The start of a segment that has only what the next few statements read."""
        if not (self._types or self._known) and len(start.types) + len(start.known) <= _FEW:
            return start
        self._types |= start.types
        self._known |= start.known
        self._values |= {name: values.pop(name) for name in start.types}
        # What control flow took or gave and nothing else reads is dropped by the next segment.
        before = start.program.statements[start.position - 1 : start.position]
        names = (name for statement in before for name in (*statement.inputs, *statement.outputs))
        return self.widened(self.given(start._replace(types={}, known={}), names, values), values)

    def widened(self, start: Start, values: dict[str, Any]) -> Start:
        """The same start, for more statements."""
        stop = start.position + (4 * (start.stop - start.position) if start.stop else _FEW)
        statements = start.program.statements[start.position : stop]
        names = (name for statement in statements for name in statement.inputs)
        return self.given(start._replace(stop=stop), names, values)

    def given(self, start: Start, names: Iterable[str], values: dict[str, Any]) -> Start:
        types, known = dict(start.types), dict(start.known)
        for name in names:
            if name in self._types:
                types[name], values[name] = self._types.pop(name), self._values.pop(name)
            elif name in self._known:
                known[name] = self._known.pop(name)
        return start._replace(types=types, known=known)
