"""What onnxruntime's optimiser makes of Stable Diffusion. Its images have their channels last."""

from dataclasses import replace

from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.frontends.onnx.operators.conv import conv
from gpurt.frontends.onnx.operators.norm import MICROSOFT
from gpurt.ir.codecs import NCHW
from gpurt.ir.graph import Operand
from gpurt.ops import activations, rearrange
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.norm import Norm


@operator("NhwcConv", domain=MICROSOFT)
def nhwc_conv(b: Builder, node: OnnxNode) -> Operand:
    x, w = (b.transpose(node[i], NCHW.decoding(node[i].rank)) for i in (0, 1))
    y = conv(b, replace(node, inputs=[x, w, node.optional(2)]))
    assert isinstance(y, Operand)
    return b.transpose(y, NCHW.encoding(y.rank))


@operator("GroupNorm", "SkipGroupNorm", domain=MICROSOFT)
def group_norm(b: Builder, node: OnnxNode) -> list[Operand]:
    groups, last = node.attribute("groups"), node.attribute("channels_last", 1)
    require(node[0].rank == 4, f"expected images, got {node[0]!r}")

    def channels_last(x: Operand) -> Operand:
        return x if last else b.transpose(x, NCHW.encoding(4))

    x, skip, bias = channels_last(node[0]), node.optional(3), node.optional(4)
    count, height, width, depth = x.shape
    require(groups > 0 and depth % groups == 0, f"{depth} channels make no {groups} groups")
    x = x if bias is None else b.call("add", x, bias)
    if skip is not None:
        skip = b.reshape(skip, (-1, 1, 1, depth)) if skip.rank == 2 else channels_last(skip)
        x = b.call("add", x, skip)
    grouped = b.reshape(x, (count, height * width, groups, depth // groups))
    y = b.apply(Norm((1, 3), node.attribute("epsilon", 1e-5), True), grouped)
    # The scale and the shift stay float32 in an fp16 model.
    scale, shift = (b.cast(b.reshape(node[i], grouped.shape[2:]), x.dtype) for i in (1, 2))
    y = b.call("add", b.call("mul", y, scale), shift)
    y = b.call("mul", y, b.call("sigmoid", y)) if node.attribute("activation") else y
    outputs = [b.reshape(y, x.shape), x]
    return outputs if last else [b.transpose(y, NCHW.decoding(4)) for y in outputs]


@operator("BiasSplitGelu", domain=MICROSOFT)
def bias_split_gelu(b: Builder, node: OnnxNode) -> Operand:
    x = b.call("add", node[0], node[1])
    values, gates = rearrange.split(b, x, x.rank - 1, [x.shape[-1] // 2] * 2)
    return b.call("mul", values, activations.gelu(b, gates))


@operator("BiasAdd", domain=MICROSOFT)
def bias_add(b: Builder, node: OnnxNode) -> Operand:
    return b.call("add", b.call("add", node[0], node[1]), node[2])
