"""Runs a case through every kernel variant of a backend, and compares with the reference."""

from collections.abc import Iterator
from typing import NamedTuple

from gpurt.backends.base import Backend, Form
from gpurt.ir.graph import Node
from gpurt.tensor.tensor import Tensor
from gpurt.tools.arrangements import ARRANGEMENTS, dense, in_form
from gpurt.tools.cases.case import Case
from gpurt.tools.rounding.estimate import Arithmetic, Estimate
from gpurt.tools.rounding.rules import estimate
from gpurt.tools.tolerance import compare
from gpurt.tools.trial import Trial


class Outcome(NamedTuple):
    variant: str
    fault: str | None


def arrange(
    case: Case, node: Node, backend: Backend, arrangement: str
) -> tuple[list[Tensor], list[Tensor]]:
    """The node's input and output tensors. Dense inputs take the form that the backend prefers."""
    make = ARRANGEMENTS[arrangement]
    inputs = []
    for position, x in enumerate(node.inputs):
        tensor = make(backend.name, x.dtype, x.shape, False)
        if x.is_constant:
            tensor = backend.constant(x, x.dtype)
        elif make is dense and (form := backend.better_form(node, position, tensor.descriptor)):
            tensor = in_form(backend.name, form, x.shape)
        inputs.append(tensor)
    if make is dense and case.output_layout is not None:
        form = Form(node.output.dtype, case.output_layout)
        return inputs, [in_form(backend.name, form, node.output.shape)]
    return inputs, [make(backend.name, y.dtype, y.shape, True) for y in node.outputs]


def check_case(
    case: Case,
    backend: Backend,
    arrangement: str,
    variants: slice = slice(None),
    guards: bool = True,
) -> Iterator[Outcome]:
    """`backend` must have the case's precision."""
    node, values = case.instantiate()
    inputs, outputs = arrange(case, node, backend, arrangement)
    tasks = backend.tasks(node, inputs, outputs)[variants]
    if not tasks:
        return
    backend.prepare(tasks)
    arithmetic = Arithmetic.of(node, backend, inputs, outputs)
    expected = estimate(node.op, list(map(Estimate.exact, values)), node.input_types, arithmetic)
    trial = Trial({backend.name: backend}, inputs, values, outputs, guards)
    for task in tasks:
        results, fault = trial.run(backend, task)
        for actual, wanted in zip(results, expected, strict=True):
            fault = fault or compare(actual, wanted).fault
        yield Outcome(task.name, None if fault is None else str(fault))
