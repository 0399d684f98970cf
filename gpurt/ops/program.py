"""A model before its shapes are known: what a frontend makes of a file.

A frontend decides once what each source node means. The runtime replays those decisions into a
Graph for every size class of the inputs.
"""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpurt.errors import Error, ModelError
from gpurt.ir.dims import BLAME
from gpurt.ir.graph import Graph, Op, Operand, Source, ValueInfo
from gpurt.ops.builder import Builder

Lower = Callable[[Builder, Sequence[Operand | None]], Sequence[Operand]]
RunProgram = Callable[["Program", Mapping[str, np.ndarray]], dict[str, np.ndarray]]
Drive = Callable[[RunProgram, Sequence[np.ndarray | None]], Sequence[np.ndarray]]


def on_host(array: Any) -> np.ndarray:
    """What control flow passes between programs may lie on a device, and show only its type."""
    return array if isinstance(array, np.ndarray) else np.asarray(array.get())


@contextlib.contextmanager
def blamed_on(source: Source) -> Iterator[None]:
    """Errors raised within name that node."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{source.op_type} node {source.name!r}: {error}") from None
    except (ValueError, TypeError, IndexError, ArithmeticError) as error:
        # What numpy or Python makes of attributes and inputs that no valid model has.
        raise ModelError(
            f"{source.op_type} node {source.name!r} has invalid attributes or inputs: {error}"
        ) from error


@dataclass(frozen=True, eq=False)
class Statement:
    """One source node. The name "" stands for an omitted input or output."""

    source: Source
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Computation(Statement):
    """Becomes nodes of the graph."""

    lower: Lower
    bodies: tuple["Program", ...] = ()  # that `lower` may inline
    recipe: Hashable = None  # if set, statements with equal ones do the same to their inputs

    def add_to(
        self,
        builder: Builder,
        made: dict[str, Operand],
        constants: Mapping[str, Operand],
        callers: tuple[Source, ...] = (),
    ) -> None:
        """Looks its inputs up in `made` or `constants`, and enters its outputs in `made`."""
        is_caller = self.source in callers  # part of the definition of the calling operator
        builder.sources = sources = callers if is_caller else (self.source, *callers)
        inputs = [made.get(x) or constants.get(x) for x in self.inputs]
        # Most nodes of an export are arithmetic on shapes, which every layer repeats.
        key = (self.recipe, *inputs)
        if (results := builder.folded.get(key)) is None:
            values_used = builder.values_used
            BLAME.set(sources[0])
            with contextlib.nullcontext() if is_caller else blamed_on(self.source):
                results = self.lower(builder, inputs)
            # Needed values are taken in order, so a statement that takes one can never be skipped.
            repeatable = self.recipe is not None and builder.values_used == values_used
            if repeatable and all(y.is_constant or y.sizes for y in results):
                builder.folded[key] = results
        for name, operand in zip(self.outputs, results, strict=False):
            if name:
                made[name] = operand
                if operand.definition is not None and operand.definition.sources is sources:
                    operand.name = name


@dataclass(frozen=True, eq=False)
class ControlFlow(Statement):
    """Runs other programs from the host, between two segments of the plan."""

    drive: Drive
    bodies: tuple["Program", ...]


@dataclass(frozen=True, eq=False)
class Program:
    inputs: list[ValueInfo]
    outputs: list[ValueInfo]
    constants: dict[str, Operand]
    statements: list[Statement]  # in an order in which they can run
    defaults: dict[str, np.ndarray] = field(default_factory=dict)  # inputs that may be left out
    metadata: dict[str, str] = field(default_factory=dict)  # its author's own entries
    header: dict[str, Any] = field(default_factory=dict)  # what the format says of every file

    @functools.cached_property
    def last_uses(self) -> dict[str, int]:
        """For each name, the position of the last statement that reads it."""
        uses = {name: i for i, node in enumerate(self.statements) for name in node.inputs}
        return uses | {output.name: len(self.statements) for output in self.outputs}

    def sources(self) -> list[Source]:
        found = [statement.source for statement in self.statements]
        for statement in self.statements:
            if isinstance(statement, Computation | ControlFlow):
                found += [source for body in statement.bodies for source in body.sources()]
        return found


def program_of(graph: Graph) -> Program:
    """A program that builds `graph` again."""
    names = {operand: name for name, operand in graph.inputs.items()}
    taken = {*graph.inputs, *graph.outputs}
    prefix = "%" * (1 + max(len(name) - len(name.lstrip("%")) for name in taken))

    def name_of(operand: Operand) -> str:
        return names.setdefault(operand, f"{prefix}{len(names)}")

    statements: list[Statement] = [
        Computation(
            node.sources[0],
            tuple(map(name_of, node.inputs)),
            tuple(map(name_of, node.outputs)),
            functools.partial(_rebuild, node.op),
        )
        for node in graph.nodes
    ]
    statements += [
        Computation(Source(name, "Output"), (name_of(operand),), (name,), _pass_on)
        for name, operand in graph.outputs.items()
    ]
    return Program(
        [ValueInfo(name, x.dtype, x.shape) for name, x in graph.inputs.items()],
        [ValueInfo(name, y.dtype, y.shape) for name, y in graph.outputs.items()],
        {name: operand for operand, name in names.items() if operand.is_constant},
        statements,
    )


def _rebuild(op: Op, builder: Builder, inputs: Sequence[Operand | None]) -> Sequence[Operand]:
    return builder.add(op, *_pass_on(builder, inputs))


def _pass_on(builder: Builder, inputs: Sequence[Operand | None]) -> Sequence[Operand]:
    return [operand for operand in inputs if operand is not None]
