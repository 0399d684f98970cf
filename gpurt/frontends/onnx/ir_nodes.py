"""Keeps a Graph in an ONNX file, as nodes of gpurt's own domain that each hold an op as JSON.

It is how a failed step is saved, whatever format its model had. Only gpurt reads such nodes.
"""

import dataclasses
import enum
import json
import math
import operator
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from gpurt.errors import ModelError
from gpurt.ir.codecs import NHWC, OHWI
from gpurt.ir.dims import Dim, current, dims_in, mapped, maximum, minimum
from gpurt.ir.graph import Graph, Op, Operand
from gpurt.ir.polynomials import Polynomial
from gpurt.ir.types import DTYPES, Domain
from gpurt.ops.builder import Builder
from gpurt.ops.resize import LateSampling
from gpurt.ops.views import FeatureEncode, FilterEncode

DOMAIN, VERSION, OP_TYPE = "gpurt", 1, "Op"
OPEN_OP_TYPE = "OpenOp"  # one whose attributes hold Dims
_OPSET, _IR_VERSION = 17, 8
_SIZE_OPS: dict[str, Any] = {"//": operator.floordiv, "max": maximum, "min": minimum}


def to_onnx(graph: Graph, size_inputs: Mapping[str, str] = {}) -> onnx.ModelProto:
    """Dims become numbers, unless `size_inputs` has, for each named size, an input that long."""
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
        op, kind = node.op if size_inputs else current(node.op), OP_TYPE
        text = json.dumps(_encode(op, list(size_inputs)))
        domains = " ".join(x.domain.value for x in node.inputs)
        if dims_in(op):
            kind, inputs = OPEN_OP_TYPE, [*inputs, *size_inputs.values()]
        nodes.append(
            onnx.helper.make_node(
                kind, inputs, outputs, node.name, op.name, DOMAIN, op=text, domains=domains
            )
        )

    def declared(name: str, x: Operand) -> onnx.ValueInfoProto:
        shape = mapped(x.shape, repr) if size_inputs else current(x.shape)
        dtype = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        return onnx.helper.make_tensor_value_info(name, dtype, shape)

    given, made = (list(map(declared, xs, xs.values())) for xs in (graph.inputs, graph.outputs))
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


def op_from(text: str, sizes: Sequence[int] = ()) -> Op:
    op = _decode(json.loads(text), sizes)
    if not isinstance(op, Op):
        raise ModelError("it holds no op")
    return op


def _encode(value: Any, symbols: Sequence[str]) -> Any:
    if isinstance(value, Dim):
        return {"size": _terms(value.expression, symbols)}
    if isinstance(value, LateSampling):  # it holds a function
        value = current(value).pinned()
    kind = f"{type(value).__module__}:{type(value).__name__}"
    if isinstance(value, enum.Enum):
        return {"class": kind, "fields": [value.value]}
    if dataclasses.is_dataclass(value):
        fields = (getattr(value, field.name) for field in dataclasses.fields(value))
        return {"class": kind, "fields": [_encode(field, symbols) for field in fields]}
    if isinstance(value, tuple):
        items = [_encode(item, symbols) for item in value]
        return items if type(value) is tuple else {"class": kind, "fields": items}
    if isinstance(value, np.dtype):
        return {"dtype": value.name}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    return value.item() if isinstance(value, np.generic) else value


def _terms(size: Polynomial, symbols: Sequence[str]) -> list[Any]:
    """Each is a coefficient and factors: a named size's position, or an op on two more sizes."""

    def factor(op: str, name: str, *parts: Polynomial) -> Any:
        return [op, *(_terms(part, symbols) for part in parts)] if op else symbols.index(name)

    return [[coefficient, *(factor(*atom) for atom in atoms)] for atoms, coefficient in size]


def _size(terms: Any, sizes: Sequence[int]) -> int:
    def factor(x: Any) -> Any:
        if isinstance(x, int):
            return sizes[x]
        return _SIZE_OPS[x[0]](_size(x[1], sizes), _size(x[2], sizes))

    return sum(int(coefficient) * math.prod(map(factor, rest)) for coefficient, *rest in terms)


def _decode(value: Any, sizes: Sequence[int]) -> Any:
    """The file is untrusted: it can make gpurt's plain records only, and no text but words."""
    match value:
        case list():
            return tuple(_decode(item, sizes) for item in value)
        case {"size": list(terms)}:
            return _size(terms, sizes)
        case {"dtype": str(name)} if np.dtype(name) in DTYPES:
            return np.dtype(name)
        case {"bytes": str(digits)}:
            return bytes.fromhex(digits)
        case {"class": str(kind), "fields": list(fields)}:
            return _record_class(kind)(*_decode(fields, sizes))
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
