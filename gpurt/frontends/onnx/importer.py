"""Turns an ONNX model into a Program."""

import functools
import graphlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from gpurt.errors import ModelError, UnsupportedError
from gpurt.frontends.onnx import functions
from gpurt.frontends.onnx.control_flow import CONTROL_FLOW, Header
from gpurt.frontends.onnx.inline_data import without_large_data
from gpurt.frontends.onnx.narrow_weights import width_matters
from gpurt.frontends.onnx.operator import OPERATORS, Lowering, OnnxNode
from gpurt.frontends.onnx.operators.norm import MICROSOFT
from gpurt.frontends.onnx.qdq import fuse_qdq
from gpurt.frontends.onnx.scope import (
    Scope,
    captured_names,
    domain_of,
    opsets_of,
    subgraphs,
    unknown_operators,
)
from gpurt.frontends.onnx.sequences import SEQUENCE_OPERATORS, SequenceStatement, without_sequences
from gpurt.frontends.onnx.storage import Storage
from gpurt.frontends.onnx.tensors import array_of, info_of
from gpurt.frontends.onnx.well_formed import check_well_formed
from gpurt.frontends.other_formats import FormatError
from gpurt.frontends.unknown_operators import refuse_unknown_operators
from gpurt.ir.graph import Operand, ValueInfo, constant_operand
from gpurt.ir.limits import MAX_RANK
from gpurt.ir.mapped_files import Content, unmapped
from gpurt.ir.types import FLOAT32, INT64
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.control_flow import can_inline, function_call, inline
from gpurt.ops.program import Computation, Program, Statement, blamed_on

OLDEST_OPSET = 7
_FIRST_IR_WITH_DEFAULTS = 4  # before it, every initializer had to be listed as an input


def parse_model(content: Content, name: str) -> onnx.ModelProto:
    """Its large tensors refer to `content`, which their Storage needs."""
    model = onnx.ModelProto()
    try:
        model.ParseFromString(without_large_data(content))
    except (DecodeError, IndexError, ValueError):
        model.Clear()
    if not model.graph.output:
        raise FormatError(
            f"{name} is not an ONNX model, or is cut short; download or export it again"
        )
    return model


def import_model(model: onnx.ModelProto, storage: Storage | None) -> Program:
    graph = model.graph
    opsets = opsets_of(model)
    if opsets.get("", OLDEST_OPSET) < OLDEST_OPSET:
        raise UnsupportedError(
            f"the model has opset {opsets['']}, and the oldest supported is {OLDEST_OPSET}; "
            "upgrade it with onnx.version_converter"
        )
    check_well_formed(model)
    scope = Scope(opsets, storage, {}, {(f.domain, f.name, f.overload): f for f in model.functions})
    refuse_unknown_operators(unknown_operators(graph.node, scope))
    overridable = model.ir_version >= _FIRST_IR_WITH_DEFAULTS
    initializers = _initializers(graph, storage)
    inputs = [info_of(x) for x in graph.input if overridable or x.name not in initializers]
    defaults = {x.name: initializers.pop(x.name) for x in inputs if x.name in initializers}
    outputs = [info_of(y) for y in graph.output]
    program = import_nodes(graph.node, inputs, outputs, initializers, scope)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    header = {
        "producer_name": model.producer_name,
        "domain": model.domain,
        "version": model.model_version,
        "description": model.doc_string,
        "graph_name": graph.name,
        "graph_description": graph.doc_string,
    }
    return replace(program, defaults=defaults, metadata=metadata, header=header)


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
            with blamed_on(outer.source_of(node)):
                arrays[node.output[0]] = array_of(node.attribute[0].t, outer.storage)
        else:
            others.append(node)
    own = {*(x.name for x in inputs), *(name for node in others for name in node.output)}
    read = (name for node in others for name in (*node.input, *captured_names(node)))
    inherited = (name for name in (*read, *(y.name for y in outputs)) if name not in own)
    constants = {name: outer.constants[name] for name in inherited if name in outer.constants}
    constants |= _constant_operands(arrays)
    statements = _statements(others, outputs, outer._replace(constants=constants))
    given = {*constants, *(x.name for x in inputs)}
    wanted = [y.name for y in outputs]
    ordered = without_sequences(_sorted(statements, given, wanted), wanted)
    return Program(inputs, outputs, constants, ordered)


def _constant_operands(arrays: Mapping[str, np.ndarray]) -> dict[str, Operand]:
    """Equal lists of axes or sizes are one operand, so that what follows from them folds once."""
    operands, lists = {}, dict[Hashable, Operand]()
    for name, array in arrays.items():
        operands[name] = constant_operand(name, array)
        if array.dtype == INT64 and array.size <= MAX_RANK:
            operands[name] = lists.setdefault((array.shape, array.tobytes()), operands[name])
    return operands


def _statements(
    nodes: Sequence[onnx.NodeProto], outputs: list[ValueInfo], scope: Scope
) -> list[Statement]:
    kept = [*(y.name for y in outputs), *(name for node in nodes for name in captured_names(node))]
    fused_scope = scope._replace(opsets={MICROSOFT: 1, **scope.opsets})
    return [
        _statement(node, scope)
        if node is original
        else replace(_statement(node, fused_scope), source=scope.source_of(original))
        for node, original in fuse_qdq(nodes, scope.constants, kept)
    ]


