"""Fixed-point softmax."""

from collections.abc import Iterator

from gpurt.backends.gpu.geometry import WORKGROUP_SIZE, workgroups_for
from gpurt.backends.gpu.launch import Launch, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.backends.gpu.lowerings.reduce import team_size
from gpurt.ops.fixed_softmax import FixedSoftmax


@lowering(FixedSoftmax)
def fixed_softmax(op: FixedSoftmax, context: LoweringContext) -> Iterator[Variant]:
    x, powers = context.inputs
    rows, cols = x.size // x.shape[-1], x.shape[-1]
    launch = Launch(
        "portable/fixed_softmax.c",
        workgroups_for(rows * team_size(cols)),
        WORKGROUP_SIZE,
        {"x": x, "powers": powers, "y": context.result, "rows": rows, "cols": cols},
        {"BITS": op.bits, "TEAM": team_size(cols), "TEAM_IS_ADJACENT": True},
    )
    yield Variant("fixed softmax", launch)
