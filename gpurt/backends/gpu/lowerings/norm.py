"""Normalisation."""

import math
from collections.abc import Iterator

from gpurt.backends.gpu import geometry
from gpurt.backends.gpu.geometry import WORKGROUP_SIZE, power_of_two_at_least, workgroups_for
from gpurt.backends.gpu.launch import IndexMap, Launch, Result, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.backends.gpu.lowerings.elementwise import map_launch
from gpurt.backends.gpu.lowerings.reduce import Terms, in_parts, reduced_first
from gpurt.ir.dims import bound, same
from gpurt.ir.types import FLOAT32, DType, ceil_div
from gpurt.ops.elementwise import Call, Expression, Input, Literal, Term, append_expression
from gpurt.ops.norm import Norm
from gpurt.ops.views import coalesce
from gpurt.tensor.tensor import SubTensor

_MOST_HELD = 32  # elements in a thread's registers
_LONG_ROW = 2048
_THREADS_WITH_TWO_ROWS = 320  # of a compute unit, were each team to take one
_WARP = 32
_USUAL_WORKGROUP = 128


@lowering(Norm)
def norm(op: Norm, context: LoweringContext) -> Iterator[Variant]:
    (x,) = context.inputs
    reduced = [axis for axis in x.descriptor.order if axis in op.axes]
    kept = [axis for axis in x.descriptor.order if axis not in op.axes]
    rows_last = x.transposed(kept + reduced)
    y = context.result.viewed(lambda tensor: tensor.transposed(kept + reduced))
    length = math.prod(x.shape[axis] for axis in reduced)
    rows, vector = x.size // length, geometry.widest_vector(rows_last)
    vectors, most_held = bound(length) // vector, _MOST_HELD // vector
    adjacent = x.descriptor.inner_axis in reduced

    # As few threads as can hold a row, but enough for neighbours to read neighbouring memory.
    team = max(ceil_div(vectors, most_held), min(vectors // 2, _WARP) if adjacent else 1)
    team = min(power_of_two_at_least(team), WORKGROUP_SIZE)
    held = ceil_div(vectors, team) if vectors <= team * most_held else 0
    # Small workgroups spread a few hundred rows over all the compute units.
    few_rows = bound(rows) <= 2 * context.device.compute_units
    workgroup_size = (
        max(team, _WARP if few_rows else _USUAL_WORKGROUP) if adjacent else WORKGROUP_SIZE
    )
    rows_each = 2 if held and _shares_gains(y, bound(rows) * team, context) else 1
    launch = Launch(
        "portable/norm.c",
        workgroups_for(ceil_div(rows, rows_each) * team, workgroup_size),
        workgroup_size,
        {
            "x": rows_last,
            "y": y,
            "kept": IndexMap.over(x, kept),
            "reduced": IndexMap.over(x, reduced),
            "rows": rows,
            "length": length,
            "cols": y.shape[-1],
            "epsilon": op.epsilon,
        },
        {
            "CENTRED": op.centred,
            "ONE_ROW": len(reduced) == 1,
            "HELD": held,
            "ROWS": rows_each,
            "TEAM": team,
            "TEAM_IS_ADJACENT": adjacent,
        },
        vector,
    )
    # One team for each row cannot keep memory busy if the rows are few or interleaved.
    runs = coalesce(*IndexMap.over(x, reduced))
    interleaved = len(runs) != 1 or not same(runs[0][1], 1)
    scarce = held == 0 and bound(rows) < 2 * context.device.compute_units
    if bound(length) >= _LONG_ROW and (interleaved or scarce):
        yield _in_passes(op, context)
    yield Variant("norm", launch)


def _shares_gains(y: Result, threads: int, context: LoweringContext) -> bool:
    """Gains and biases outweigh a row, and CUDA's compiler loads them once for two rows."""
    device, has_constants = context.device, len(y.sides) > len(y.residuals) == 0
    if context.target.options.kernels:  # an older copy of the file takes one row, whatever ROWS is
        return False
    plenty = threads >= _THREADS_WITH_TWO_ROWS * device.compute_units
    return device.api == "cuda" and has_constants and plenty


def _in_passes(op: Norm, context: LoweringContext) -> Variant:
    """Reductions find the means and the variances, and an elementwise launch applies them."""
    order = reduced_first(context.inputs[0], op.axes)
    x, axes = context.inputs[0].transposed(order), len(op.axes)
    y = context.result.viewed(lambda tensor: tensor.transposed(order))
    per_row = (1,) * axes + x.shape[axes:]
    mean, gain = (context.scratch(FLOAT32, per_row) for _ in range(2))
    launches: list[Launch] = []
    scratch = [gain]
    if op.centred:
        # Measured from the row's first element, a mean far above the spread costs no digits.
        origin = SubTensor(x, (0,) * x.rank, per_row)
        restored = (Input(FLOAT32, 0), Input(x.dtype, 1), Call(FLOAT32, "add", (0, 1)))
        terms = Terms(x, axes, origin.broadcast(x.shape))
        launches, partials = in_parts("mean", terms, Result(mean, restored, (origin,)), context)
        scratch += [mean, partials]
    terms = Terms(x, axes, mean.broadcast(x.shape) if op.centred else None, squared=True)
    second, partials = in_parts("mean", terms, Result(gain, _gain(op.epsilon)), context)
    statistics = [gain, mean] if op.centred else [gain]
    apply = map_launch(y.tensor, _normalised(op, x.dtype, y), x, *statistics, *y.sides)
    return Variant("norm in passes", *launches, *second, apply, scratch=[*scratch, partials])


def _gain(epsilon: float) -> Expression:
    """From the variance."""
    return (
        Input(FLOAT32, 0),
        Literal.of(epsilon, FLOAT32),
        Call(FLOAT32, "add", (0, 1)),
        Call(FLOAT32, "sqrt", (2,)),
        Call(FLOAT32, "reciprocal", (3,)),
    )


def _normalised(op: Norm, dtype: DType, y: Result) -> Expression:
    """From x, the gain, the mean if there is one, and the epilogue's sides."""
    dtypes = [dtype, *[FLOAT32] * (1 + op.centred), *(side.dtype for side in y.sides)]
    terms: list[Term] = [Input(dtype, position) for position, dtype in enumerate(dtypes)]
    if op.centred:
        terms.append(Call(FLOAT32, "sub", (0, 2)))
    terms.append(Call(FLOAT32, "mul", (len(terms) - 1 if op.centred else 0, 1)))
    if y.epilogue:
        append_expression(terms, y.epilogue, [len(terms) - 1, *range(2 + op.centred, len(dtypes))])
    return tuple(terms)
