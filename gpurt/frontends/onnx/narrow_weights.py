"""Integers of 4 and 2 bits. No tensor has such a type here, but a weight can be held in bytes."""

from collections.abc import Iterable

import onnx
from onnx import TensorProto

NARROW_TYPES = {TensorProto.INT4, TensorProto.UINT4, TensorProto.INT2, TensorProto.UINT2}
# Their results do not depend on their inputs' width, as a quantiser's saturation does.
_WIDENING = {"DequantizeLinear", "GatherBlockQuantized", "Cast"}


def width_matters(nodes: Iterable[onnx.NodeProto], outputs: Iterable[str]) -> set[str]:
    """The names that cannot stand for a narrow tensor that is held in bytes."""
    names = set(outputs)
    for node in nodes:
        if node.op_type not in _WIDENING:
            names.update(node.input)
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                names |= width_matters(attribute.g.node, (y.name for y in attribute.g.output))
    return names
