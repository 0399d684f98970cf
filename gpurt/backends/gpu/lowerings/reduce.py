"""Reductions and softmax."""

import math
from collections.abc import Iterator

from gpurt.backends.gpu import geometry
from gpurt.backends.gpu.geometry import GROUP_SIZE, groups_for, power_of_two_at_least
from gpurt.backends.gpu.launch import IndexMap, Launch, Result, Variant
from gpurt.backends.gpu.lowering import Site, lowering
from gpurt.backends.gpu.scalars import compute_type
from gpurt.ir.types import FLOAT32, INT32
from gpurt.ops.reduce import Reduce, Softmax
from gpurt.tensor.tensor import Tensor

_TERMS_PER_THREAD = 4
_LONGEST_WAIT = 32  # loads in a row; about the cost of a second launch
_WIDE = {"float": FLOAT32, "int": INT32}  # what narrow types are computed in
_LONGEST_SERIAL_SUM = 1024  # longer ones are split, which also bounds their rounding error


def team_size(length: int) -> int:
    """How many threads share a line of `length` elements. Few sizes, so few kernels."""
    return next((size for size in (1, 8, 32) if length <= 2 * _TERMS_PER_THREAD * size), GROUP_SIZE)


@lowering(Reduce)
def reduce(op: Reduce, site: Site) -> Iterator[Variant]:
    (x,) = site.inputs
    reduced = [axis for axis in x.descriptor.order if axis in op.axes]
    order = reduced + [axis for axis in x.descriptor.order if axis not in op.axes]
    x, y = x.transposed(order), site.result.viewed(lambda tensor: tensor.transposed(order))
    enough = geometry.threads_to_fill(site.device)
    launch = _launch(op.kind, x, len(reduced), y, enough)
    length = x.size // y.tensor.size
    threads = launch.groups * GROUP_SIZE
    terms_per_thread = x.size // (threads * launch.vector)
    spare = enough // threads
    if spare > 1 and terms_per_thread > _LONGEST_WAIT:
        # Few outputs of many terms would leave most of the device idle.
        parts = min(spare, terms_per_thread // _TERMS_PER_THREAD)
        shares = site.scratch(_WIDE.get(compute_type(x.dtype), x.dtype), (parts, *y.shape))
        kind = "sum" if op.kind == "mean" else op.kind
        first = _launch(kind, x, len(reduced), Result(shares), enough, parts)
        second = _launch(op.kind, shares, 1, y, enough, count=length)
        yield Variant("reduce in parts", first, second, scratch=[shares])
    yield Variant("reduce", launch)


def sum_shares(shares: Tensor, y: Result) -> Launch:
    """Adds up a split product along its first axis, with a thread for each output."""
    return _launch("sum", shares, 1, y, enough_threads=0)


def _launch(
    kind: str,
    x: Tensor,
    axes: int,
    y: Result,
    enough_threads: int,
    parts: int = 1,
    count: int | None = None,
) -> Launch:
    """Reduces the first `axes` axes of `x`. A mean divides by `count`, if that is given."""
    length, inner_axis = math.prod(x.shape[:axes]), x.descriptor.inner_axis
    along_lines = inner_axis is not None and inner_axis < axes
    vector = 1 if along_lines or axes == x.rank else geometry.widest_vector(x)
    outputs = math.prod(x.shape[axes:]) // vector
    team = team_size(length)
    if not along_lines:
        # Neighbouring threads read neighbouring outputs; split a sum only to fill the device.
        spare = enough_threads // outputs
        wanted = max(min(spare, length // 2, 32), length // (parts * _LONGEST_SERIAL_SUM))
        team = min(power_of_two_at_least(wanted), GROUP_SIZE)
    return Launch(
        "portable/reduce.c",
        groups_for(parts * outputs * team),
        GROUP_SIZE,
        {
            "x": x,
            "y": y,
            "kept": IndexMap.over(x, range(axes, x.rank)),
            "reduced": IndexMap.over(x, range(axes)),
            "outputs": outputs,
            "cols": y.shape[-1],
            "length": length,
            "parts": parts,
            "count": length if count is None else count,
        },
        {"KIND": kind.upper(), "TEAM": team, "TEAM_IS_ADJACENT": along_lines},
        vector,
    )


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
