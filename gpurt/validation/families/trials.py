"""Runs tasks on their node's input families, and compares a sample of the outputs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpurt.backends.base import Backend, Task
from gpurt.errors import InputError, ModelError
from gpurt.ir.dims import current
from gpurt.ir.graph import Node
from gpurt.ir.types import FLOAT16, TensorType, float_limits
from gpurt.tensor.tensor import ConstantTensor, Tensor
from gpurt.validation.families.domains import domains_of
from gpurt.validation.families.excerpts import Excerpt
from gpurt.validation.families.reach import Reach
from gpurt.validation.families.values import (
    BAD_INDICES,
    FIXED,
    InputDomain,
    families_of,
    family_inputs,
)
from gpurt.validation.rounding.estimate import Arithmetic, Estimate
from gpurt.validation.rounding.rules import estimate
from gpurt.validation.tolerance import Fault, compare
from gpurt.validation.trial import KernelCrashError, Run, Trial, as_stored


class Finding(NamedTuple):
    task: Task
    fault: Fault  # which names the family
    values: list[np.ndarray]


class FamilyTrials:
    def __init__(
        self,
        backends: Mapping[str, Backend],
        backend: Backend,
        node: Node,
        inputs: Sequence[Tensor],
        values: Sequence[np.ndarray],
        outputs: Sequence[Tensor],
        reach: Reach,
    ) -> None:
        """`values` are those on which the tasks have passed. They stay where no family applies."""
        self._backends, self._backend = backends, backend
        self._inputs, self._values, self._outputs = inputs, values, outputs
        self._op, self._types = current(node.op), current(tuple(node.input_types))
        self._arithmetic = Arithmetic.of(node, backend, inputs, outputs)._replace(worst_case=True)
        self._domains = [
            FIXED if isinstance(tensor.root, ConstantTensor) else reach.narrowed(domain, x)
            for x, tensor, domain in zip(node.inputs, inputs, self._op_domains(), strict=True)
        ]
        self.allowed = tuple(map(families_of, values, self._domains))  # for each input
        self.tried: list[str] = []
        self.crash: KernelCrashError | None = None

    def _op_domains(self) -> Iterator[InputDomain]:
        """A GEMM may narrow its factors as it reads them."""
        factors = self._op.head.matrix_inputs if self._arithmetic.operand_rounding else 0
        for position, domain in enumerate(domains_of(self._op, self._types)):
            largest = float(float_limits(FLOAT16).max) if position < factors else np.inf
            yield replace(domain, largest=min(domain.largest, largest))

    def findings(self, tasks: Sequence[Task]) -> Iterator[Finding]:
        """At most one for each task. A `crash` is the last."""
        left, excerpt = list(tasks), Excerpt(self._op, self._types)
        parts = [excerpt.of_input(*given) for given in enumerate(self._values)]
        unchanged = [
            Estimate.exact(part) if isinstance(x.root, ConstantTensor) else None
            for x, part in zip(self._inputs, parts, strict=True)
        ]
        for family, drawn in family_inputs(parts, self._domains):
            wholes = [
                excerpt.put_back(position, whole, drawn[position]) if own else whole
                for position, (own, whole) in enumerate(
                    zip(self.allowed, self._values, strict=True)
                )
            ]
            values = as_stored(self._inputs, wholes)
            exact = [
                same or Estimate.exact(excerpt.of_input(position, values[position]))
                for position, same in enumerate(unchanged)
            ]
            try:
                expected = self._expected(exact, excerpt.types, family)
            except (InputError, ModelError):  # a custom op's reference refuses such values
                continue
            self.tried.append(family)
            for task in list(left):
                if fault := self._judged(task, values, excerpt, expected):
                    left.remove(task)
                    kept = list(self._values) if expected is None else values  # a model takes those
                    yield Finding(task, replace(fault, family=family), kept)
                if self.crash or not left:
                    return

    def _expected(
        self, inputs: Sequence[Estimate], types: Sequence[TensorType], family: str = ""
    ) -> list[Estimate] | None:
        """None if the kernel must report a bad index."""
        try:
            return estimate(self._op, inputs, types, self._arithmetic)
        except InputError:
            if family != BAD_INDICES:
                raise
            return None

    def _judged(
        self,
        task: Task,
        values: Sequence[np.ndarray],
        excerpt: Excerpt,
        expected: Sequence[Estimate] | None,
    ) -> Fault | None:
        try:
            actuals, fault = self._run(task, values)
        except KernelCrashError as crash:
            self.crash = crash
            return Fault("crash", f"{crash}; later steps were not checked")
        except InputError:
            spurious = Fault("wrong value", "it reports a bad index, and there is none")
            return None if expected is None else spurious
        if expected is None:
            return fault or Fault("wrong value", "it does not report an index that is out of range")
        fault = fault or first_fault(list(map(excerpt.of_output, actuals)), expected)
        if fault and fault.index is not None and not excerpt.is_whole:
            whole = self._expected(list(map(Estimate.exact, values)), self._types)
            return first_fault(actuals, whole or ())  # so that its index counts in the output
        return fault

    def _run(self, task: Task, values: Sequence[np.ndarray]) -> Run:
        backend = self._backend
        run = Trial(self._backends, self._inputs, values, self._outputs).run(
            backend, task, once=True
        )
        backend.request_faults()
        backend.finish()
        backend.raise_faults()
        return run


def first_fault(actuals: Sequence[np.ndarray], expected: Sequence[Estimate]) -> Fault | None:
    """Where a result is beyond its type, infinity is the right answer."""
    faults = (compare(*pair).fault for pair in zip(actuals, expected, strict=True))
    return next((fault for fault in faults if fault and fault.kind != "fp16 overflow"), None)
