"""Checks what the importer and the operators take for granted.

onnx.checker would also refuse much that real files have and other runtimes accept.
"""

import functools
from collections.abc import Mapping

import onnx

from gpurt.errors import ModelError, UnsupportedError
from gpurt.ir.limits import MAX_NESTING
from gpurt.ops.checks import require

_NEWEST = 1 << 30  # an opset that stands for any later one


def check_well_formed(graph: onnx.GraphProto, opsets: Mapping[str, int], depth: int = 0) -> None:
    if depth > MAX_NESTING:
        raise UnsupportedError(f"the model's subgraphs are nested more than {MAX_NESTING} deep")
    for value in (*graph.input, *graph.output, *graph.initializer):
        require(value.name, "an input, output or initializer has no name; export the model again")
        _require_text(value.name)
    for node in graph.node:
        names = (attribute.name for attribute in node.attribute)
        _require_text(node.name, node.op_type, node.domain, *node.input, *node.output, *names)
        domain = "" if node.domain == "ai.onnx" else node.domain
        schema = _schema(node.op_type, min(max(opsets.get(domain, 0), 0), _NEWEST), domain)
        if problem := schema and _contradiction(node, schema):
            name = node.name or next(iter(node.output), "")
            raise ModelError(f"{node.op_type} node {name!r}: {problem}")
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                check_well_formed(attribute.g, opsets, depth + 1)


def _require_text(*names: str | bytes) -> None:
    """protobuf gives bytes for a string that is not UTF-8."""
    if damaged := [name for name in names if isinstance(name, bytes)]:
        raise ModelError(f"the name {damaged[0]!r} is damaged; download or export the model again")


@functools.lru_cache(maxsize=1024)
def _schema(op_type: str, opset: int, domain: str) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except onnx.defs.SchemaError:
        return None


def _contradiction(node: onnx.NodeProto, schema: onnx.defs.OpSchema) -> str | None:
    if any(node.input[schema.max_input :]):
        return f"it takes at most {schema.max_input} input(s), and has {len(node.input)}"
    declared = schema.attributes if node.attribute else {}
    for attribute in node.attribute:
        if attribute.ref_attr_name:
            return f"the attribute {attribute.name!r} refers to a function's, outside any function"
        expected = declared.get(attribute.name)
        if expected and attribute.type != expected.type.value:
            return f"the attribute {attribute.name!r} must be of type {expected.type.name.lower()}"
    return None
