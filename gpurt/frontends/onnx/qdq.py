"""Turns float operators between DequantizeLinear and QuantizeLinear into integer operators.

It works on the file's nodes, because binding would fold dequantised weights into floats. What it
leaves alone runs as written.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import NodeProto

from gpurt.frontends.onnx.operators.norm import MICROSOFT
from gpurt.ir.graph import Operand
from gpurt.ir.types import FLOAT32, INT32, DType, is_8_bit
from gpurt.ops.magnitudes import is_moderate

# They give some of their first input's values, whatever those stand for.
_SELECTING = "MaxPool GlobalMaxPool Reshape Transpose Flatten Squeeze Unsqueeze Slice Gather Tile"
_STANDARD = ("", "ai.onnx")
_LARGEST_CODE = 255  # of a byte less its zero point
_LARGEST_SUM = np.iinfo(INT32).max


class _Quantized(NamedTuple):
    """What a quantiser or a dequantiser says of its integer tensor."""

    names: list[str]  # of the tensor, its scale and its zero point
    dtype: DType
    scale: np.ndarray
    zero_point: np.ndarray
    axis: int | None  # None if it has one scale

    def matches(self, other: "_Quantized") -> bool:
        same = self.scale == other.scale and self.zero_point == other.zero_point
        return bool(same and self.dtype == other.dtype and self.scale > 0)


def fuse_qdq(
    nodes: Sequence[NodeProto], constants: Mapping[str, Operand], used_elsewhere: Iterable[str]
) -> list[tuple[NodeProto, NodeProto]]:
    """The nodes to run, each with the one of `nodes` that it stands for."""
    kept = list(used_elsewhere)
    fuser = _Fuser(nodes, constants, kept)
    pairs = [(fuser.fused(node) or node, node) for node in nodes]
    used = {*kept, *(name for node, _ in pairs for name in node.input)}
    return [
        (node, original)
        for node, original in pairs
        if id(node) not in fuser.absorbed
        and (node.op_type != "DequantizeLinear" or not used.isdisjoint(node.output))
    ]


def _attribute(node: NodeProto, name: str, default: Any) -> Any:
    found = (onnx.helper.get_attribute_value(a) for a in node.attribute if a.name == name)
    return next(found, default)


class _Fuser:
    def __init__(
        self, nodes: Sequence[NodeProto], constants: Mapping[str, Operand], kept: Sequence[str]
    ) -> None:
        self.constants = {name: x.value for name, x in constants.items() if x.value is not None}
        self.absorbed: set[int] = set()  # the ids of quantisers
        uses = Counter([*kept, *(name for node in nodes for name in node.input)])
        whole = [
            node
            for node in nodes
            if len(node.input) > 1
            and len(node.output) == 1
            and node.domain in (*_STANDARD, MICROSOFT)
        ]
        self.dequantizers = {n.output[0]: n for n in whole if n.op_type == "DequantizeLinear"}
        # Training with quantisation leaves float weights behind a quantiser, which binding folds.
        self.shapes = {name: value.shape for name, value in self.constants.items()}
        self.shapes |= {
            n.output[0]: self.shapes[n.input[0]]
            for n in whole
            if n.op_type == "QuantizeLinear" and n.input[0] in self.shapes
        }
        self.sole_quantizers = {
            n.input[0]: n for n in whole if n.op_type == "QuantizeLinear" and uses[n.input[0]] == 1
        }

    def fused(self, node: NodeProto) -> NodeProto | None:
        if node.domain not in _STANDARD or len(node.output) != 1 or not node.input:
            return None
        quantizer = self.sole_quantizers.get(node.output[0])
        y = self.described(quantizer, quantizer.output[0]) if quantizer else None
        y = y if y is not None and _is_plain(y) and y.scale != 0 else None
        sources = [self.source(name) for name in node.input]
        if node.op_type in ("Conv", "MatMul", "Gemm"):
            made = self.product(node, sources, y)
        else:
            made = _between(node, sources, y) if y else None
        if made is None:
            return None
        op_type, domain, inputs = made
        fused = onnx.helper.make_node(op_type, inputs, y.names[:1] if y else node.output)
        fused.domain = domain
        fused.attribute.extend(a for a in node.attribute if a.name != "beta")
        self.absorbed.update([id(quantizer)] if y else [])
        return fused

    def source(self, name: str) -> _Quantized | None:
        dequantizer = self.dequantizers.get(name)
        return self.described(dequantizer, dequantizer.input[0]) if dequantizer else None

    def described(self, node: NodeProto, tensor: str) -> _Quantized | None:
        names = [tensor, *node.input[1:3], ""][:3]
        value, scale, zero_point = map(self.constants.get, names)
        if not names[2] and value is not None:
            zero_point = np.zeros((), value.dtype)
        plain = all(a.name in ("axis", "saturate") or not a.i for a in node.attribute)
        if not plain or scale is None or zero_point is None or scale.dtype != FLOAT32:
            return None
        axis = None if scale.size == zero_point.size == 1 else _attribute(node, "axis", 1)
        if axis is not None and (shape := self.shapes.get(tensor)) is not None:
            axis += len(shape) if axis < 0 else 0
            if axis < 0 or shape[axis : axis + 1] != scale.shape:
                return None  # the node itself reports it
        if not is_moderate(scale) or not is_moderate(_LARGEST_CODE * scale.astype(float)):
            return None
        return _Quantized(names, zero_point.dtype, scale, zero_point, axis)

    def product(
        self, node: NodeProto, sources: Sequence[_Quantized | None], y: _Quantized | None
    ) -> tuple[str, str, list[str]] | None:
        x, w, bias = [*sources, None, None][:3]
        if x is None or w is None or not _is_plain(x) or not is_8_bit(w.dtype):
            return None
        shape = self.shapes.get(w.names[0], ())
        outputs_first = node.op_type == "Conv" or _attribute(node, "transB", 0)
        # A vector's only axis is summed over.
        output_axis = None if len(shape) < 2 else 0 if outputs_first else len(shape) - 1
        scaled = any(_attribute(node, name, 1) != 1 for name in ("alpha", "beta"))
        if w.axis not in (None, output_axis) or scaled or not _rescales([x, w], y):
            return None
        room = _LARGEST_SUM - self.largest_sum(w, output_axis, batched=node.op_type == "MatMul")
        if room < 0:
            return None
        factors, target = [*x.names, *w.names], y.names[1:] if y else ["", ""]
        in_integers = bias and self.adds_to_sums(bias, x, w, room)
        addend = [bias.names[0]] if bias and in_integers else list(node.input[2:])
        if node.op_type == "Gemm":
            return "QGemm", MICROSOFT, [*factors, *(addend or [""]), *target]
        return f"QLinear{node.op_type}", "", [*factors, *target, *addend]

    def largest_sum(self, w: _Quantized, output_axis: int | None, batched: bool) -> float:
        """A bound on the sums with these weights, which wrap round in int32 and not in floats."""
        shape = self.shapes.get(w.names[0])
        if shape is None:
            return math.inf  # the sums' length is not known before binding
        summed = tuple(axis for axis in range(len(shape)) if axis != output_axis)
        summed = summed[-1:] if batched else summed
        bound = math.prod(shape[axis] for axis in summed) * _LARGEST_CODE**2
        value = self.constants.get(w.names[0])
        if bound < _LARGEST_SUM // 2 or value is None:
            return bound
        zeros = w.zero_point.reshape([-1 if axis == w.axis else 1 for axis in range(len(shape))])
        return _LARGEST_CODE * float(
            np.abs(value.astype(np.int16) - zeros).sum(summed).max(initial=0)
        )

    def adds_to_sums(self, bias: _Quantized, x: _Quantized, w: _Quantized, room: float) -> bool:
        """Whether the bias has the sums' scale, and fits beside them. Otherwise it is a float."""
        value = self.constants.get(bias.names[0])
        return (
            value is not None
            and bias.dtype == INT32
            and np.abs(value.astype(np.int64)).max(initial=0) <= room
            and not bias.zero_point.any()
            and bias.axis in (None, value.ndim - 1)
            and bias.scale.size == w.scale.size
            and np.allclose(bias.scale.ravel(), (x.scale * w.scale).ravel(), rtol=1e-6, atol=0)
        )


