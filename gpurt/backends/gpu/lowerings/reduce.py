"""Reductions and softmax."""

import math
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace

from gpurt.backends.gpu import geometry
from gpurt.backends.gpu.codegen.scalars import compute_type
from gpurt.backends.gpu.geometry import WORKGROUP_SIZE, power_of_two_at_least, workgroups_for
from gpurt.backends.gpu.launch import IndexMap, Launch, Result, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.ir.dims import Dim, bound, same
from gpurt.ir.types import FLOAT32, INT32
from gpurt.ops.reduce import Reduce, Softmax
from gpurt.tensor.tensor import RootTensor, Tensor

_TERMS_PER_THREAD = 4
_LONGEST_WAIT = 32  # loads in a row; about the cost of a second launch
_WIDE = {"float": FLOAT32, "int": INT32}  # what narrow types are computed in
_LONGEST_SERIAL_SUM = 1024  # longer ones are split, which also bounds their rounding error
_WIDEST_SPARE_TEAM = 32  # leaves a workgroup enough neighbouring outputs for whole cache lines
_SHORT_AXIS = 128


def team_size(length: int) -> int:
    """How many threads share a row of `length` elements. Few sizes, so few kernels."""
    return next(
        (size for size in (1, 8, 32) if bound(length) <= 2 * _TERMS_PER_THREAD * size),
        WORKGROUP_SIZE,
    )


