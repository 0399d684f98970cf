"""Turns an ONNX model into a Program."""

import functools
import graphlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from gpurt.errors import ModelError, UnsupportedError
from gpurt.frontends.onnx import operators as operators  # registers them
from gpurt.frontends.onnx.control_flow import CONTROL_FLOW, Header
from gpurt.frontends.onnx.operator import OPERATORS, Lowering, OnnxNode
from gpurt.frontends.onnx.tensors import array_of, info_of
from gpurt.frontends.unknown_operators import refuse_unknown_operators
from gpurt.ir.graph import Operand, Source, ValueInfo, constant_operand
from gpurt.ir.types import FLOAT32
from gpurt.ops.builder import Builder
from gpurt.ops.program import Computation, Program, Statement, blamed_on

OLDEST_OPSET = 7
_FIRST_IR_WITH_DEFAULTS = 4  # before it, every initializer had to be listed as an input


class Scope(NamedTuple):
    """What nodes inherit from the model and from the graphs round them."""

    opsets: Mapping[str, int]
    folder: Path | None
    constants: Mapping[str, Operand]


def parse_model(content: bytes, name: str) -> onnx.ModelProto:
    model = onnx.ModelProto()
    try:
        model.ParseFromString(content)
    except DecodeError:
        model.Clear()
    if not model.graph.output:
        raise ModelError(
            f"{name} is not an ONNX model, or is cut short; download or export it again"
        )
    return model


def import_model(model: onnx.ModelProto, folder: Path | None) -> Program:
    """`folder` is where external data lies."""
    graph = model.graph
    opsets = {_domain(entry.domain): entry.version for entry in model.opset_import}
    if opsets.get("", OLDEST_OPSET) < OLDEST_OPSET:
        raise UnsupportedError(
            f"the model has opset {opsets['']}, and the oldest supported is {OLDEST_OPSET}; "
            "upgrade it with onnx.version_converter"
        )
    _refuse_unknown_operators(_all_nodes(graph.node))
    overridable = model.ir_version >= _FIRST_IR_WITH_DEFAULTS
    initializers = _initializers(graph, folder)
    inputs = [info_of(x) for x in graph.input if overridable or x.name not in initializers]
    defaults = {x.name: initializers.pop(x.name) for x in inputs if x.name in initializers}
    outputs = [info_of(y) for y in graph.output]
    program = import_nodes(graph.node, inputs, outputs, initializers, Scope(opsets, folder, {}))
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    return replace(program, defaults=defaults, metadata=metadata)


def import_nodes(
    nodes: Sequence[onnx.NodeProto],
    inputs: list[ValueInfo],
    outputs: list[ValueInfo],
    initializers: Mapping[str, np.ndarray],
    outer: Scope,
) -> Program:
    """The main graph, or a body."""
    # Constant nodes count as initializers, so that every plan shares them as it does weights.
    arrays, others = dict(initializers), []
    for node in nodes:
        if _is_tensor_constant(node) and node.output[0] not in arrays:
            with blamed_on(_source(node)):
                arrays[node.output[0]] = array_of(node.attribute[0].t, outer.folder)
        else:
            others.append(node)
    own = {*(x.name for x in inputs), *(name for node in others for name in node.output)}
    constants = {name: x for name, x in outer.constants.items() if name not in own}
    constants |= {name: constant_operand(name, array) for name, array in arrays.items()}
    statements = [_statement(node, outer._replace(constants=constants)) for node in others]
    given = {*constants, *(x.name for x in inputs)}
    return Program(
        inputs, outputs, constants, _sorted(statements, given, [y.name for y in outputs])
    )


def _initializers(graph: onnx.GraphProto, folder: Path | None) -> dict[str, np.ndarray]:
    return {tensor.name: array_of(tensor, folder) for tensor in graph.initializer}


def _is_tensor_constant(node: onnx.NodeProto) -> bool:
    return (_domain(node.domain), node.op_type, len(node.output)) == ("", "Constant", 1) and [
        a.name for a in node.attribute
    ] == ["value"]


def _subgraphs(node: onnx.NodeProto) -> dict[str, onnx.GraphProto]:
    return {a.name: a.g for a in node.attribute if a.type == onnx.AttributeProto.GRAPH}


def _all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in _subgraphs(node).values():
            yield from _all_nodes(graph.node)


