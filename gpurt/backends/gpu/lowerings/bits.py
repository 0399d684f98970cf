"""Reinterpreting bits."""

from collections.abc import Iterator

from gpurt.backends.gpu.launch import Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.backends.gpu.lowerings.elementwise import map_launch
from gpurt.ops.bits import BitCast


@lowering(BitCast)
def bit_cast(op: BitCast, context: LoweringContext) -> Iterator[Variant]:
    (x,), (y,), declared = context.inputs, context.outputs, context.node.inputs[0].dtype
    # A `precision` may store either side in a narrow float, which has other bits.
    source = x if x.dtype.itemsize == declared.itemsize else context.scratch(declared, x.shape)
    target = y if y.dtype.itemsize == op.dtype.itemsize else context.scratch(op.dtype, y.shape)
    launches = [
        *([] if source is x else [map_launch(source, None, x)]),
        map_launch(target.as_bits(), None, source.as_bits()),
        *([] if target is y else [map_launch(y, None, target)]),
    ]
    yield Variant("copy", *launches, scratch=[t.root for t in (source, target) if t not in (x, y)])
