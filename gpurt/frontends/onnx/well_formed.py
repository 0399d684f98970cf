"""Checks what the importer and the operators take for granted.

onnx.checker would also refuse much that real files have and other runtimes accept.
"""

import functools
from collections.abc import Container, Iterable, Mapping

import onnx

from gpurt.errors import ModelError, UnsupportedError
from gpurt.frontends.onnx.functions import Schema
from gpurt.frontends.onnx.operators.norm import MICROSOFT
from gpurt.frontends.onnx.scope import all_nodes, domain_of, opsets_of
from gpurt.ir.limits import MAX_CALL_DEPTH, MAX_CALLS, MAX_NESTING
from gpurt.ops.checks import require

_Key = tuple[str, str, str]  # a function's domain, name and overload

_LARGEST_OPSET = 2**31 - 1  # onnx takes it as an int
# onnxruntime adds inputs to its operators without a new opset. A later one must not be ignored.
_CONTRIB_INPUTS = {
    op_type: most
    for most, op_types in (
        (1, "Gelu QuickGelu"),
        (2, "BiasGelu BiasSplitGelu FastGelu FusedMatMul"),
        (
            3,
            "BiasAdd DequantizeLinear FusedGemm GroupNorm MatMulBnb4 NhwcConv QuantizeLinear "
            "RelativePositionBias",
        ),
        (4, "FusedConv GatherBlockQuantized RotaryEmbedding SkipSimplifiedLayerNormalization"),
        (
            5,
            "DynamicQuantizeMatMul QLinearAveragePool QLinearGlobalAveragePool "
            "QLinearLeakyRelu QLinearReduceMean QLinearSigmoid QLinearSoftmax SkipGroupNorm "
            "SkipLayerNormalization",
        ),
        (6, "MatMulNBits"),
        (7, "Attention MatMulIntegerToFloat"),
        (8, "QLinearAdd QLinearMul"),
        (9, "EmbedLayerNormalization QAttention QGemm QLinearWhere"),
        (10, "MultiHeadAttention"),
        (12, "DynamicQuantizeLSTM"),
        (17, "GroupQueryAttention"),
        (18, "QEmbedLayerNormalization"),
    )
    for op_type in op_types.split()
}


def check_well_formed(model: onnx.ModelProto) -> None:
    for opsets in (opsets_of(model), *map(opsets_of, model.functions)):
        for version in opsets.values():
            require(0 <= version <= _LARGEST_OPSET, f"{version} is no opset")
    _check_graph(model.graph, opsets_of(model), 0)
    _check_calls(model)


def _check_calls(model: onnx.ModelProto) -> None:
    """Follows the calls level by level. Those that recurse are left for the importer to refuse."""
    functions = {(f.domain, f.name, f.overload): f.node for f in model.functions}
    callees = {key: _callees(nodes, functions) for key, nodes in functions.items()}
    level: list[tuple[_Key, ...]] = [(key,) for key in _callees(model.graph.node, functions)]
    calls = 0
    while level:
        calls += sum(len(callees[chain[-1]]) for chain in level)
        if calls > MAX_CALLS or len(level[0]) > MAX_CALL_DEPTH:
            raise UnsupportedError(
                f"the model's functions call each other more than {MAX_CALLS:,} times, "
                f"or more than {MAX_CALL_DEPTH} deep"
            )
        level = [(*chain, key) for chain in level for key in callees[chain[-1]] if key not in chain]


def _callees(nodes: Iterable[onnx.NodeProto], functions: Container[_Key]) -> list[_Key]:
    keys = ((node.domain, node.op_type, node.overload) for node in all_nodes(nodes))
    return [key for key in keys if key in functions]


def _check_graph(graph: onnx.GraphProto, opsets: Mapping[str, int], depth: int) -> None:
    if depth > MAX_NESTING:
        raise UnsupportedError(f"the model's subgraphs are nested more than {MAX_NESTING} deep")
    for value in (*graph.input, *graph.output, *graph.initializer):
        require(value.name, "an input, output or initializer has no name; export the model again")
        _require_text(value.name)
    for node in graph.node:
        names = (attribute.name for attribute in node.attribute)
        _require_text(node.name, node.op_type, node.domain, *node.input, *node.output, *names)
        domain = domain_of(node.domain)
        schema = _schema(node.op_type, opsets.get(domain, 0), domain)
        if problem := schema and _contradiction(node, schema):
            raise ModelError(f"{_described(node)}: {problem}")
        most = _CONTRIB_INPUTS.get(node.op_type) if domain == MICROSOFT else None
        if most and any(node.input[most:]):
            raise UnsupportedError(f"{_described(node)}: only {most} input(s) are supported")
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                _check_graph(attribute.g, opsets, depth + 1)


def _described(node: onnx.NodeProto) -> str:
    return f"{node.op_type} node {node.name or next(iter(node.output), '')!r}"


def _require_text(*names: str | bytes) -> None:
    """protobuf gives bytes for a string that is not UTF-8."""
    if damaged := [name for name in names if isinstance(name, bytes)]:
        raise ModelError(f"the name {damaged[0]!r} is damaged; download or export the model again")


@functools.lru_cache(maxsize=1024)
def _schema(op_type: str, opset: int, domain: str) -> Schema | None:
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except onnx.defs.SchemaError:
        return None


def _contradiction(node: onnx.NodeProto, schema: Schema) -> str | None:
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
