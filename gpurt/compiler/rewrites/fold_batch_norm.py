"""Folds the per-channel scales and shifts after a convolution into its filter and one bias."""

import numpy as np

from gpurt.compiler.rewrites.matcher import Match, Matcher
from gpurt.ir.codecs import OHWI
from gpurt.ir.graph import Node, Operand
from gpurt.ir.types import FLOAT32
from gpurt.ops.builder import Builder
from gpurt.ops.conv import Conv
from gpurt.ops.elementwise import Elementwise
from gpurt.ops.magnitudes import is_moderate, largest_weights
from gpurt.ops.views import FeatureDecode, FilterEncode

_LARGEST_WEIGHT = 2.0**64  # beyond it, sums of ordinary inputs may overflow before their bias


def fold_batch_norm(conv: Node, matcher: Matcher) -> Match | None:
    # Scaled fp16 filters could overflow or flush to zero; there the epilogue does the scaling.
    if type(conv.op) is not Conv or not conv.inputs[1].is_constant or conv.output.dtype != FLOAT32:
        return None
    decode = matcher.only_user(conv.output)
    if decode is None or not isinstance(decode.op, FeatureDecode):
        return None
    result, rank = decode.output, conv.output.rank
    channel_axis = decode.op.codec.encoding(rank)[-1]
    chain: list[Node] = []
    steps: list[tuple[str, Operand]] = []
    while (user := matcher.only_user(result)) and user.backend == conv.backend:
        function = user.op.function if isinstance(user.op, Elementwise) else None
        others = [x for x in user.inputs if x is not result]
        if function not in ("add", "mul") or len(others) != 1 or user.output.type != result.type:
            break
        sizes = (1,) * (rank - others[0].rank) + others[0].shape
        if not others[0].is_constant or others[0].size != sizes[channel_axis]:
            break
        chain.append(user)
        steps.append((function, others[0]))
        result = user.output
    if all(function == "add" for function, _ in steps) or not _scales_safely(conv.inputs[1], steps):
        return None

    def build(b: Builder) -> Operand:
        (x, w), bias = conv.inputs, None
        for function, constant in steps:
            if function == "mul":
                scaled = b.call("mul", w, b.reshape(constant, (constant.size,) + (1,) * (rank - 1)))
                w = b.apply(FilterEncode(OHWI), scaled)
            if bias is not None or function == "add":
                bias = constant if bias is None else b.call(function, bias, constant)
        y = b.apply(decode.op, b.apply(conv.op, x, w))
        return y if bias is None else b.call("add", y, bias)

    return [conv, decode, *chain], build


def _scales_safely(w: Operand, steps: list[tuple[str, Operand]]) -> bool:
    """Whether the bias stays finite, and no filter's largest weight overflows or vanishes."""
    largest, bias = largest_weights(w), np.zeros(1, FLOAT32)
    for function, constant in steps:
        assert constant.value is not None
        with np.errstate(all="ignore"):
            bias = (np.multiply if function == "mul" else np.add)(bias, constant.value.ravel())
        if not np.isfinite(bias).all():
            return False
        if function == "mul":
            with np.errstate(invalid="ignore"):
                largest = largest * constant.value.ravel()
            if not is_moderate(largest) or np.any(np.abs(largest) > _LARGEST_WEIGHT):
                return False
    return True
