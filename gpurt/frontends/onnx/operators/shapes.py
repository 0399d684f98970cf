"""Operators that make constants or change shapes."""

import math

import numpy as np

from gpurt.errors import UnsupportedError
from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.ir.graph import Operand
from gpurt.ir.types import FLOAT32, INT64
from gpurt.ops.builder import Builder
from gpurt.ops.checks import broadcast_shapes, normalize_axes, require

_CONSTANT_FORMS = {
    "value": None,
    "value_float": FLOAT32,
    "value_floats": FLOAT32,
    "value_int": INT64,
    "value_ints": INT64,
}


@operator("Constant")
def constant(b: Builder, node: OnnxNode) -> Operand:
    for name, dtype in _CONSTANT_FORMS.items():
        if name in node.attributes:
            return b.constant(node.attribute(name), dtype)
    raise UnsupportedError("only dense numeric constants are supported")


@operator("ConstantOfShape")
def constant_of_shape(b: Builder, node: OnnxNode) -> Operand:
    value, shape = node.attribute("value", np.zeros(1, FLOAT32)), tuple(b.integers_of(node[0]))
    require(value.size == 1 and all(n >= 0 for n in shape), f"cannot fill a shape of {shape}")
    return b.full(shape, value.reshape(()), value.dtype)


@operator("Shape")
def shape(b: Builder, node: OnnxNode) -> Operand:
    return b.sizes(node[0].shape[node.attribute("start", 0) : node.attribute("end", None)])


@operator("Size")
def size(b: Builder, node: OnnxNode) -> Operand:
    return b.sizes(node[0].size)


@operator("OptionalHasElement")
def has_element(b: Builder, node: OnnxNode) -> Operand:
    return b.constant(node.optional(0) is not None)


@operator("Identity", "OptionalGetElement")
def identity(b: Builder, node: OnnxNode) -> Operand:
    return node[0]


@operator("Reshape")
def reshape(b: Builder, node: OnnxNode) -> Operand:
    x, sizes = node[0], b.integers_of(node[1])
    if not node.attribute("allowzero", 0):
        require(0 not in sizes[x.rank :], f"{sizes} copies an axis that {x!r} does not have")
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    return b.reshape(x, sizes)


@operator("Flatten")
def flatten(b: Builder, node: OnnxNode) -> Operand:
    x, axis = node[0], node.attribute("axis", 1)
    require(-x.rank <= axis <= x.rank, f"axis {axis} is out of range for rank {x.rank}")
    return b.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze")
def squeeze(b: Builder, node: OnnxNode) -> Operand:
    x, given = node[0], node.settings(b, "axes", 1)
    axes = normalize_axes(given, x.rank) if given else [i for i, n in enumerate(x.shape) if n == 1]
    require(all(x.shape[axis] == 1 for axis in axes), f"cannot squeeze the axes {axes} of {x!r}")
    return b.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@operator("Unsqueeze")
def unsqueeze(b: Builder, node: OnnxNode) -> Operand:
    x, given = node[0], node.settings(b, "axes", 1) or []
    rank, sizes = x.rank + len(given), iter(x.shape)
    axes = normalize_axes(given, rank)
    return b.reshape(x, [1 if axis in axes else next(sizes) for axis in range(rank)])


@operator("Transpose")
def transpose(b: Builder, node: OnnxNode) -> Operand:
    return b.transpose(node[0], node.attribute("perm", range(node[0].rank)[::-1]))


@operator("Expand")
def expand(b: Builder, node: OnnxNode) -> Operand:
    return b.broadcast(node[0], broadcast_shapes(node[0].shape, tuple(b.integers_of(node[1]))))
