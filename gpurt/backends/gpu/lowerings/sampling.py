"""RoiAlign."""

from collections.abc import Iterator

from gpurt.backends.gpu.geometry import WORKGROUP_SIZE, workgroups_for
from gpurt.backends.gpu.launch import Launch, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.backends.gpu.lowerings.indexing import index_arguments
from gpurt.ops.sampling import MOST_SAMPLES, RoiAlign


@lowering(RoiAlign)
def roi_align(op: RoiAlign, context: LoweringContext) -> Iterator[Variant]:
    (x, regions, images), (y,) = context.inputs, context.outputs
    indexing = index_arguments(context, images, (0,))
    launch = Launch(
        "portable/roi_align.c",
        workgroups_for(y.size),
        WORKGROUP_SIZE,
        {"x": x, "regions": regions, "y": y, "count": y.size, **indexing},
        {"AXES": 1, "SAMPLES": op.samples, "MOST_SAMPLES": MOST_SAMPLES, "TAKES_MAX": op.takes_max},
    )
    yield Variant("roi_align", launch)
