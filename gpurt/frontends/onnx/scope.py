"""What a node's names and operator mean where it stands: in a graph, a subgraph or a function."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import onnx

from gpurt.frontends.onnx import operators as operators  # registers them
from gpurt.frontends.onnx.control_flow import CONTROL_FLOW
from gpurt.frontends.onnx.functions import defining_schema
from gpurt.frontends.onnx.operator import OPERATORS
from gpurt.frontends.onnx.sequences import SEQUENCE_OPERATORS
from gpurt.frontends.onnx.storage import Storage
from gpurt.ir.graph import Operand, Source

_KNOWN = (OPERATORS, CONTROL_FLOW, SEQUENCE_OPERATORS)  # not copied: users register more


class Scope(NamedTuple):
    """What nodes inherit from the model and from the graphs round them."""

    opsets: Mapping[str, int]
    storage: Storage | None
    constants: Mapping[str, Operand]
    functions: Mapping[tuple[str, str, str], onnx.FunctionProto]  # by domain, name and overload
    caller: Source | None = None  # of the function that the nodes lie in
    hidden: bool = False  # they define an operator, and so go by the caller's name

    def source_of(self, node: onnx.NodeProto) -> Source:
        name = node.name or next(filter(None, node.output), node.op_type)
        if self.caller is None:
            return Source(name, node.op_type)
        return self.caller if self.hidden else Source(f"{self.caller.name}/{name}", node.op_type)

    def function_for(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        """The model's own definition, unless the operator has a lowering."""
        if (domain_of(node.domain), node.op_type) in OPERATORS:
            return None
        return self.functions.get((node.domain, node.op_type, node.overload))

    def schema_for(self, node: onnx.NodeProto) -> onnx.defs.OpSchema | None:
        """The schema that spells the operator in terms of others, unless it has a lowering."""
        domain = domain_of(node.domain)
        if (domain, node.op_type) in OPERATORS:
            return None
        return defining_schema(domain, node.op_type, self.opsets.get(domain, 0))

    def inside(self, function: onnx.FunctionProto, caller: Source) -> "Scope":
        opsets = {**self.opsets, **opsets_of(function)}
        # Without the function itself, so that recursion is refused as an unknown operator.
        others = {key: other for key, other in self.functions.items() if other is not function}
        return Scope(opsets, self.storage, {}, others, caller)


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in owner.opset_import}


def unknown_operators(nodes: Iterable[onnx.NodeProto], scope: Scope) -> Iterator[Source]:
    for node in all_nodes(nodes):
        key, source = (domain_of(node.domain), node.op_type), scope.source_of(node)
        if function := scope.function_for(node):
            yield from unknown_operators(function.node, scope.inside(function, source))
        elif all(key not in table for table in _KNOWN) and not scope.schema_for(node):
            yield Source(source.name, ".".join(filter(None, key)))


def subgraphs(node: onnx.NodeProto) -> dict[str, onnx.GraphProto]:
    return {a.name: a.g for a in node.attribute if a.type == onnx.AttributeProto.GRAPH}


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node).values():
            yield from all_nodes(graph.node)


def captured_names(node: onnx.NodeProto) -> Iterator[str]:
    """The names that the node's subgraphs use and do not define."""
    for graph in subgraphs(node).values():
        defined = {"", *(x.name for x in graph.input), *(x.name for x in graph.initializer)}
        defined.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in (*inner.input, *captured_names(inner))]
        yield from (n for n in (*used, *(y.name for y in graph.output)) if n not in defined)