def _captures(node: onnx.NodeProto) -> Iterator[str]:
    """The names that the node's subgraphs use and do not define."""
    for graph in _subgraphs(node).values():
        defined = {"", *(x.name for x in graph.input), *(x.name for x in graph.initializer)}
        defined.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in (*inner.input, *_captures(inner))]
        yield from (n for n in (*used, *(y.name for y in graph.output)) if n not in defined)


def untyped(name: str) -> ValueInfo:
    """For a body, which takes its types from the values that reach it."""
    return ValueInfo(name, FLOAT32, None)


def _body(graph: onnx.GraphProto, captures: Sequence[str], scope: Scope) -> Program:
    def declared(value: onnx.ValueInfoProto) -> ValueInfo:
        return info_of(value) if value.type.WhichOneof("value") else untyped(value.name)

    initializers = _initializers(graph, scope.folder)
    inputs = [declared(x) for x in graph.input if x.name not in initializers]
    # A name that only a sibling body captures may be one of this body's own.
    own = {*initializers, *(x.name for x in inputs), *(y for n in graph.node for y in n.output)}
    inputs += [untyped(f"{name} outside" if name in own else name) for name in captures]
    return import_nodes(graph.node, inputs, list(map(declared, graph.output)), initializers, scope)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _source(node: onnx.NodeProto) -> Source:
    return Source(node.name or next(filter(None, node.output), node.op_type), node.op_type)


def _refuse_unknown_operators(nodes: Iterable[onnx.NodeProto]) -> None:
    refuse_unknown_operators(
        Source(_source(node).name, ".".join(filter(None, key)))
        for node in nodes
        if (key := (_domain(node.domain), node.op_type)) not in OPERATORS
        and key not in CONTROL_FLOW
    )


def _statement(node: onnx.NodeProto, scope: Scope) -> Statement:
    domain, source = _domain(node.domain), _source(node)
    if domain not in scope.opsets:
        raise ModelError(f"the model uses {node.op_type}, but imports no opset of its domain")
    inputs, outputs = tuple(node.input), tuple(node.output)
    attributes = {a.name: _attribute_value(a, scope.folder) for a in node.attribute}
    template = OnnxNode(node.op_type, scope.opsets[domain], (), outputs, attributes)
    if (domain, node.op_type) not in CONTROL_FLOW:
        lower = functools.partial(_lower, OPERATORS[domain, node.op_type], template)
        return Computation(source, inputs, outputs, lower)
    captures = tuple(name for name in dict.fromkeys(_captures(node)) if name not in scope.constants)
    with blamed_on(source):
        attributes |= {name: _body(g, captures, scope) for name, g in _subgraphs(node).items()}
        header = Header(source, inputs, captures, outputs)
        statement = CONTROL_FLOW[domain, node.op_type](header, template)
        _refuse_unread_attributes(template)
    return statement


def _refuse_unread_attributes(node: OnnxNode) -> None:
    if left := node.attributes.keys() - node.consumed:
        raise UnsupportedError(f"the attribute {min(left)!r} is not supported")


def _attribute_value(attribute: onnx.AttributeProto, folder: Path | None) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return array_of(value, folder)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _lower(
    lowering: Lowering, template: OnnxNode, b: Builder, inputs: Sequence[Operand | None]
) -> Sequence[Operand]:
    node = OnnxNode(
        template.op_type, template.opset, inputs, template.output_names, template.attributes
    )
    result = lowering(b, node)
    outputs = [result] if isinstance(result, Operand) else result
    _refuse_unread_attributes(node)
    if any(node.output_names[len(outputs) :]):
        raise UnsupportedError(f"only its first {len(outputs)} output(s) are supported")
    return outputs


def _sorted(statements: list[Statement], given: set[str], wanted: list[str]) -> list[Statement]:
    """In the file's order, unless that is not one in which they can run."""
    position_of: dict[str, int] = {}
    for position, statement in enumerate(statements):
        for name in filter(None, statement.outputs):
            if name in position_of or name in given:
                raise ModelError(f"the model defines {name!r} twice")
            position_of[name] = position
    for name in (*(name for statement in statements for name in statement.inputs), *wanted):
        if name and name not in position_of and name not in given:
            raise ModelError(f"the model uses {name!r}, which nothing defines")
    needs = {
        position: [position_of[name] for name in statement.inputs if name in position_of]
        for position, statement in enumerate(statements)
    }
    if all(earlier < position for position in needs for earlier in needs[position]):
        return statements
    try:
        return [statements[i] for i in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        name = statements[error.args[1][0]].source.name
        raise ModelError(f"the model has a cycle through the node {name!r}") from None
