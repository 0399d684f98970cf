"""Transposed convolution."""

from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.frontends.onnx.operators.conv import paired
from gpurt.ir.codecs import NCHW
from gpurt.ir.dims import maximum
from gpurt.ir.graph import Operand
from gpurt.ir.ranges import Range
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.conv_transpose import conv_transpose


@operator("ConvTranspose")
def conv_transpose_operator(b: Builder, node: OnnxNode) -> Operand:
    x, w, rank = node[0], node[1], node[0].rank - 2
    require(rank > 0 and w.rank == x.rank, f"the filter {w!r} does not fit {x!r}")
    size = node.attribute("kernel_shape", w.shape[2:])
    require(tuple(size) == w.shape[2:], f"the filter {w!r} is not of the shape {size}")
    strides, dilations = (node.attribute(name, [1] * rank) for name in ("strides", "dilations"))
    extra = node.attribute("output_padding", [0] * rank)
    pads = paired(node.attribute("pads", [0] * 2 * rank))
    auto_pad, wanted = node.attribute("auto_pad", "NOTSET"), node.attribute("output_shape", None)
    require(
        all(len(values) == rank for values in (strides, dilations, extra, pads))
        and (wanted is None or len(wanted) >= rank),
        f"its attributes must describe {rank} spatial axes",
    )
    kept = []
    for axis, (length, stride) in enumerate(zip(x.shape[2:], strides, strict=True)):
        full = (length - 1) * stride + (size[axis] - 1) * dilations[axis] + 1 + extra[axis]
        if wanted is None and not auto_pad.startswith("SAME"):
            count, first = full - sum(pads[axis]), pads[axis][0]
        else:
            count = length * stride if wanted is None else wanted[axis - rank]
            cropped = maximum(full - count, 0)
            first = cropped // 2 if auto_pad == "SAME_UPPER" else cropped - cropped // 2
        require(count > 0, f"the pads leave nothing of axis {axis + 2}")
        kept.append(Range(first, first + count))
    groups = node.attribute("group", 1)
    return conv_transpose(b, x, w, node.optional(2), NCHW, kept, strides, dilations, groups)
