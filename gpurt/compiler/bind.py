"""Binds a program to concrete shapes, as far as it can go without running anything."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpurt.ir.graph import Graph, Operand
from gpurt.ir.limits import check_tensor
from gpurt.ir.types import DType, Shape
from gpurt.ops.builder import Builder, Constants, ValueNeeded
from gpurt.ops.program import Computation, Program

NEEDED_VALUE = (
    ""  # the output that holds the value on which binding stopped; no tensor has this name
)
RANDOM_KEY = "\0random key"  # the input from which a graph draws its random numbers
_DRAWS_PER_STATEMENT = 1 << 12


class Binding(NamedTuple):
    """The graph of some statements. Its outputs are all the values that later ones read."""

    graph: Graph
    end: int  # the first statement that it does not cover
    values_before_end: int  # how many needed values the covered statements used


def bind(
    program: Program,
    constants: Constants,
    inputs: Mapping[str, tuple[DType, Shape]],
    known: Mapping[str, Operand] | None = None,
    start: int = 0,
    needed_values: Sequence[np.ndarray] = (),
) -> Binding:
    """Stops at control flow, or where a statement needs a run-time value beyond `needed_values`.

    `known` has the constants that earlier statements made.
    """
    for name, (dtype, shape) in inputs.items():
        check_tensor(dtype, shape, f"the input {name!r}")
    graph_inputs = {name: Operand(name, *type_) for name, type_ in inputs.items()}
    made: dict[str, Operand] = {**(known or {}), **graph_inputs}
    builder = Builder(constants, needed_values)
    asked: dict[str, Operand] = {}
    end, values_before_end = start, 0
    for statement in program.statements[start:]:
        if not isinstance(statement, Computation):
            break
        # A statement that is bound again, with its needed value, must draw the same numbers again.
        builder.draws = end * _DRAWS_PER_STATEMENT
        try:
            statement.add_to(builder, made, program.constants)
        except ValueNeeded as needed:
            asked[NEEDED_VALUE] = needed.operand
            break
        end, values_before_end = end + 1, builder.values_used
    live = {name: x for name, x in made.items() if program.last_uses.get(name, -1) >= end}
    graph_inputs |= {RANDOM_KEY: builder.key} if builder.key else {}
    graph = Graph(graph_inputs, (), live | asked).with_nodes(builder.nodes)
    return Binding(graph, end, values_before_end)