@dataclass(frozen=True)
class Terms:
    """What is reduced: the first `axes` axes of x, which are in their order in memory."""

    x: Tensor
    axes: int
    centre: Tensor | None = None  # in the shape of x; it is taken off each term
    squared: bool = False

    @property
    def length(self) -> int:
        return math.prod(self.x.shape[: self.axes])

    @property
    def vector(self) -> int:
        """How many outputs a thread makes."""
        reduces_inner = self.x.descriptor.inner_axis in range(self.axes)
        return 1 if reduces_inner or self.axes == self.x.rank else geometry.widest_vector(self.x)

    @property
    def outputs(self) -> int:
        """In vectors."""
        return math.prod(self.x.shape[self.axes :]) // self.vector

    @property
    def are_adjacent(self) -> bool:
        """Whether the next vector in memory is the next term, rather than the next output."""
        x, last = self.x, self.axes - 1
        follows = bound(x.shape[last]) > 1 and all(
            same(n, self.vector) for n in (x.shape[-1], x.strides[last])
        )
        return follows or x.descriptor.inner_axis in range(self.axes)

    def with_lanes(self) -> "Terms":
        """With a last, kept axis that is cut from the innermost one, if that is reduced.

        A thread then loads whole vectors. A short axis, as of a group norm's channels, stays whole.
        """
        x, last = self.x, self.axes - 1
        size, lanes = x.shape[last], 1
        if x.descriptor.inner_axis == last:
            inner_last = x.transposed([*range(last), *range(self.axes, x.rank), last])
            is_short = not isinstance(size, Dim) and size <= min(
                _SHORT_AXIS, bound(self.length) - 1
            )
            lanes = size if is_short else geometry.widest_vector(inner_last)

        def cut(tensor: Tensor) -> Tensor:
            split = tensor.reshaped((*x.shape[:last], size // lanes, lanes, *x.shape[self.axes :]))
            return split.transposed(
                [*range(self.axes), *range(self.axes + 1, split.rank), self.axes]
            )

        return (
            replace(self, x=cut(x), centre=self.centre and cut(self.centre)) if lanes > 1 else self
        )


def reduced_first(x: Tensor, axes: Container[int]) -> list[int]:
    return sorted(x.descriptor.order, key=lambda axis: axis not in axes)


@lowering(Reduce)
def reduce(op: Reduce, context: LoweringContext) -> Iterator[Variant]:
    order = reduced_first(context.inputs[0], op.axes)
    terms = Terms(context.inputs[0].transposed(order), len(op.axes))
    y = context.result.viewed(lambda tensor: tensor.transposed(order))
    enough = geometry.threads_to_fill(context.device)
    launch = _launch(op.kind, terms, y, enough)
    threads = bound(launch.workgroups) * WORKGROUP_SIZE
    # Few outputs of many terms would leave most of the device idle.
    if enough // threads > 1 and bound(terms.x.size) // (threads * launch.vector) > _LONGEST_WAIT:
        launches, partials = in_parts(op.kind, terms, y, context)
        yield Variant("reduce in parts", *launches, scratch=[partials])
    yield Variant("reduce", launch)


def in_parts(
    kind: str, terms: Terms, y: Result, context: LoweringContext
) -> tuple[list[Launch], RootTensor]:
    """A reduction in two launches, and the scratch between them."""
    enough, split = geometry.threads_to_fill(context.device), terms.with_lanes()
    team = team_size(split.length) if split.are_adjacent else _WIDEST_SPARE_TEAM
    parts = (
        min(
            enough // (bound(split.outputs) * team),
            bound(split.length) // (team * _TERMS_PER_THREAD),
        )
        or 1
    )
    dtype, kept = terms.x.dtype, split.x.shape[split.axes :]
    partials = context.scratch(_WIDE.get(compute_type(dtype), dtype), (parts, *(kept or (1,))))
    first = _launch("sum" if kind == "mean" else kind, split, Result(partials), enough, parts)
    rest = Terms(partials, 1)
    if split is not terms:
        rest = Terms(partials.transposed([0, partials.rank - 1, *range(1, partials.rank - 1)]), 2)
    return [first, _launch(kind, rest, y, enough, count=terms.length)], partials


def sum_partials(partials: Tensor, y: Result) -> Launch:
    """Adds up split-K's partial sums along their first axis, with a thread for each output."""
    return _launch("sum", Terms(partials, 1), y, enough_threads=0)


def _launch(
    kind: str,
    terms: Terms,
    y: Result,
    enough_threads: int,
    parts: int = 1,
    count: int | None = None,
) -> Launch:
    """A mean divides by `count`, if that is given."""
    x, length, outputs = terms.x, terms.length, terms.outputs
    team, kept = team_size(length), range(terms.axes, x.rank)
    if not terms.are_adjacent:
        # Neighbouring threads read neighbouring outputs; split a sum only to fill the device.
        spare = min(enough_threads // bound(outputs), bound(length) // 2, _WIDEST_SPARE_TEAM)
        wanted = max(spare, bound(length) // (parts * _LONGEST_SERIAL_SUM))
        team = min(power_of_two_at_least(wanted), WORKGROUP_SIZE)
    return Launch(
        "portable/reduce.c",
        workgroups_for(parts * outputs * team),
        WORKGROUP_SIZE,
        {
            "x": x,
            "centre": terms.centre,
            "y": y,
            "kept": IndexMap.over(x, kept),
            "reduced": IndexMap.over(x, range(terms.axes)),
            "centre_of": IndexMap.over(terms.centre, kept) if terms.centre else IndexMap((), ()),
            "outputs": outputs,
            "cols": y.shape[-1],
            "length": length,
            "parts": parts,
            "count": length if count is None else count,
        },
        {
            "KIND": kind.upper(),
            "TEAM": team,
            "TEAM_IS_ADJACENT": terms.are_adjacent,
            "SQUARED": terms.squared,
        },
        terms.vector,
    )


@lowering(Softmax)
def softmax(op: Softmax, context: LoweringContext) -> Iterator[Variant]:
    (x,), (y,) = context.inputs, context.outputs
    order = [*(axis for axis in x.descriptor.order if axis != op.axis), op.axis]
    cols = x.shape[op.axis]
    launch = Launch(
        "portable/softmax.c",
        workgroups_for(x.size // cols * team_size(cols)),
        WORKGROUP_SIZE,
        {"x": x.transposed(order), "y": y.transposed(order), "rows": x.size // cols, "cols": cols},
        {
            "LOG": op.log,
            "TEAM": team_size(cols),
            "TEAM_IS_ADJACENT": x.descriptor.inner_axis == op.axis,
        },
    )
    yield Variant("softmax", launch)
