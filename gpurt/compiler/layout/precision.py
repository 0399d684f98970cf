"""Chooses the fp32 operands that a `precision` of "fp16" or "bf16" stores in that type.

It starts at the GEMMs and spreads forwards. What lies off those paths, such as an
attention mask that holds the lowest float, keeps its range. So do sums and their terms, and scores
into which such a mask has been mixed. Coordinates, and the nodes of `keep_fp32`, are exempt.
bf16 has the range, but too few digits for a score beside a mask, so it spares the same operands.
"""

import logging
import weakref
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from gpurt.backends.base import Backend, Precision
from gpurt.compiler.bind import NEEDED_VALUE
from gpurt.compiler.layout.coordinates import find_coordinates
from gpurt.compiler.rewrites.matcher import Matcher
from gpurt.ir.graph import Graph, Operand
from gpurt.ir.types import FLOAT16, FLOAT32, NARROW_FLOATS, is_narrow_float, precision_name
from gpurt.ops.elementwise import Call, Elementwise, Expression, Fused, Literal
from gpurt.ops.views import View

log = logging.getLogger("gpurt")

# These pass a huge number on to their result, which a bound of max or min does not.
_MIXING = ("add", "sub", "mul", "where")
# Every new shape asks again, and an embedding table has millions of elements.
_SCANNED = weakref.WeakKeyDictionary[Operand, bool]()


@dataclass(frozen=True)
class Exemptions:
    """What a session's `precision` does not apply to."""

    keys: frozenset[str] = frozenset()  # op types and node names
    coordinates: frozenset[str] = frozenset()  # tensors that a later segment may take as such
    precision: Precision = None
    _told: set[str] = field(default_factory=set)

    def mark(self, graph: Graph) -> tuple[Graph, set[Operand]]:
        """Sets `keeps_fp32` on nodes, and gives the operands that must be stored in fp32."""
        passed_on = [
            y for n, y in graph.outputs.items() if n == NEEDED_VALUE or n in self.coordinates
        ]
        nodes, operands = find_coordinates(graph, passed_on)
        for node in reversed(graph.nodes):
            if keys := self.keys.intersection(key for source in node.sources for key in source):
                if all(is_narrow_float(x.dtype) for x in (*node.inputs, *node.outputs)):
                    own = precision_name(node.outputs[0].dtype)
                    self._tell(f"keep_fp32 cannot widen {min(keys)!r}, whose types are {own}")
                nodes.add(node)
                operands.update(node.inputs, node.outputs)
            elif node.op.only_moves and not operands.isdisjoint(node.outputs):
                operands.update(node.inputs)
            if node.op.matrix_inputs and is_narrow_float(factors := node.inputs[0].dtype):
                self._check_factors(precision_name(factors))
        marked = [replace(node, keeps_fp32=True) if node in nodes else node for node in graph.nodes]
        return replace(graph, nodes=marked), operands

    def _check_factors(self, own: str) -> None:
        if self.precision in NARROW_FLOATS and self.precision != own:
            self._tell(f"the precision {self.precision} does not convert the layers that are {own}")

    def _tell(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            log.warning("%s in the model itself", text)


def choose_narrow(
    graph: Graph, backends: Mapping[str, Backend], in_fp32: Collection[Operand]
) -> set[Operand]:
    if not any(backend.narrows for backend in backends.values()):
        return set()
    multiplied: set[Operand] = set()
    exempt = set(in_fp32)
    for node in reversed(graph.nodes):
        if node.backend is not None:
            multiplied.update(node.inputs[: backends[node.backend].narrow_factors(node)])
        # Fusion puts views between a step and the operand that it stands for.
        for marked in (multiplied, exempt) if isinstance(node.op, View) else ():
            marked.update(node.inputs if node.output in marked else ())

    matcher, masked = Matcher(graph), _beyond_fp16(graph)
    narrow: set[Operand] = set()
    for node in graph.nodes:
        op, fed_narrow = node.op.head, not narrow.isdisjoint(node.inputs)
        if node.backend is None:
            narrow.update(node.outputs if fed_narrow else ())
        elif backends[node.backend].narrows:
            for y in node.outputs:
                only_summed = all(user.op.head.needs_range for user in matcher.users(y))
                spreads = (
                    fed_narrow and not op.needs_range and not (only_summed and matcher.users(y))
                )
                starts = backends[node.backend].narrow_factors(node)
                follows_product = (starts or spreads) and y not in masked
                if y.dtype == FLOAT32 and y not in exempt and (follows_product or y in multiplied):
                    narrow.add(y)
    return narrow


def _beyond_fp16(graph: Graph) -> set[Operand]:
    """What may hold one of the model's constants that a half cannot."""
    found: set[Operand] = set()
    for node in graph.nodes:
        op = node.op
        expression: Expression = ()
        passed_on = node.inputs if op.only_moves else ()
        if isinstance(op, Elementwise):
            expression, passed_on = op.expression, node.inputs
        elif isinstance(op, Fused):
            expression, passed_on = op.epilogue, node.inputs[op.arity :]
        numbers = []
        for call in expression:
            if isinstance(call, Call) and call.function in _MIXING:
                terms = (expression[position] for position in call.arguments)
                numbers += [x.value for x in terms if isinstance(x, Literal) and x.dtype == FLOAT32]
        inherits = any(x in found or _is_huge_constant(x) for x in passed_on)
        if inherits or any(map(_overflows, numbers)):
            found.update(node.outputs)
    return found


def _is_huge_constant(x: Operand) -> bool:
    if x.value is None or x.dtype != FLOAT32:
        return False
    if x not in _SCANNED:
        _SCANNED[x] = _overflows(x.value)
    return _SCANNED[x]


def _overflows(values: np.ndarray) -> bool:
    """In parts, since a table of embeddings can be most of a model's weights."""
    limit = np.finfo(FLOAT16).max
    parts = np.nditer(values, ["external_loop", "buffered", "zerosize_ok"], buffersize=1 << 16)
    return any(np.any(np.isfinite(x) & (x > limit)) for x in map(np.abs, parts))
