"""Chooses the fp32 operands that precision="fp16" stores as halves.

Halves start at the matrix products and spread forwards. What lies off those paths, such as an
attention mask that holds the lowest float, keeps its range. So do sums and their terms, and scores
into which such a mask has been mixed.
"""

import weakref
from collections.abc import Mapping

import numpy as np

from gpurt.backends.base import Backend
from gpurt.compiler.matcher import Matcher
from gpurt.ir.graph import Graph, Operand
from gpurt.ir.types import FLOAT16, FLOAT32
from gpurt.ops.elementwise import Call, Elementwise, Expression, Fused, Literal
from gpurt.ops.views import View

# These pass a huge number on to their result, which a bound of max or min does not.
_MIXING = ("add", "sub", "mul", "where")
# Every new shape asks again, and an embedding table has millions of elements.
_SCANNED = weakref.WeakKeyDictionary[Operand, bool]()


def narrows(backend: Backend) -> bool:
    return backend.narrows_to_fp16 and backend.options.precision == "fp16"


def choose_halves(graph: Graph, backends: Mapping[str, Backend]) -> set[Operand]:
    if not any(map(narrows, backends.values())):
        return set()
    multiplied: set[Operand] = set()
    for node in reversed(graph.nodes):
        if node.backend is not None and narrows(backends[node.backend]):
            multiplied.update(node.inputs[: node.op.head.matrix_inputs])
        elif isinstance(node.op, View) and node.output in multiplied:
            multiplied.update(node.inputs)

    matcher, masked = Matcher(graph), _beyond_fp16(graph)
    halves: set[Operand] = set()
    for node in graph.nodes:
        op, fed_halves = node.op.head, not halves.isdisjoint(node.inputs)
        if node.backend is None:
            halves.update(node.outputs if fed_halves else ())
        elif narrows(backends[node.backend]):
            for y in node.outputs:
                only_summed = all(user.op.head.needs_range for user in matcher.users(y))
                spreads = (
                    fed_halves and not op.needs_range and not (only_summed and matcher.users(y))
                )
                follows_product = (op.matrix_inputs or spreads) and y not in masked
                if y.dtype == FLOAT32 and (follows_product or y in multiplied):
                    halves.add(y)
    return halves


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
    return bool(np.any(np.isfinite(values) & (np.abs(values) > np.finfo(FLOAT16).max)))
