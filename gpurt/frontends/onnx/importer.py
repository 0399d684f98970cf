"""Turns an ONNX model into a Program."""

import functools
import graphlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from gpurt.errors import ModelError, UnsupportedError
from gpurt.frontends.onnx import operators as operators  # registers them
from gpurt.frontends.onnx.operator import OPERATORS, Lowering, OnnxNode
from gpurt.frontends.onnx.tensors import array_of, info_of
from gpurt.ir.graph import Operand, Source, constant_operand
from gpurt.ops.builder import Builder
from gpurt.ops.program import Computation, Program, Statement

OLDEST_OPSET = 7
_FIRST_IR_WITH_DEFAULTS = 4  # before it, every initializer had to be listed as an input
_NAMES_SHOWN = 5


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
    _refuse_unknown_operators(graph.node)
    arrays = {tensor.name: array_of(tensor, folder) for tensor in graph.initializer}
    overridable = model.ir_version >= _FIRST_IR_WITH_DEFAULTS
    inputs = [info_of(x) for x in graph.input if overridable or x.name not in arrays]
    defaults = {x.name: arrays.pop(x.name) for x in inputs if x.name in arrays}
    statements = [_statement(node, opsets, folder) for node in graph.node]
    outputs = [info_of(y) for y in graph.output]
    return Program(
        inputs,
        outputs,
        {name: constant_operand(name, array) for name, array in arrays.items()},
        _sorted(statements, {*arrays, *(x.name for x in inputs)}, [y.name for y in outputs]),
        defaults,
        {entry.key: entry.value for entry in model.metadata_props},
    )


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _source(node: onnx.NodeProto) -> Source:
    return Source(node.name or next(filter(None, node.output), node.op_type), node.op_type)


def _refuse_unknown_operators(nodes: Sequence[onnx.NodeProto]) -> None:
    unknown = defaultdict(list)
    for node in nodes:
        if (_domain(node.domain), node.op_type) not in OPERATORS:
            unknown[f"{_domain(node.domain)}.{node.op_type}".lstrip(".")].append(_source(node).name)
    if unknown:
        lines = "".join(
            f"\n  {op_type}: {', '.join(map(repr, names[:_NAMES_SHOWN]))}"
            + (f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else "")
            for op_type, names in unknown.items()
        )
        raise UnsupportedError(
            f"these operators are not supported; export the model without them:{lines}"
        )


def _statement(node: onnx.NodeProto, opsets: dict[str, int], folder: Path | None) -> Statement:
    domain = _domain(node.domain)
    if domain not in opsets:
        raise ModelError(f"the model uses {node.op_type}, but imports no opset of its domain")
    attributes = {a.name: _attribute_value(a, folder) for a in node.attribute}
    template = OnnxNode(node.op_type, opsets[domain], (), tuple(node.output), attributes)
    lower = functools.partial(_lower, OPERATORS[domain, node.op_type], template)
    return Computation(_source(node), tuple(node.input), tuple(node.output), lower)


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
    if left := node.attributes.keys() - node.consumed:
        raise UnsupportedError(f"the attribute {min(left)!r} is not supported")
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
