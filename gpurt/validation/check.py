"""Runs a case through every kernel variant of a backend, and compares with the reference."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpurt.backends.base import Backend, StorageFormat
from gpurt.ir.graph import Node, Operand
from gpurt.ir.types import DType
from gpurt.tensor.tensor import Tensor
from gpurt.validation.arrangements import ARRANGEMENTS, dense, in_format
from gpurt.validation.cases.case import Case
from gpurt.validation.families.reach import Reach
from gpurt.validation.families.trials import FamilyTrials, first_fault
from gpurt.validation.rounding.estimate import Arithmetic, Estimate
from gpurt.validation.rounding.rules import estimate
from gpurt.validation.trial import Trial


class Outcome(NamedTuple):
    variant: str
    fault: str | None


def arrange(
    case: Case, node: Node, backend: Backend, arrangement: str
) -> tuple[list[Tensor], list[Tensor]]:
    """The node's input and output tensors. Dense inputs take the backend's preferred format."""
    make = ARRANGEMENTS[arrangement]

    def stored(x: Operand) -> DType:
        """A sweep in a narrow precision narrows all cases that have none of their own."""
        return backend.narrowed(x.dtype) if case.precision is None else x.dtype

    inputs = []
    for position, x in enumerate(node.inputs):
        tensor = make(backend.name, stored(x), x.shape, False)
        if x.is_constant:
            is_factor = position < node.op.head.matrix_inputs
            tensor = backend.constant(x, stored(x) if is_factor else x.dtype)
        elif make is dense and (
            storage := backend.better_format(node, position, tensor.descriptor)
        ):
            tensor = in_format(backend.name, storage, x.shape)
        inputs.append(tensor)
    if make is dense and case.output_layout is not None:
        storage = StorageFormat(stored(node.output), case.output_layout)
        return inputs, [in_format(backend.name, storage, node.output.shape)]
    return inputs, [make(backend.name, stored(y), y.shape, True) for y in node.outputs]


def check_case(
    case: Case,
    backend: Backend,
    arrangement: str,
    variants: slice = slice(None),
    quick: bool = True,
) -> Iterator[Outcome]:
    """`backend` must have the case's precision. Unless `quick`, the op's families run too."""
    node, values = case.instantiate()
    inputs, outputs = arrange(case, node, backend, arrangement)
    tasks = backend.tasks(node, inputs, outputs)[variants]
    if not tasks:
        return
    backend.prepare(tasks)
    with np.errstate(over="ignore"):
        pairs = zip(inputs, values, strict=True)
        values = [value.astype(x.dtype) if x.value is None else value for x, value in pairs]
    arithmetic = Arithmetic.of(node, backend, inputs, outputs)
    expected = estimate(node.op, list(map(Estimate.exact, values)), node.input_types, arithmetic)
    trial = Trial({backend.name: backend}, inputs, values, outputs)
    sound = []
    for task in tasks:
        results, fault = trial.run(backend, task)
        if fault := fault or first_fault(results, expected):
            yield Outcome(task.name, str(fault))
        else:
            sound.append(task)
    if sound and not quick:
        trials = FamilyTrials(
            {backend.name: backend}, backend, node, inputs, values, outputs, Reach()
        )
        for task, fault, _ in trials.findings(list(sound)):
            sound.remove(task)
            yield Outcome(task.name, str(fault))
        if trials.crash:
            raise trials.crash
    yield from (Outcome(task.name, None) for task in sound)