def _initializers(graph: onnx.GraphProto, storage: Storage | None) -> dict[str, np.ndarray]:
    if graph.sparse_initializer:
        name = graph.sparse_initializer[0].values.name
        raise UnsupportedError(f"{name!r} is a sparse tensor; save the model with dense ones")
    exact = width_matters(graph.node, (x.name for x in (*graph.input, *graph.output)))
    return {x.name: array_of(x, storage, widen=x.name not in exact) for x in graph.initializer}


def _is_tensor_constant(node: onnx.NodeProto) -> bool:
    return (domain_of(node.domain), node.op_type, len(node.output)) == ("", "Constant", 1) and [
        a.name for a in node.attribute
    ] == ["value"]


def untyped(name: str) -> ValueInfo:
    """For a body, which takes its types from the values that reach it."""
    return ValueInfo(name, FLOAT32, None)


def _body(graph: onnx.GraphProto, captures: Sequence[str], scope: Scope) -> Program:
    def declared(value: onnx.ValueInfoProto) -> ValueInfo:
        is_tensor = value.type.WhichOneof("value") not in (None, "sequence_type")
        return info_of(value) if is_tensor else untyped(value.name)

    initializers = _initializers(graph, scope.storage)
    inputs = [declared(x) for x in graph.input if x.name not in initializers]
    # A name that only a sibling body captures may be one of this body's own.
    own = {*initializers, *(x.name for x in inputs), *(y for n in graph.node for y in n.output)}
    inputs += [untyped(f"{name} outside" if name in own else name) for name in captures]
    return import_nodes(graph.node, inputs, list(map(declared, graph.output)), initializers, scope)


def _statement(node: onnx.NodeProto, scope: Scope) -> Statement:
    domain, source = domain_of(node.domain), scope.source_of(node)
    if domain not in scope.opsets:
        raise ModelError(f"the model uses {node.op_type}, but imports no opset of its domain")
    inputs, outputs = tuple(node.input), tuple(node.output)
    if function := scope.function_for(node):
        with blamed_on(source):
            body = _function_body(function, node, scope.inside(function, source))
        return function_call(source, inputs, outputs, body)
    if schema := scope.schema_for(node):
        return Computation(source, inputs, outputs, functools.partial(_expand, schema, node, scope))
    attributes = {a.name: _attribute_value(a, scope.storage) for a in node.attribute}
    template = OnnxNode(node.op_type, scope.opsets[domain], (), outputs, attributes)
    if (domain, node.op_type) in SEQUENCE_OPERATORS:
        return SequenceStatement(source, inputs, outputs, template)
    if (domain, node.op_type) not in CONTROL_FLOW:
        lower = functools.partial(_lower, OPERATORS[domain, node.op_type], template)
        spelled = tuple(a.SerializeToString() for a in node.attribute)
        recipe = (domain, node.op_type, template.opset, spelled, tuple(map(bool, outputs)))
        return Computation(source, inputs, outputs, lower, recipe=recipe)
    captures = tuple(
        name for name in dict.fromkeys(captured_names(node)) if name not in scope.constants
    )
    with blamed_on(source):
        attributes |= {name: _body(g, captures, scope) for name, g in subgraphs(node).items()}
        header = Header(source, inputs, captures, outputs)
        statement = CONTROL_FLOW[domain, node.op_type](header, template)
        template.refuse_unread_attributes()
    return statement


def _function_body(function: onnx.FunctionProto, call: onnx.NodeProto, scope: Scope) -> Program:
    require(
        len(call.input) <= len(function.input) and len(call.output) <= len(function.output),
        f"it takes {len(function.input)} input(s) and gives {len(function.output)} output(s)",
    )
    inputs = list(map(untyped, function.input))
    outputs = list(map(untyped, function.output[: len(call.output)]))
    return import_nodes(functions.specialised(function, call), inputs, outputs, {}, scope)


def _expand(
    schema: onnx.defs.OpSchema,
    node: onnx.NodeProto,
    outer: Scope,
    b: Builder,
    inputs: Sequence[Operand | None],
) -> Sequence[Operand]:
    """Lowers an operator through its definition, which may depend on the inputs' types."""
    node = functions.without_trailing_blanks(node)
    function = functions.schema_function(schema, node, inputs)
    scope = outer.inside(function, b.sources[0])._replace(hidden=True)
    refuse_unknown_operators(unknown_operators(function.node, scope))
    body = _function_body(function, node, scope)
    if not can_inline(body):
        raise UnsupportedError("its definition has a loop, and it has no lowering of its own")
    return inline(body, b, inputs)


def _attribute_value(attribute: onnx.AttributeProto, storage: Storage | None) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return unmapped(array_of(value, storage))
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _lower(
    lowering: Lowering, template: OnnxNode, b: Builder, inputs: Sequence[Operand | None]
) -> Sequence[Operand]:
    if template.op_type != "Identity" and any(x and x.dtype.hasobject for x in inputs):
        raise ModelError("it takes tensors, and was given a sequence")
    node = OnnxNode(
        template.op_type, template.opset, inputs, template.output_names, template.attributes
    )
    result = lowering(b, node)
    outputs = [result] if isinstance(result, Operand) else result
    node.refuse_unread_attributes()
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
