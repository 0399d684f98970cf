"""Ops that compare the elements along an axis."""

from collections.abc import Iterator, Sequence

from gpurt.backends.gpu.geometry import WORKGROUP_SIZE, threads_to_fill, workgroups_for
from gpurt.backends.gpu.launch import Argument, Launch, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.backends.gpu.lowerings.reduce import team_size
from gpurt.ir.dims import bound, minimum
from gpurt.ir.types import INT32, INT64, ceil_div
from gpurt.ops.ordering import ArgReduce, Sort
from gpurt.tensor.tensor import RootTensor, Tensor

_FIRST_RUN = 64  # each element is compared with all the others of its first run
_RUNS_MERGED = 8
_SHORTEST_PART, _SHORTEST_SPLIT_ROW = 512, 4096


def as_rows(axis: int, *tensors: Tensor) -> list[Tensor]:
    """With `axis` last, and the others in the first tensor's memory order."""
    order = [*(other for other in tensors[0].descriptor.order if other != axis), axis]
    return [tensor.transposed(order) for tensor in tensors]


@lowering(ArgReduce)
def arg_reduce(op: ArgReduce, context: LoweringContext) -> Iterator[Variant]:
    x, y = as_rows(op.axis, *context.inputs, *context.outputs)
    rows, cols = y.size, x.shape[-1]

    def launch(x: Tensor, y: Tensor, parts: int = 1, **more: Tensor) -> Launch:
        team, adjacent = team_size(x.shape[-1]), x.descriptor.inner_axis == x.rank - 1
        sizes = {"rows": rows, "cols": x.shape[-1], "parts": parts}
        return Launch(
            "portable/arg_reduce.c",
            workgroups_for(rows * parts * team),
            WORKGROUP_SIZE,
            {"x": x, "x_places": None, "y": y, "y_values": None, **more, **sizes},
            {"LARGEST": op.kind == "max", "LAST": op.last}
            | {"TEAM": team, "TEAM_IS_ADJACENT": adjacent},
        )

    # A few long rows, such as a token's logits, would leave most of the device idle.
    spare = threads_to_fill(context.device) // (bound(rows) * WORKGROUP_SIZE)
    parts = min(spare, bound(cols) // _SHORTEST_PART)
    if parts > 1 and bound(cols) >= _SHORTEST_SPLIT_ROW:
        values, places = (context.scratch(dtype, (rows, parts)) for dtype in (x.dtype, INT64))
        launches = launch(x, places, parts, y_values=values), launch(values, y, x_places=places)
        yield Variant("arg_reduce in parts", *launches, scratch=[values, places])
    yield Variant("arg_reduce", launch(x, y))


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
