"""Evaluates operands by their definitions: the nodes that the model had before any pass."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Generic, TypeVar

import numpy as np

from gpurt.backends.cpu.reference import compute
from gpurt.compiler.plan import Step
from gpurt.ir.dims import current
from gpurt.ir.graph import Node, Operand
from gpurt.ir.types import FLOAT16, is_float
from gpurt.ops.elementwise import Elementwise
from gpurt.ops.views import Broadcast, Reshape, Slice, View
from gpurt.validation.rounding.estimate import HALF_ROUNDING, HALF_TINY, Arithmetic, Estimate
from gpurt.validation.rounding.rules import DEVIATIONS, estimate
from gpurt.validation.rounding.undefined import overflows
from gpurt.validation.tolerance import largest_finite

Value = TypeVar("Value")


def defining_nodes(targets: Iterable[Operand], known: Container[Operand]) -> list[Node] | None:
    """What computes `targets` from `known` and constants, in order. None if more is needed."""
    nodes: dict[Node, None] = {}
    stack = [(x, False) for x in targets]
    while stack:
        x, inputs_done = stack.pop()
        if x in known or x.is_constant or x.definition in nodes:
            continue
        if x.definition is None:
            return None
        if inputs_done:
            nodes[x.definition] = None
        else:
            stack += [(x, True), *((y, False) for y in x.definition.inputs)]
    return list(nodes)


class Evaluation(Generic[Value]):
    """Computes operands on demand, and forgets each after its last use."""

    def __init__(
        self,
        known: Mapping[Operand, Value],
        targets: Sequence[Operand],
        constant: Callable[[np.ndarray], Value],
        apply: Callable[[Node, list[Value]], Sequence[Value]],
    ) -> None:
        """`take` may be called once for each entry of `targets`."""
        self._values, self._constant, self._apply = dict(known), constant, apply
        nodes = defining_nodes(targets, known)
        assert nodes is not None
        self._uses = Counter([*targets, *(x for node in nodes for x in node.inputs)])

    def take(self, x: Operand) -> Value:
        for node in defining_nodes([x], self._values) or ():
            results = self._apply(node, [self._use(y) for y in node.inputs])
            self._values.update(zip(node.outputs, results, strict=True))
        return self._use(x)

    def _use(self, x: Operand) -> Value:
        if x.value is not None:
            return self._constant(x.value)
        self._uses[x] -= 1
        return self._values[x] if self._uses[x] else self._values.pop(x)


def known_operands(
    step: Step, values: Sequence[Value], through: Callable[[View, Value], Value]
) -> dict[Operand, Value] | None:
    """The step's inputs, and all that they are views of. `through` applies a view to a value.

    None if the definitions of its outputs do not lead from just these inputs through the step's
    own source nodes. A rewrite has then spread a node over several steps, or merged equal ones.
    """
    given = zip(step.node.inputs, step.inputs, values, strict=True)
    known: dict[Operand, Value] = {}
    families = []
    # Where it reads one operand in two precisions, the definitions get the wider.
    for x, _, value in sorted(given, key=lambda item: -item[1].dtype.itemsize):
        if x.is_constant:
            continue
        family = {x: value}
        while x.definition is not None and (views := _undoing(x.definition)):
            for view in views:
                value = through(view, value)
            (x,) = x.definition.inputs
            family[x] = value
        known = family | known
        families.append(family)
    nodes = defining_nodes(step.node.outputs, known)
    own = set(step.node.sources)
    if nodes is None or any(own.isdisjoint(n.sources) for n in nodes if not isinstance(n.op, View)):
        return None
    used = {*step.node.outputs, *(x for node in nodes for x in node.inputs)}
    return known if all(not used.isdisjoint(family) for family in families) else None


def _undoing(node: Node) -> list[View]:
    """The views that give the node's input back. There are none if any of it is lost."""
    if not isinstance(node.op, View) or node.output.size == 0:
        return []
    (source,), rank = node.inputs, node.output.rank
    if isinstance(node.op, Broadcast):
        sizes = (1,) * (rank - source.rank) + source.shape
        return [Slice((0,) * rank, sizes, (1,) * rank), Reshape(source.shape)]
    inverse = node.op.inverse(source.type)
    return [] if inverse is None else [inverse]


def expected_outputs(step: Step, values: Sequence[np.ndarray]) -> list[Estimate]:
    """What the step's unfused source nodes make of its own inputs."""
    node = step.node
    arithmetic = Arithmetic.of(node, step.backend, step.inputs, step.outputs)

    def apply(node: Node, inputs: list[Estimate]) -> list[Estimate]:
        return estimate(node.op, inputs, node.input_types, arithmetic)

    known = known_operands(step, values, lambda view, value: compute(view, value)[0])
    if known is None:
        return apply(node, [Estimate.exact(value) for value in values])

    def as_replaced(node: Node, inputs: list[Estimate]) -> list[Estimate]:
        """The op that a formula was recognised as need not overflow where the formula does."""
        return [y.unless(overflows(node.op, inputs, y)) for y in apply(node, inputs)]

    kinds = {Elementwise, *(type(x.op) for x in defining_nodes(node.outputs, known) or ())}
    exact = {x: Estimate.exact(value) for x, value in known.items()}
    evaluate = apply if type(node.op.head) in kinds else as_replaced
    evaluation = Evaluation(exact, node.outputs, Estimate.exact, evaluate)
    results = [evaluation.take(y) for y in node.outputs]
    if underflow := _underflow(step, values):
        return [y.widened(underflow) if is_float(y.value.dtype) else y for y in results]
    return results


def _underflow(step: Step, values: Sequence[np.ndarray]) -> float:
    """Weights into which a tiny scale was folded lose digits in fp16 that the originals kept."""
    count = step.node.op.head.matrix_inputs
    factors = list(zip(step.node.inputs, step.inputs, values, strict=True))[:count]
    if not any(x.is_constant and x.dtype != tensor.dtype == FLOAT16 for x, tensor, _ in factors):
        return 0.0
    largest = max((largest_finite(v) for x, _, v in factors if not x.is_constant), default=0.0)
    terms = current(step.node.op.reduction_length(*step.node.input_types))
    return float(HALF_ROUNDING * HALF_TINY * largest * min(terms, DEVIATIONS * np.sqrt(terms)))
