"""Keeps a Graph in an ONNX file, as nodes of gpurt's own domain that each hold an op as JSON.

It is how a failed step is saved, whatever format its model had. Only gpurt reads such nodes.
"""

import dataclasses
import enum
import json
import re
import sys
from typing import Any

import numpy as np
import onnx

from gpurt.errors import ModelError
from gpurt.ir.codecs import NHWC, OHWI
from gpurt.ir.dims import current
from gpurt.ir.graph import Graph, Op, Operand
from gpurt.ir.types import DTYPES, Domain
from gpurt.ops.builder import Builder
from gpurt.ops.views import FeatureEncode, FilterEncode

DOMAIN, VERSION, OP_TYPE = "gpurt", 1, "Op"
_OPSET, _IR_VERSION = 17, 8


def to_onnx(graph: Graph) -> onnx.ModelProto:
    names = {x: name for name, x in (graph.outputs | graph.inputs).items()}
    nodes, initializers = [], []

    def name_of(x: Operand) -> str:
        if x not in names:
            names[x] = f"value{len(names)}"
            if x.value is not None:
                initializers.append(onnx.numpy_helper.from_array(x.value, names[x]))
        return names[x]

    for node in graph.nodes:
        inputs, outputs = (list(map(name_of, xs)) for xs in (node.inputs, node.outputs))
        text, domains = (
            json.dumps(_encode(current(node.op))),
            " ".join(x.domain.value for x in node.inputs),
        )
        nodes.append(
            onnx.helper.make_node(
                OP_TYPE, inputs, outputs, node.name, node.op.name, DOMAIN, op=text, domains=domains
            )
        )
    given, made = (
        [
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), current(x.shape)
            )
            for name, x in operands.items()
        ]
        for operands in (graph.inputs, graph.outputs)
    )
    return onnx.helper.make_model(
        onnx.helper.make_graph(nodes, "step", given, made, initializers),
        ir_version=_IR_VERSION,
        opset_imports=[onnx.helper.make_opsetid(*x) for x in (("", _OPSET), (DOMAIN, VERSION))],
    )


def in_domain(b: Builder, x: Operand, domain: Domain) -> Operand:
    """The same elements along the same axes, which now mean what `domain` says."""
    if x.domain is domain or domain is Domain.TENSOR:
        return x
    return b.apply(FeatureEncode(NHWC) if domain is Domain.FEATURE else FilterEncode(OHWI), x)


def op_from(text: str) -> Op:
    op = _decode(json.loads(text))
    if not isinstance(op, Op):
        raise ModelError("it holds no op")
    return op


def _encode(value: Any) -> Any:
    kind = f"{type(value).__module__}:{type(value).__name__}"
    if isinstance(value, enum.Enum):
        return {"class": kind, "fields": [value.value]}
    if dataclasses.is_dataclass(value):
        fields = (getattr(value, field.name) for field in dataclasses.fields(value))
        return {"class": kind, "fields": list(map(_encode, fields))}
    if isinstance(value, tuple):
        items = list(map(_encode, value))
        return items if type(value) is tuple else {"class": kind, "fields": items}
    if isinstance(value, np.dtype):
        return {"dtype": value.name}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    return value.item() if isinstance(value, np.generic) else value


def _decode(value: Any) -> Any:
    """The file is untrusted: it can make gpurt's plain records only, and no text but words."""
    match value:
        case list():
            return tuple(map(_decode, value))
        case {"dtype": str(name)} if np.dtype(name) in DTYPES:
            return np.dtype(name)
        case {"bytes": str(digits)}:
            return bytes.fromhex(digits)
        case {"class": str(kind), "fields": list(fields)}:
            return _record_class(kind)(*map(_decode, fields))
        case str() if re.fullmatch(r"[\w.]*", value, re.ASCII):
            return value
        case int() | float() | None:
            return value
    raise ModelError(f"{value!r} is no part of an op")


def _record_class(kind: str) -> Any:
    module, _, name = kind.partition(":")
    found = getattr(sys.modules.get(module), name, None)
    if (
        isinstance(found, type)
        and found.__module__.startswith(("gpurt.ops.", "gpurt.ir."))
        and (dataclasses.is_dataclass(found) or issubclass(found, tuple | enum.Enum))
    ):
        return found
    raise ModelError(f"{kind!r} is no part of an op")
