"""Non-maximum suppression."""

import math
from collections.abc import Iterator

from gpurt.backends.gpu.geometry import WORKGROUP_SIZE
from gpurt.backends.gpu.launch import Launch, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.ir.types import FLOAT32
from gpurt.ops.selection import Suppress


@lowering(Suppress)
def suppress(op: Suppress, context: LoweringContext) -> Iterator[Variant]:
    (boxes, scores, overlap), (y,) = context.inputs, context.outputs
    left = context.scratch(FLOAT32, scores.shape)
    launch = Launch(
        "portable/suppress.c",
        math.prod(scores.shape[:2]),
        WORKGROUP_SIZE,
        {
            "boxes": boxes,
            "scores": scores,
            "overlap": overlap,
            "left": left,
            "y": y,
            "limit": op.limit,
        },
        {"TEAM": WORKGROUP_SIZE, "TEAM_IS_ADJACENT": True},
    )
    yield Variant("suppress", launch, scratch=[left])
