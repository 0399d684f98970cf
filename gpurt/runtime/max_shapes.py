"""`max_shapes`: compiles at load for every size class up to the given shapes."""

import itertools
import logging
import random
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

from gpurt.errors import InputError, ModelError
from gpurt.ir import polynomials as poly
from gpurt.ir.dims import SizeClass
from gpurt.ir.graph import ValueInfo
from gpurt.ir.polynomials import Interval
from gpurt.ir.types import Shape, format_shape
from gpurt.ops.program import Program
from gpurt.runtime.feeds import suggestion
from gpurt.runtime.progress import show_progress
from gpurt.runtime.runner import Runner
from gpurt.runtime.segments import Segment
from gpurt.runtime.size_classes import classes_up_to, size_names
from gpurt.runtime.state import State

log = logging.getLogger("gpurt")

_TRIED_PER_CLASS = 48  # shapes, to find the ways in which guards divide it
_MOST_PLANS_PER_CLASS = 8
_MOST_FAILURES_PER_CLASS = 3  # a model need not take every shape
_MOST_CLASSES = 512

Axes = dict[str, list[int | str]]  # for each input, its fixed sizes and the names of the others


def compile_up_to(
    runner: Runner, program: Program, shapes: Mapping[str, Sequence[int]], state: State
) -> None:
    axes, maxima = _axes_and_maxima(
        [x for x in program.inputs if x.name not in state.slots], program.defaults, shapes
    )
    if state.axes:
        log.warning("max_shapes covers an empty state; the first run with a longer one compiles")
    segments = runner.segments
    segments.maxima, spare = maxima, segments.capacity
    segments.capacity += _MOST_CLASSES * _MOST_PLANS_PER_CLASS

    def compiled(values: Mapping[str, int]) -> Segment:
        given = {
            name: tuple(values[n] if isinstance(n, str) else n for n in own)
            for name, own in axes.items()
        }
        return runner.first_segment(program, given)

    largest = compiled(maxima)
    leaders = _leaders(maxima, largest.size_class)
    free = list(dict.fromkeys(leaders.values()))
    ladders = ([*classes_up_to(maxima[name]), (min(maxima[name], 1),) * 2] for name in free)
    classes = list(itertools.islice(itertools.product(*ladders), _MOST_CLASSES + 1))
    if len(classes) > _MOST_CLASSES:
        log.warning(
            "max_shapes spans over %d size classes; the rest compile in runs", _MOST_CLASSES
        )
    if _warn_of_limits(largest, program):
        classes = []
    for bounds in show_progress(classes, len(classes), "Compiling size classes"):
        before, failures = segments.plans_built, 0
        for sample in _samples(bounds):
            values = dict(zip(free, sample, strict=True))
            try:
                compiled({name: values[leader] for name, leader in leaders.items()})
            except (ModelError, InputError):
                failures += 1
            built = segments.plans_built - before
            if failures >= _MOST_FAILURES_PER_CLASS or built >= _MOST_PLANS_PER_CLASS:
                break
    planned = [segment for segment in segments.all() if segment.plan]
    segments.capacity = spare + len(segments.all())
    # Twice, because a plan that grows the arena unloads the others.
    for segment in 2 * sorted(planned, key=lambda x: -x.plan.memory.arena_bytes if x.plan else 0):
        runner.load(segment)


def _samples(bounds: Sequence[Interval]) -> Iterator[tuple[int, ...]]:
    """The corners, the largest first, and then always the same points within."""
    yield from dict.fromkeys(itertools.product(*(ends[::-1] for ends in bounds)))
    draw = random.Random(0)
    for _ in range(_TRIED_PER_CLASS):
        yield tuple(draw.randint(*ends) for ends in bounds)


def _leaders(maxima: Mapping[str, int], largest: SizeClass) -> dict[str, str]:
    """For each size, the first of those that the model needs to be equal to it."""
    leaders = {name: name for name in maxima}
    for a, b in itertools.combinations(maxima, 2):
        if largest.requires_equal(poly.symbol(a), poly.symbol(b)):
            leaders = {name: leaders[a] if x == leaders[b] else x for name, x in leaders.items()}
    return leaders


def _warn_of_limits(largest: Segment, program: Program) -> bool:
    """True if there is no use in compiling for other classes."""
    for pin in largest.size_class.describe_pins():
        log.warning("max_shapes cannot cover every shape, because %s", pin)
    if largest.binding.end < len(program.statements):
        name, op_type = program.statements[largest.binding.end].source
        log.warning(
            "max_shapes covers the model only up to the %s node %r, which depends on the inputs' "
            "values; the rest is compiled when a run first needs it",
            op_type,
            name,
        )
    return bool(largest.size_class.describe_pins()) or largest.plan is None


def _axes_and_maxima(
    listed: Sequence[ValueInfo], defaults: Mapping[str, Any], given: Mapping[str, Sequence[int]]
) -> tuple[Axes, dict[str, int]]:
    if not isinstance(given, Mapping):
        raise InputError(f"max_shapes must be a dict of input name to shape, got {given!r}")
    inputs = {x.name: x for x in listed}
    shapes = {name: x.shape for name, x in defaults.items() if name in inputs}
    for name, shape in given.items():
        if name not in inputs:
            hint = suggestion(str(name), inputs)
            raise InputError(f"max_shapes names {name!r}, which is no input of a run{hint}")
        shapes[name] = _checked(name, shape, inputs[name].shape)
    maxima: dict[str, int] = {}
    for name, shape in shapes.items():
        for label, size in zip(size_names(inputs[name], len(shape)), shape, strict=True):
            maxima |= {label: max(size, maxima.get(label, 0))} if label else {}
    axes: Axes = {}
    for name, x in inputs.items():
        sizes = shapes.get(name, x.shape)
        if sizes is None:
            raise InputError(f"max_shapes needs the input {name!r} too, whose rank is left open")
        pairs = zip(size_names(x, len(sizes)), sizes, strict=True)
        axes[name] = [label or size or 0 for label, size in pairs]
    for name, own in axes.items():
        if any(isinstance(n, str) and n not in maxima for n in own):
            shown = format_shape(inputs[name].shape or ())
            raise InputError(f"max_shapes needs the input {name!r} too, whose shape is {shown}")
    return axes, maxima


def _checked(name: str, shape: object, declared: tuple[int | str | None, ...] | None) -> Shape:
    if not isinstance(shape, Sequence) or not all(
        isinstance(n, Integral) and int(n) >= 0 for n in shape
    ):
        raise InputError(f"max_shapes needs a tuple of sizes for {name!r}, got {shape!r}")
    sizes = tuple(map(int, shape))
    if declared is not None and (
        len(declared) != len(sizes)
        or any(isinstance(a, int) and a != b for a, b in zip(declared, sizes, strict=True))
    ):
        raise InputError(
            f"max_shapes gives {name!r} the shape {format_shape(sizes)}, "
            f"and the model {format_shape(declared)}"
        )
    return sizes
