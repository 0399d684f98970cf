"""Folds a Pad of zeros, or of the zero point, into the window of the convolution after it."""

from dataclasses import replace

from gpurt.compiler.rewrites.matcher import Match, Matcher
from gpurt.ir.graph import Node, Operand
from gpurt.ops.builder import Builder
from gpurt.ops.conv import Conv
from gpurt.ops.magnitudes import are_known_finite
from gpurt.ops.movement import Pad
from gpurt.ops.views import FeatureEncode


def fold_pad(conv: Node, matcher: Matcher) -> Match | None:
    op = conv.op
    if not isinstance(op, Conv):
        return None
    encode = matcher.producer(conv.inputs[0])
    if encode is None or not isinstance(encode.op, FeatureEncode):
        return None
    pad = matcher.producer(encode.inputs[0])
    if pad is None or not isinstance(pad.op, Pad) or pad.op.mode != "constant":
        return None
    count, *added, depth = (pad.op.pads[axis] for axis in encode.op.permutation(pad.output.rank))
    if pad.op.fill.value != op.zero_points[0] or any(count + depth) or not pad.inputs[0].size:
        return None
    if not are_known_finite(conv.inputs[1]):  # kernels may skip a window's padding
        return None
    pads = tuple((a + c, z + d) for (a, z), (c, d) in zip(op.window.pads, added, strict=True))

    def build(b: Builder) -> Operand:
        widened = replace(op, window=replace(op.window, pads=pads))
        return b.apply(widened, b.apply(encode.op, pad.inputs[0]), conv.inputs[1])

    return [pad, encode, conv], build
