"""Runs the unoptimised graph on numpy beside the plan, to see how far the two drift apart.

Drift is no fault: it is what rounding adds up to. But it cannot grow between two steps, where
values are only viewed and joined. If it does, a pass has led the wrong values to a step.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from gpurt.backends.cpu.reference import evaluate
from gpurt.compiler.plan import Plan, Step
from gpurt.ir.graph import Node, Operand
from gpurt.ir.types import computed_in, is_float
from gpurt.ops.movement import Concat
from gpurt.ops.views import View
from gpurt.validation.definitions import Evaluation
from gpurt.validation.rounding.estimate import Estimate
from gpurt.validation.tolerance import (
    Fault,
    compare,
    largest_difference,
    largest_finite,
    relative_error,
)

_REWRITE_SLACK = 1e-3  # of the largest element; a rewrite's two sides round differently


class Drift:
    def __init__(
        self, plan: Plan, values: Mapping[str, np.ndarray], ideals: Mapping[str, np.ndarray]
    ) -> None:
        """`ideals` are what the reference has for the plan's inputs."""
        self._plan, graph = plan, plan.graph
        wanted = [x for step in plan.steps for x in (*step.node.inputs, *step.node.outputs)]
        self._inputs = {x: ideals[name] for name, x in graph.inputs.items()}
        self._ideal = Evaluation(
            self._inputs,
            [*wanted, *(graph.outputs[name] for name in plan.outputs)],
            lambda value: value,
            in_fp32,
        )
        self._at_start = _farthest((values[name], ideals[name]) for name in plan.inputs)
        self._after_step: list[float] = []  # the largest absolute drift of each one's outputs
        self.largest = 0.0  # of the floats that the reference has for the latest step

    def check_inputs(self, step: Step, values: Sequence[np.ndarray]) -> Fault | None:
        """Call it, and then `of_step`, for every step in order."""
        earlier = max((self._after_step[i] for i in step.after), default=0.0)
        pairs = zip(step.node.inputs, values, strict=True)
        inputs = [(x, value, self._ideal.take(x)) for x, value in pairs if not x.is_constant]
        self.largest = _largest_float(ideal for _, _, ideal in inputs)
        faults = [
            self._miswired(f"its input {x.name!r}", x, value, ideal, earlier)
            for x, value, ideal in inputs
        ]
        return next(filter(None, faults), None)

    def of_step(
        self, step: Step, results: Sequence[np.ndarray], passed_on: Sequence[np.ndarray]
    ) -> float:
        ideals = [self._ideal.take(y) for y in step.node.outputs]
        self.largest = max(self.largest, _largest_float(ideals))
        self._after_step.append(_farthest(zip(passed_on, ideals, strict=True)))
        return max(map(relative_error, results, ideals))

    def of_output(self, name: str, value: np.ndarray) -> tuple[np.ndarray, Fault | None]:
        """The reference's output, and a fault if no step's drift explains the plan's."""
        plan = self._plan
        y = plan.graph.outputs[name]
        ideal, root = self._ideal.take(y), plan.outputs[name].root
        writers = zip(plan.steps, self._after_step, strict=True)
        earlier = (far for step, far in writers if any(x.root is root for x in step.outputs))
        return ideal, self._miswired(repr(name), y, value, ideal, max(earlier, default=0.0))

    def _miswired(
        self, what: str, x: Operand, value: np.ndarray, ideal: np.ndarray, earlier: float
    ) -> Fault | None:
        explained = max(earlier, self._at_start)
        if explained == np.inf or _farthest([(value, ideal)]) <= explained:
            return None
        ideal = self._as_wired(x)
        expected = Estimate.exact(ideal)
        if is_float(ideal.dtype):
            explained += _REWRITE_SLACK * largest_finite(ideal)
        fault = compare(value, expected.widened(explained)).fault
        if fault is None:
            return None
        message = f"{what} is not what the steps before it made: {fault.message}"
        return Fault("miswired", message, fault.index)

    def _as_wired(self, x: Operand) -> np.ndarray:
        """The steps' ideals, through the plan's own views. Those may stand for rewritten nodes."""
        node = next((node for node in self._plan.graph.nodes if x in node.outputs), None)
        if node is not None and isinstance(node.op, View | Concat):
            return in_fp32(node, list(map(self._as_wired, node.inputs)))[0]
        return Evaluation(self._inputs, [x], lambda value: value, in_fp32).take(x)


def _farthest(pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> float:
    return max(itertools.starmap(largest_difference, pairs), default=0.0)


def _largest_float(arrays: Iterable[np.ndarray]) -> float:
    return max((largest_finite(x) for x in arrays if is_float(x.dtype)), default=0.0)


def in_fp32(node: Node, inputs: list[np.ndarray]) -> list[np.ndarray]:
    types = [y.type._replace(dtype=computed_in(y.dtype)) for y in node.outputs]
    return evaluate(node.op, inputs, types)
