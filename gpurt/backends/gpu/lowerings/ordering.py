"""Ops that compare the elements along an axis."""

from collections.abc import Iterator

from gpurt.backends.gpu.geometry import GROUP_SIZE, groups_for
from gpurt.backends.gpu.launch import Launch, Variant
from gpurt.backends.gpu.lowering import Site, lowering
from gpurt.backends.gpu.lowerings.reduce import team_size
from gpurt.ops.ordering import ArgReduce
from gpurt.tensor.tensor import Tensor


def as_rows(axis: int, *tensors: Tensor) -> list[Tensor]:
    """With `axis` last, and the others in the first tensor's memory order."""
    order = [*(other for other in tensors[0].descriptor.order if other != axis), axis]
    return [tensor.transposed(order) for tensor in tensors]


@lowering(ArgReduce)
def arg_reduce(op: ArgReduce, site: Site) -> Iterator[Variant]:
    x, y = as_rows(op.axis, *site.inputs, *site.outputs)
    adjacent = x.descriptor.inner_axis == x.rank - 1
    team = team_size(x.shape[-1])
    launch = Launch(
        "portable/arg_reduce.c",
        groups_for(y.size * team),
        GROUP_SIZE,
        {"x": x, "y": y, "rows": y.size, "cols": x.shape[-1]},
        {"LARGEST": op.kind == "max", "LAST": op.last, "TEAM": team, "TEAM_IS_ADJACENT": adjacent},
    )
    yield Variant("arg_reduce", launch)
