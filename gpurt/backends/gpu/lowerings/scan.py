"""Running totals."""

from collections.abc import Iterator

from gpurt.backends.gpu.geometry import WORKGROUP_SIZE, workgroups_for
from gpurt.backends.gpu.launch import Launch, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.backends.gpu.lowerings.ordering import as_rows
from gpurt.backends.gpu.lowerings.reduce import team_size
from gpurt.ops.scan import Scan


@lowering(Scan)
def scan(op: Scan, context: LoweringContext) -> Iterator[Variant]:
    y, x = as_rows(op.axis, *context.outputs, *context.inputs)
    cols, adjacent = y.shape[-1], y.descriptor.inner_axis == y.rank - 1
    rows, team = y.size // cols, team_size(cols)
    launch = Launch(
        "portable/scan.c",
        workgroups_for(rows * team),
        WORKGROUP_SIZE,
        {"x": x, "y": y, "rows": rows, "cols": cols},
        {"KIND": op.kind.upper(), "TEAM": team, "TEAM_IS_ADJACENT": adjacent},
    )
    yield Variant("scan", launch)
