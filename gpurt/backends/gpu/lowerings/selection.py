"""Non-maximum suppression."""

import math
from collections.abc import Iterator

from gpurt.backends.gpu.geometry import GROUP_SIZE
from gpurt.backends.gpu.launch import Launch, Variant
from gpurt.backends.gpu.lowering import Site, lowering
from gpurt.ir.types import FLOAT32
from gpurt.ops.selection import Suppress


@lowering(Suppress)
def suppress(op: Suppress, site: Site) -> Iterator[Variant]:
    (boxes, scores, overlap), (y,) = site.inputs, site.outputs
    left = site.scratch(FLOAT32, scores.shape)
    launch = Launch(
        "portable/suppress.c",
        math.prod(scores.shape[:2]),
        GROUP_SIZE,
        {
            "boxes": boxes,
            "scores": scores,
            "overlap": overlap,
            "left": left,
            "y": y,
            "limit": op.limit,
        },
        {"TEAM": GROUP_SIZE, "TEAM_IS_ADJACENT": True},
    )
    yield Variant("suppress", launch, scratch=[left])
