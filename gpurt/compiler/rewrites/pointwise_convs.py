"""Moves 1x1 convolutions past the linear ops beside them, so that less passes through memory."""

from typing import NamedTuple

from gpurt.compiler.rewrites.matcher import Match, Matcher, call_of
from gpurt.ir.codecs import OHWI, Codec
from gpurt.ir.graph import Node, Operand
from gpurt.ir.ranges import Range
from gpurt.ir.types import is_float
from gpurt.ops.builder import Builder
from gpurt.ops.conv import Conv
from gpurt.ops.magnitudes import are_known_finite
from gpurt.ops.pool import Pool
from gpurt.ops.views import FeatureDecode, FeatureEncode
from gpurt.ops.window import Window


def _mixes_channels_only(node: Node) -> bool:
    """It may still have a stride."""
    op = node.op
    if not isinstance(op, Conv) or op.groups > 1 or op.window.taps > 1 or op.window.is_padded:
        return False
    x, w = node.inputs
    return is_float(x.dtype) and w.is_constant and x.size * w.size > 0


def convolve_before_averaging(pool: Node, matcher: Matcher) -> Match | None:
    """If the convolution drops channels and the pool keeps all pixels, there is less to pool."""
    if not isinstance(pool.op, Pool) or pool.op.kind != "average":
        return None
    chain = [pool]
    while len(chain) < 4 and (user := matcher.only_user(chain[-1].output)):
        chain.append(user)
    match [node.op for node in chain]:
        case [_, FeatureDecode(decoded), FeatureEncode(encoded), Conv(window)] if (
            decoded == encoded and window.is_pointwise and _mixes_channels_only(chain[-1])
        ):
            (x,), conv = pool.inputs, chain[-1]
            shrinks = x.shape[:-1] == conv.output.shape[:-1] and conv.output.size < x.size
            if shrinks and are_known_finite(conv.inputs[1]):
                return chain, lambda b: b.apply(pool.op, b.apply(conv.op, x, conv.inputs[1]))
    return None


class _Branch(NamedTuple):
    """A 1x1 convolution, its decoding and perhaps a bias."""

    nodes: list[Node]
    op: Conv
    codec: Codec
    bias: Operand | None

    @property
    def filters(self) -> Operand:
        return self.nodes[0].inputs[1]

    def pixels_seen(self, b: Builder) -> Operand:
        x = b.apply(FeatureDecode(self.codec), self.nodes[0].inputs[0])
        strides = zip(self.codec.encoding(x.rank)[1:-1], self.op.window.strides, strict=True)
        return b.slice(x, {axis: Range(0, x.shape[axis], stride) for axis, stride in strides})


def _branch(y: Operand, matcher: Matcher) -> _Branch | None:
    node, additions, bias = matcher.producer(y), [], None
    if node and call_of(node)[:1] == ("add",) and sum(x.is_constant for x in node.inputs) == 1:
        additions, (source, *_, bias) = [node], sorted(node.inputs, key=lambda x: x.is_constant)
        node = matcher.producer(source)
    if node is None or not isinstance(node.op, FeatureDecode) or node.output.type != y.type:
        return None
    conv = matcher.producer(node.inputs[0])
    if conv is None or not _mixes_channels_only(conv):
        return None
    assert isinstance(conv.op, Conv)
    return _Branch([conv, node, *additions], conv.op, node.op.codec, bias)


def join_summed_convs(addition: Node, matcher: Matcher) -> Match | None:
    """The sum of two, as in a residual block with a projection, is one over both their inputs.

    That saves writing and reading a wide result, and at worst copies the narrow inputs.
    """
    if call_of(addition)[:1] != ("add",) or len(set(addition.inputs)) != 2:
        return None
    first, second = (_branch(x, matcher) for x in addition.inputs)
    if first is None or second is None or first.codec != second.codec:
        return None
    branches, codec, y = (first, second), first.codec, addition.output
    depth = sum(branch.filters.shape[-1] for branch in branches)
    if any(x.type != y.type for x in addition.inputs) or depth > first.filters.shape[0]:
        return None

    def build(b: Builder) -> Operand:
        x = b.concat([branch.pixels_seen(b) for branch in branches], codec.encoding(y.rank)[-1])
        w = b.concat([branch.filters for branch in branches], -1)
        ones = (1,) * (y.rank - 2)
        total = b.conv(Conv(Window.over(ones, ones)), x, w, codec, OHWI)
        biases = [branch.bias for branch in branches if branch.bias]
        if not biases:
            return total
        return b.call("add", total, b.call("add", *biases) if len(biases) > 1 else biases[0])

    return [*first.nodes, *second.nodes, addition], build
