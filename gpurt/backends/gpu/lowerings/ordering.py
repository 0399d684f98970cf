"""Ops that compare the elements along an axis."""

from collections.abc import Iterator, Sequence

from gpurt.backends.gpu.geometry import WORKGROUP_SIZE, workgroups_for
from gpurt.backends.gpu.launch import Argument, Launch, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.backends.gpu.lowerings.reduce import team_size
from gpurt.ir.dims import bound, minimum
from gpurt.ir.types import INT32, ceil_div
from gpurt.ops.ordering import ArgReduce, Sort
from gpurt.tensor.tensor import RootTensor, Tensor

_FIRST_RUN = 64  # each element is compared with all the others of its first run
_RUNS_MERGED = 8


def as_rows(axis: int, *tensors: Tensor) -> list[Tensor]:
    """With `axis` last, and the others in the first tensor's memory order."""
    order = [*(other for other in tensors[0].descriptor.order if other != axis), axis]
    return [tensor.transposed(order) for tensor in tensors]


@lowering(ArgReduce)
def arg_reduce(op: ArgReduce, context: LoweringContext) -> Iterator[Variant]:
    x, y = as_rows(op.axis, *context.inputs, *context.outputs)
    adjacent = x.descriptor.inner_axis == x.rank - 1
    team = team_size(x.shape[-1])
    launch = Launch(
        "portable/arg_reduce.c",
        workgroups_for(y.size * team),
        WORKGROUP_SIZE,
        {"x": x, "y": y, "rows": y.size, "cols": x.shape[-1]},
        {"LARGEST": op.kind == "max", "LAST": op.last, "TEAM": team, "TEAM_IS_ADJACENT": adjacent},
    )
    yield Variant("arg_reduce", launch)


@lowering(Sort)
def sort(op: Sort, context: LoweringContext) -> Iterator[Variant]:
    x, values, order = as_rows(op.axis, *context.inputs, *context.outputs)
    launches, scratch = sort_rows(context, x, values, order, op.descending)
    yield Variant("merge sort", *launches, scratch=scratch)


def sort_rows(
    context: LoweringContext, x: Tensor, values: Tensor, order: Tensor, descending: bool = False
) -> tuple[list[Launch], list[RootTensor]]:
    """The launches that fill `values` and `order` from x's sorted rows, and their scratch."""
    cols, kept = x.shape[-1], values.shape[-1]
    rows = x.size // cols
    launches: list[Launch] = []
    scratch: list[RootTensor] = []
    source: Sequence[Tensor | None] = (x, None)
    run, ways = 1, _FIRST_RUN
    while True:
        is_last = run * ways >= bound(cols)
        if not is_last and len(scratch) < 4:  # the passes take turns with two pairs
            scratch += [context.scratch(dtype, (rows, cols)) for dtype in (x.dtype, INT32)]
        target = (values, order) if is_last else scratch[2 * (len(launches) % 2) :][:2]
        threads_per_row = ceil_div(cols, run) * minimum(run, kept)
        arguments: dict[str, Argument] = {
            "x": source[0],
            "x_order": source[1],
            "y": target[0],
            "y_order": target[1],
            "rows": rows,
            "cols": cols,
            "run": run,
            "ways": ways,
            "kept": kept,
        }
        workgroups = workgroups_for(rows * threads_per_row)
        defines: dict[str, int | str] = {"DESCENDING": descending}
        launches.append(Launch("portable/merge.c", workgroups, WORKGROUP_SIZE, arguments, defines))
        if is_last:
            return launches, scratch
        run, ways, source = run * ways, _RUNS_MERGED, target
