"""Operators that make constants or change shapes."""

from gpurt.frontends.tflite.operator import TfliteNode, operator
from gpurt.ir.graph import Operand
from gpurt.ops.builder import Builder
from gpurt.ops.checks import broadcast_shapes, normalize_axes, normalize_axis, require
from gpurt.ops.ranges import arange


def shape_input(b: Builder, node: TfliteNode, position: int) -> tuple[int, ...]:
    sizes = tuple(node.integers(b, position))
    require(all(size >= 0 for size in sizes), f"a tensor cannot have the shape {sizes}")
    return sizes


def unsqueezed(b: Builder, x: Operand, axis: int) -> Operand:
    axis = normalize_axis(axis, x.rank + 1)
    return b.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


@operator("DENSIFY", "READ_VARIABLE", "ASSIGN_VARIABLE", data_input=None)
def identity(b: Builder, node: TfliteNode) -> Operand:
    """Sparse tensors and variables have become plain ones by now."""
    return node[0]


@operator("SHAPE", data_input=None)
def shape(b: Builder, node: TfliteNode) -> Operand:
    return b.sizes(node[0].shape, node.index_dtype("out_type"))


@operator("RANK", data_input=None)
def rank(b: Builder, node: TfliteNode) -> Operand:
    return b.constant(node[0].rank, node.output_dtype)


@operator("ZEROS_LIKE", data_input=None)
def zeros_like(b: Builder, node: TfliteNode) -> Operand:
    return b.full(node[0].shape, 0, node[0].dtype)


@operator("FILL", data_input=None)
def fill(b: Builder, node: TfliteNode) -> Operand:
    return b.broadcast(b.reshape(node[1], ()), shape_input(b, node, 0))


@operator("RANGE")
def range_operator(b: Builder, node: TfliteNode) -> Operand:
    return arange(b, node[0], node[1], node[2])


@operator("RESHAPE", data_input=None)
def reshape(b: Builder, node: TfliteNode) -> Operand:
    sizes = node.optional(1)
    if sizes is not None and sizes.rank == 1:
        return b.reshape(node[0], node.integers(b, 1))
    listed = node.option("new_shape", [])
    return b.reshape(node[0], [] if listed == [0] else listed)  # how old files spell a scalar


@operator("SQUEEZE", data_input=None)
def squeeze(b: Builder, node: TfliteNode) -> Operand:
    x = node[0]
    axes = normalize_axes(set(node.option("squeeze_dims", ())), x.rank)
    kept = [n for axis, n in enumerate(x.shape) if (axis not in axes if axes else n != 1)]
    return b.reshape(x, kept)


@operator("EXPAND_DIMS", data_input=None)
def expand_dims(b: Builder, node: TfliteNode) -> Operand:
    return unsqueezed(b, node[0], *node.integers(b, 1, 1))


@operator("TRANSPOSE", data_input=None)
def transpose(b: Builder, node: TfliteNode) -> Operand:
    return b.transpose(node[0], node.integers(b, 1))


@operator("BROADCAST_TO", data_input=None)
def broadcast_to(b: Builder, node: TfliteNode) -> Operand:
    return b.broadcast(node[0], shape_input(b, node, 1))


@operator("BROADCAST_ARGS")
def broadcast_args(b: Builder, node: TfliteNode) -> Operand:
    sizes = broadcast_shapes(shape_input(b, node, 0), shape_input(b, node, 1))
    return b.sizes(sizes, node.output_dtype)
