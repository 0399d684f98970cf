"""Runs a case through every kernel variant of a backend, and compares with the reference."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpurt.backends.base import Backend, Form, Task
from gpurt.backends.cpu.reference import evaluate_in_float64
from gpurt.ir.graph import Node
from gpurt.tensor.tensor import Tensor
from gpurt.tools.arrangements import ARRANGEMENTS, Guarded, dense, in_form
from gpurt.tools.cases.case import Case
from gpurt.tools.tolerance import errors, tolerance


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
    case: Case, backend: Backend, arrangement: str, variants: slice = slice(None)
) -> Iterator[Outcome]:
    """`backend` must have the case's precision."""
    node, values = case.instantiate()
    expected = evaluate_in_float64(node.op, values, [y.type for y in node.outputs])
    inputs, outputs = arrange(case, node, backend, arrangement)
    tasks = backend.tasks(node, inputs, outputs)[variants]
    backend.prepare(tasks)
    given = zip(node.inputs, inputs, values, strict=True)
    read = [Guarded(backend, tensor, value) for x, tensor, value in given if not x.is_constant]
    for task in tasks:
        yield Outcome(task.name, _fault(node, backend, task, read, outputs, expected))


def _fault(
    node: Node,
    backend: Backend,
    task: Task,
    read: Sequence[Guarded],
    outputs: Sequence[Tensor],
    expected: Sequence[np.ndarray],
) -> str | None:
    written = [Guarded(backend, tensor) for tensor in (*outputs, *task.scratch)]
    replay = backend.record([task])
    replay()
    results = [guarded.inspect(writable=True) for guarded in written]
    if not all(intact for _, intact in results + [x.inspect(writable=False) for x in read]):
        for guarded in read:
            guarded.reset()
        return "it wrote outside its output"
    for (actual, _), wanted in zip(results, expected, strict=False):
        error = errors(actual, wanted)
        if error.size and error.max() > tolerance(node, actual.dtype, backend.options.precision):
            at = tuple(map(int, np.unravel_index(error.argmax(), error.shape)))
            return f"element {at} is {actual[at]}, and should be {wanted[at]}"
    return None
