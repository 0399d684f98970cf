"""Normalisation."""

import math
from collections.abc import Iterator

from gpurt.backends.gpu import geometry
from gpurt.backends.gpu.geometry import GROUP_SIZE, groups_for, power_of_two_at_least
from gpurt.backends.gpu.launch import IndexMap, Launch, Variant
from gpurt.backends.gpu.lowering import Site, lowering
from gpurt.ir.types import ceil_div
from gpurt.ops.norm import Norm

_MOST_HELD = 32  # elements in a thread's registers
_WARP = 32
_USUAL_GROUP = 128


@lowering(Norm)
def norm(op: Norm, site: Site) -> Iterator[Variant]:
    (x,) = site.inputs
    reduced = [axis for axis in x.descriptor.order if axis in op.axes]
    kept = [axis for axis in x.descriptor.order if axis not in op.axes]
    lines_last = x.transposed(kept + reduced)
    y = site.result.viewed(lambda tensor: tensor.transposed(kept + reduced))
    length = math.prod(x.shape[axis] for axis in reduced)
    lines, vector = x.size // length, geometry.widest_vector(lines_last)
    vectors, most_held = length // vector, _MOST_HELD // vector
    adjacent = x.descriptor.inner_axis in reduced

    # As few threads as can hold a line, but enough for neighbours to read neighbouring memory.
    team = max(ceil_div(vectors, most_held), min(vectors // 2, _WARP) if adjacent else 1)
    team = min(power_of_two_at_least(team), GROUP_SIZE)
    held = ceil_div(vectors, team) if vectors <= team * most_held else 0
    # Small groups spread a few hundred lines over all the compute units.
    few_lines = site.sizes_are_fixed and lines <= 2 * site.device.compute_units
    group_size = max(team, _WARP if few_lines else _USUAL_GROUP) if adjacent else GROUP_SIZE
    launch = Launch(
        "portable/norm.c",
        groups_for(lines * team, group_size),
        group_size,
        {
            "x": lines_last,
            "y": y,
            "kept": IndexMap.over(x, kept),
            "reduced": IndexMap.over(x, reduced),
            "lines": lines,
            "length": length,
            "cols": y.shape[-1],
            "epsilon": op.epsilon,
        },
        {
            "CENTRED": op.centred,
            "ONE_ROW": len(reduced) == 1,
            "HELD": held,
            "TEAM": team,
            "TEAM_IS_ADJACENT": adjacent,
        },
        vector,
    )
    yield Variant("norm", launch)
