"""Norms that take their statistics from the input."""

from collections.abc import Iterable

from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.frontends.onnx.operators.conv import per_channel
from gpurt.ir.graph import Operand
from gpurt.ir.types import FLOAT32, INT32, INT64, computed_in
from gpurt.ops import ranges
from gpurt.ops.builder import Builder
from gpurt.ops.checks import normalize_axes, normalize_axis, require
from gpurt.ops.indexing import gather
from gpurt.ops.norm import Norm

MICROSOFT = "com.microsoft"


def _epsilon(node: OnnxNode, default: float = 1e-5) -> float:
    node.ignore("stash_type")  # statistics are never narrower than fp32
    return float(node.attribute("epsilon", default))


def _norm(
    b: Builder, x: Operand, axes: Iterable[int], epsilon: float, centred: bool = True
) -> Operand:
    return b.apply(Norm(tuple(sorted(normalize_axes(axes, x.rank))), epsilon, centred), x)


def _affine(b: Builder, y: Operand, scale: Operand, bias: Operand | None) -> Operand:
    result = b.call("mul", b.cast(y, scale.dtype), scale)
    result = result if bias is None else b.call("add", result, bias)
    require(result.shape == y.shape, f"the scale or the bias does not fit {y!r}")
    return result


def _statistics(b: Builder, x: Operand, op: Norm) -> list[Operand]:
    """The mean and the inverse standard deviation, for those who ask for them."""
    wide = b.cast(x, computed_in(x.dtype))
    mean = b.reduce("mean", wide, op.axes)
    mean = mean if op.centred else b.full(mean.shape, 0, mean.dtype)
    deviation = b.call("sub", wide, mean) if op.centred else wide
    variance = b.reduce("mean", b.call("mul", deviation, deviation), op.axes)
    inverse = b.call("reciprocal", b.call("sqrt", b.call("add", variance, op.epsilon)))
    return [b.cast(mean, FLOAT32), b.cast(inverse, FLOAT32)]


@operator("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def layer_normalization(b: Builder, node: OnnxNode) -> list[Operand]:
    x = node[0]
    axes = tuple(range(normalize_axis(node.attribute("axis", -1), x.rank), x.rank))
    op = Norm(axes, _epsilon(node), centred=node.op_type == "LayerNormalization")
    y = _affine(b, b.apply(op, x), node[1], node.optional(2))
    if not any(node.output_names[1:]):
        return [y]
    return [y, *_statistics(b, x, op)[0 if op.centred else 1 :]]


@operator("InstanceNormalization")
def instance_normalization(b: Builder, node: OnnxNode) -> Operand:
    x = node[0]
    y = _norm(b, x, range(2, x.rank), _epsilon(node))
    return _affine(b, y, per_channel(b, node[1], x), per_channel(b, node[2], x))


@operator("GroupNormalization")
def group_normalization(b: Builder, node: OnnxNode) -> Operand:
    x, groups = node[0], node.attribute("num_groups")
    require(
        x.rank >= 2 and groups > 0 and x.shape[1] % groups == 0,
        f"the channels of {x!r} do not divide into {groups} groups",
    )
    grouped = b.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    y = _norm(b, grouped, range(2, grouped.rank), _epsilon(node))
    each = 1 if node.opset < 21 else grouped.shape[2]  # at first, a group had a single scale
    scale, bias = (b.reshape(node[i], (groups, each, *(1,) * (x.rank - 2))) for i in (1, 2))
    return b.reshape(_affine(b, y, scale, bias), x.shape)


@operator("MeanVarianceNormalization")
def mean_variance_normalization(b: Builder, node: OnnxNode) -> Operand:
    # Its epsilon is added to the standard deviation, and not to the variance.
    x, epsilon = node[0], node.attribute("epsilon", 1e-9)
    axes = normalize_axes(node.attribute("axes", (0, 2, 3)), x.rank)
    wide = b.cast(x, computed_in(x.dtype))
    deviation = b.call("sub", wide, b.reduce("mean", wide, axes))
    spread = b.call("sqrt", b.reduce("mean", b.call("mul", deviation, deviation), axes))
    return b.cast(b.call("div", deviation, b.call("add", spread, epsilon)), x.dtype)


@operator("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(b: Builder, node: OnnxNode) -> list[Operand]:
    centred = node.op_type == "SkipLayerNormalization"
    shift, bias = (node.optional(3), node.optional(4)) if centred else (None, node.optional(3))
    x = b.call("add", node[0] if bias is None else b.call("add", node[0], bias), node[1])
    op = Norm((x.rank - 1,), _epsilon(node, 1e-12), centred)
    y = _affine(b, b.apply(op, x), node[2], shift)
    return [y, *_statistics(b, x, op), x] if any(node.output_names[1:]) else [y]


@operator("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(b: Builder, node: OnnxNode) -> list[Operand]:
    node.ignore("mask_index_type")  # it only says whether the second output is wanted
    words, segments, mask, positions = (node[0], *map(node.optional, (1, 7, 8)))
    require(words.rank == 2, f"expected ids of batch x length, got {words!r}")
    if positions is None:
        positions = ranges.positions(b, words.shape[1], dtype=INT64)
    x = b.call("add", gather(b, node[2], words, 0), gather(b, node[3], positions, 0))
    if segments is not None:
        x = b.call("add", x, gather(b, node[4], segments, 0))
    y = _affine(b, _norm(b, x, [2], _epsilon(node, 1e-12)), node[5], node[6])
    if mask is None:
        return [y, b.full(words.shape[:1], 0, INT32), x]
    return [y, b.reduce("sum", b.cast(b.call("equal", mask, 1), INT32), [1], keep_axes=False), x]
