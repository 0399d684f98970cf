"""Branches, loops and calls, for any frontend. Bodies take and give their values by position."""

import functools
from collections.abc import Sequence

import numpy as np

from gpurt.ir.graph import Operand, Source
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.program import Computation, ControlFlow, Program, RunProgram, Statement, on_host


def can_inline(body: Program) -> bool:
    return all(isinstance(statement, Computation) for statement in body.statements)


def inline(body: Program, b: Builder, inputs: Sequence[Operand | None]) -> list[Operand]:
    """Adds the body's nodes to the graph. Each names its own source first, then the caller's."""
    made = {x.name: operand for x, operand in zip(body.inputs, inputs, strict=False) if operand}
    callers = b.sources
    for statement in body.statements:
        assert isinstance(statement, Computation)
        statement.add_to(b, made, body.constants, callers)
    b.sources = callers
    return [made.get(y.name) or body.constants[y.name] for y in body.outputs]


def call(body: Program, run: RunProgram, inputs: Sequence[np.ndarray | None]) -> list[np.ndarray]:
    """Runs the body as plans of its own."""
    given = zip(body.inputs, inputs, strict=False)
    results = run(body, {x.name: value for x, value in given if value is not None})
    return [results[y.name] for y in body.outputs]


def function_call(
    source: Source, inputs: tuple[str, ...], outputs: tuple[str, ...], body: Program
) -> Statement:
    """The body becomes part of the graph round it, unless it has a loop."""
    if can_inline(body):
        return Computation(source, inputs, outputs, functools.partial(inline, body), (body,))
    return ControlFlow(source, inputs, outputs, functools.partial(call, body), (body,))


def is_true(condition: np.ndarray | None) -> bool:
    require(condition is not None and condition.size == 1, "a condition must be a single value")
    return bool(on_host(condition))


def conditional(
    source: Source,
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    if_true: Program,
    if_false: Program,
) -> Statement:
    """`inputs` are the condition, then what either branch takes.

    The taken branch becomes part of the graph round it, and fuses with it, unless one has a loop.
    """
    for branch in (if_true, if_false):
        require(
            len(branch.outputs) == len(outputs),
            f"{source.name!r} has {len(outputs)} outputs, and a branch gives {len(branch.outputs)}",
        )

    def lower(b: Builder, operands: Sequence[Operand | None]) -> Sequence[Operand]:
        taken = is_true(None if operands[0] is None else b.value_of(operands[0]))
        return inline(if_true if taken else if_false, b, operands[1:])

    def drive(run: RunProgram, values: Sequence[np.ndarray | None]) -> Sequence[np.ndarray]:
        return call(if_true if is_true(values[0]) else if_false, run, values[1:])

    if can_inline(if_true) and can_inline(if_false):
        return Computation(source, inputs, outputs, lower, (if_true, if_false))
    return ControlFlow(source, inputs, outputs, drive, (if_true, if_false))


def while_loop(
    source: Source,
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    condition: Program,
    body: Program,
) -> Statement:
    """While `condition` holds for the state, `body` makes the next state from it."""
    counts = {len(inputs), *map(len, (outputs, condition.inputs, body.inputs, body.outputs))}
    require(
        len(counts) == 1 and len(condition.outputs) == 1,
        f"the condition and the body of {source.name!r} do not fit its {len(inputs)} inputs",
    )
    drive = functools.partial(_repeat_while, condition, body)
    return ControlFlow(source, inputs, outputs, drive, (condition, body))


def _repeat_while(
    condition: Program, body: Program, run: RunProgram, inputs: Sequence[np.ndarray | None]
) -> list[np.ndarray]:
    state = [value for value in inputs if value is not None]
    while is_true(call(condition, run, state)[0]):
        state = call(body, run, state)
    return state
