"""Binds a program to its inputs' shapes, as far as it can go without running anything."""

from collections.abc import Mapping
from typing import NamedTuple

from gpurt.ir.graph import Graph, Operand
from gpurt.ir.limits import check_tensor
from gpurt.ir.types import DType, Shape
from gpurt.ops.builder import Builder, Constants, NeededValue, SizeList, ValueNeededError
from gpurt.ops.program import Computation, Program

NEEDED_VALUE = ""  # the output that holds the value on which binding stopped; no tensor's name
RANDOM_KEY = "\0random key"  # the input from which a graph draws its random numbers
_DRAWS_PER_STATEMENT = 1 << 12


class Binding(NamedTuple):
    """The graph of some statements. Its outputs are all the values that later ones read.

    Its inputs include those that follow from a run's sizes.
    """

    graph: Graph
    end: int  # the first statement that it does not cover
    values_before_end: int  # how many needed values the covered statements used
    needed: ValueNeededError | None = None


def bind(
    program: Program,
    constants: Constants,
    inputs: Mapping[str, tuple[DType, Shape]],
    known: Mapping[str, Operand | SizeList] | None = None,
    start: int = 0,
    needed_values: tuple[NeededValue, ...] = (),
    stop: int | None = None,
) -> Binding:
    """Stops at control flow, or where a statement needs a run-time value beyond `needed_values`.

    `known` has the constants and the lists of sizes that earlier statements made. The statement
    at `stop` and those after it are left unbound.
    """
    for name, (dtype, shape) in inputs.items():
        check_tensor(dtype, shape, f"the input {name!r}")
    graph_inputs = {name: Operand(name, *type_) for name, type_ in inputs.items()}
    builder = Builder(constants, needed_values)
    made = {
        name: x if isinstance(x, Operand) else builder.size_list(x)
        for name, x in (known or {}).items()
    } | graph_inputs
    needed, end, values_before_end = None, start, 0
    for position in range(len(program.statements))[start:stop]:
        statement = program.statements[position]
        if not isinstance(statement, Computation):
            break
        # A statement that is bound again, with its needed value, must draw the same numbers again.
        builder.draws = end * _DRAWS_PER_STATEMENT
        try:
            statement.add_to(builder, made, program.constants)
        except ValueNeededError as signal:
            needed = signal.with_traceback(None)
            break
        end, values_before_end = end + 1, builder.values_used
    live = {name: x for name, x in made.items() if program.last_uses.get(name, -1) >= end}
    live |= {NEEDED_VALUE: needed.operand} if needed else {}
    graph = Graph(graph_inputs, (), live).with_nodes(builder.nodes)
    read = dict.fromkeys([*(x for node in graph.nodes for x in node.inputs), *live.values()])
    graph_inputs |= {f"\0sizes {i}": x for i, x in enumerate(read) if x.fed}
    graph_inputs |= {RANDOM_KEY: builder.key} if builder.key else {}
    return Binding(graph, end, values_before_end, needed)
