"""Runs a case through every kernel variant of a backend, and compares with the reference."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpurt.backends.base import Backend, StorageFormat, Task
from gpurt.backends.cpu.reference import evaluate
from gpurt.backends.gpu.backend import GpuBackend
from gpurt.ir.graph import Node, Operand
from gpurt.ir.types import DType
from gpurt.tensor.tensor import SubTensor, Tensor
from gpurt.validation.arrangements import ARRANGEMENTS, dense, in_format
from gpurt.validation.cases.case import Case
from gpurt.validation.families.reach import Reach
from gpurt.validation.families.trials import FamilyTrials, first_fault
from gpurt.validation.rounding.estimate import Arithmetic, Estimate
from gpurt.validation.rounding.rules import estimate
from gpurt.validation.trial import Trial

_SMALL_GPU = 2  # compute units; so few that a small case fills them with large tiles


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
    outputs = [make(backend.name, stored(y), y.shape, True) for y in node.outputs]
    for position, y in enumerate(outputs[: case.in_place]):
        inputs[position] = SubTensor(y, (0,) * y.rank, inputs[position].shape)
    return inputs, outputs


def tasks_of(
    case: Case, node: Node, backend: Backend, inputs: list[Tensor], outputs: list[Tensor]
) -> list[Task]:
    if case.as_on_gpu and isinstance(backend, GpuBackend) and not backend.info.is_gpu:
        backend = copy.copy(backend)
        device = replace(backend.target.device, is_gpu=True, compute_units=_SMALL_GPU)
        backend.target = replace(backend.target, device=device)
    return backend.tasks(node, inputs, outputs)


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
    tasks = tasks_of(case, node, backend, inputs, outputs)[variants]
    if not tasks:
        return
    backend.prepare(tasks)
    with np.errstate(over="ignore"):
        pairs = zip(inputs, values, strict=True)
        values = [value.astype(x.dtype) if x.value is None else value for x, value in pairs]
    arithmetic = Arithmetic.of(node, backend, inputs, outputs)
    expected = estimate(node.op, list(map(Estimate.exact, values)), node.input_types, arithmetic)
    if case.is_exact:
        rounded = evaluate(
            node.op,
            values,
            [y.type._replace(dtype=x.dtype) for y, x in zip(node.outputs, outputs, strict=True)],
        )
        expected = list(map(Estimate.exact, rounded))
    trial = Trial({backend.name: backend}, inputs, values, outputs)
    sound = []
    for task in tasks:
        results, fault = trial.run(backend, task)
        if fault := fault or first_fault(results, expected):
            yield Outcome(task.name, str(fault))
        else:
            sound.append(task)
    if sound and not (quick or case.is_long):
        trials = FamilyTrials(
            {backend.name: backend}, backend, node, inputs, values, outputs, Reach()
        )
        for task, fault, _ in trials.findings(list(sound)):
            sound.remove(task)
            yield Outcome(task.name, str(fault))
        if trials.crash:
            raise trials.crash
    yield from (Outcome(task.name, None) for task in sound)