def _is_plain(tensor: _Quantized) -> bool:
    return is_8_bit(tensor.dtype) and tensor.axis is None


def _rescales(factors: Sequence[_Quantized], y: _Quantized | None) -> bool:
    """Whether fp32 holds the factors' joint scale, and the steps of y that their codes can make."""
    scale = math.prod((x.scale.astype(float) for x in factors), start=np.ones(()))
    ratio = scale if y is None else scale / y.scale
    return all(map(is_moderate, (scale, ratio, ratio * _LARGEST_SUM)))


def _between(
    node: NodeProto, sources: Sequence[_Quantized | None], y: _Quantized
) -> tuple[str, str, list[str]] | None:
    plain = [x for x in sources if x is not None and _is_plain(x)]
    if node.op_type in _SELECTING.split():
        selects = plain and plain[0] is sources[0] and plain[0].matches(y)
        return (node.op_type, "", [plain[0].names[0], *node.input[1:]]) if selects else None
    terms = [plain[:1], plain] if node.op_type == "Mul" else [[x] for x in plain]
    if len(plain) != len(sources) or not all(_rescales(factors, y) for factors in terms):
        return None
    inputs = [name for x in plain for name in x.names]
    if node.op_type == "Concat":
        return "QLinearConcat", MICROSOFT, [*y.names[1:], *inputs]
    if node.op_type in ("Add", "Mul"):
        return f"QLinear{node.op_type}", MICROSOFT, [*inputs, *y.names[1:]]
    return None
