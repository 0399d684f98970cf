"""Reductions and softmax."""

import math
from collections.abc import Iterator

from gpurt.backends.gpu import geometry
from gpurt.backends.gpu.geometry import GROUP_SIZE, groups_for, power_of_two_at_least
from gpurt.backends.gpu.launch import IndexMap, Launch, Variant
from gpurt.backends.gpu.lowering import Site, lowering
from gpurt.ops.reduce import Reduce, Softmax

_TERMS_PER_THREAD = 4
_LONGEST_SERIAL_SUM = 1024  # longer ones are split, which also bounds their rounding error


def team_size(length: int) -> int:
    """How many threads share a line of `length` elements. Few sizes, so few kernels."""
    return next((size for size in (1, 8, 32) if length <= 2 * _TERMS_PER_THREAD * size), GROUP_SIZE)


@lowering(Reduce)
def reduce(op: Reduce, site: Site) -> Iterator[Variant]:
    (x,), y = site.inputs, site.result
    reduced = [axis for axis in x.descriptor.order if axis in op.axes]
    kept = [axis for axis in x.descriptor.order if axis not in op.axes]
    length = math.prod(x.shape[axis] for axis in reduced)
    y = y.viewed(lambda tensor: tensor.transposed(reduced + kept))
    along_lines = x.descriptor.inner_axis in reduced
    x_kept_last = x.transposed(reduced + kept)
    vector = 1 if along_lines or not kept else geometry.widest_vector(x_kept_last)
    outputs = y.tensor.size // vector
    team = team_size(length)
    if not along_lines:
        # Neighbouring threads read neighbouring outputs; split a sum only to fill the device.
        spare = geometry.threads_to_fill(site.device) // outputs
        wanted = max(min(spare, length // 2, 32), length // _LONGEST_SERIAL_SUM)
        team = min(power_of_two_at_least(wanted), GROUP_SIZE)
    launch = Launch(
        "portable/reduce.c",
        groups_for(outputs * team),
        GROUP_SIZE,
        {
            "x": x_kept_last,
            "y": y,
            "kept": IndexMap.over(x, kept),
            "reduced": IndexMap.over(x, reduced),
            "outputs": outputs,
            "cols": y.shape[-1],
            "length": length,
        },
        {"KIND": op.kind.upper(), "TEAM": team, "TEAM_IS_ADJACENT": along_lines},
        vector,
    )
    yield Variant("reduce", launch)


@lowering(Softmax)
def softmax(op: Softmax, site: Site) -> Iterator[Variant]:
    (x,), (y,) = site.inputs, site.outputs
    order = [*(axis for axis in x.descriptor.order if axis != op.axis), op.axis]
    cols = x.shape[op.axis]
    launch = Launch(
        "portable/softmax.c",
        groups_for(x.size // cols * team_size(cols)),
        GROUP_SIZE,
        {"x": x.transposed(order), "y": y.transposed(order), "rows": x.size // cols, "cols": cols},
        {
            "LOG": op.log,
            "TEAM": team_size(cols),
            "TEAM_IS_ADJACENT": x.descriptor.inner_axis == op.axis,
        },
    )
    yield Variant("softmax", launch)
