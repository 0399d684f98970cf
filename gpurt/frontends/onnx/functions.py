"""Functions, a model's own and those by which ONNX defines operators, made ready for one call."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto

from gpurt.errors import ModelError
from gpurt.ir.dims import Dim, dims_in, mapped
from gpurt.ir.graph import Operand
from gpurt.ir.types import TensorType

Schema = Any  # onnx.defs.OpSchema, whose type stubs lack all that concerns functions

# Their definitions need loops or sequences.
_NOT_INLINED = {"LinearAttention", "SequenceMap"}


def defining_schema(domain: str, op_type: str, opset: int) -> Schema | None:
    """The operator's schema, if it spells the operator in terms of others."""
    if op_type in _NOT_INLINED or not onnx.defs.has(op_type, opset, domain):
        return None
    schema: Schema = onnx.defs.get_schema(op_type, opset, domain)
    return schema if schema.has_function or schema.has_context_dependent_function else None


def without_trailing_blanks(node: NodeProto) -> NodeProto:
    """Definitions count a node's outputs, whether they have names or not."""
    copy = NodeProto()
    copy.CopyFrom(node)
    while copy.output and not copy.output[-1]:
        copy.output.pop()
    return copy


def schema_function(
    schema: Schema, node: NodeProto, inputs: Sequence[Operand | None]
) -> FunctionProto:
    """The definition for these attributes, types and shapes."""
    if unknown := {a.name for a in node.attribute} - schema.attributes.keys():
        raise ModelError(f"it has no attribute {min(unknown)!r}")
    if not all(inputs[: schema.min_input]) or len(inputs) < schema.min_input:
        raise ModelError(f"it needs {schema.min_input} input(s)")
    types = tuple(x.type if x else None for x in inputs)
    if schema.has_context_dependent_function:
        body = _body_for(schema, node, types)
        if dims_in(types) and not FunctionProto.FromString(body).node:  # it needs numbers
            body = _body_for(schema, node, mapped(types, int))
    else:
        body = schema.get_function_with_opset_version(min(schema.function_opset_versions))
    function = FunctionProto()
    function.ParseFromString(body)
    if not function.node:
        raise ModelError("its attributes or its inputs' types are invalid")
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.name)
    return function


def _body_for(schema: Schema, node: NodeProto, types: Sequence[TensorType | None]) -> bytes:
    try:
        body: bytes = schema.get_context_dependent_function_with_opset_version(
            min(schema.context_dependent_function_opset_versions),
            node.SerializeToString(),
            [_type_of(x).SerializeToString() for x in types],
        )
    except onnx.shape_inference.InferenceError as error:
        raise ModelError(str(error)) from None
    return body


def _type_of(x: TensorType | None) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    element_type = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    shape = [repr(size) if isinstance(size, Dim) else size for size in x.shape]
    return onnx.helper.make_tensor_type_proto(element_type, shape)


def specialised(function: FunctionProto, call: NodeProto) -> list[NodeProto]:
    """The function's nodes with the call's attributes, and without the inputs that it omits."""
    copy = FunctionProto()
    copy.CopyFrom(function)
    given = {formal for formal, actual in zip(function.input, call.input, strict=False) if actual}
    attributes = {a.name: a for a in (*function.attribute_proto, *call.attribute)}
    _substitute(copy.node, attributes, set(function.input) - given)
    return list(copy.node)


def _substitute(
    nodes: Iterable[NodeProto], attributes: Mapping[str, AttributeProto], omitted: set[str]
) -> None:
    for node in nodes:
        node.input[:] = ["" if name in omitted else name for name in node.input]
        for attribute in list(node.attribute):
            name, reference = attribute.name, attribute.ref_attr_name
            if not reference:
                _substitute(attribute.g.node, attributes, omitted)
            elif reference in attributes:
                attribute.CopyFrom(attributes[reference])
                attribute.name = name
            else:
                node.attribute.remove(attribute)
