"""Chooses the other shapes at which a size class is checked, and makes inputs of them."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from gpurt.compiler.plan import Plan
from gpurt.ir.dims import SizeClass, current
from gpurt.ir.polynomials import Interval
from gpurt.ir.types import Shape
from gpurt.runtime.sample_inputs import generate_inputs
from gpurt.runtime.session import Session
from gpurt.runtime.size_classes import Sizes

Shapes = dict[str, Shape]
Values = dict[str, int]

_MOST_TRIED = 4096  # values of one size, to find one that passes the guards


def open_shapes(session: Session, feeds: Mapping[str, np.ndarray]) -> Shapes:
    """Of the inputs whose shapes the model leaves open."""
    opened = (x.name for x in session._program.inputs if x.static_shape is None)
    return {name: feeds[name].shape for name in opened if name in feeds}


def shapes_to_check(
    session: Session, given: Shapes, plans: Sequence[Plan]
) -> tuple[list[Shapes], dict[str, Interval]]:
    """For the class of a run that went through `plans`, and for all that `max_shapes` compiled.

    It also gives the range of each size among them.
    """
    runner, program = session._open_runner(), session._program
    fixed = {x.name: shape for x in program.inputs if (shape := x.static_shape) is not None}
    first = runner.first_segment(program, fixed | given)
    starts = [(given, [first.size_class, *(plan.size_class for plan in plans)])]
    for segment in runner.segments.all() if runner.segments.maxima else ():
        inputs = segment.binding.graph.inputs
        if segment is not first and segment.program is program and given.keys() <= inputs.keys():
            starts.append(({x: current(inputs[x].shape) for x in given}, [segment.size_class]))
    found, ranges = [given], dict[str, Interval]()
    for shapes, classes in starts:
        sizes = Sizes()
        types = runner.input_types(program, fixed | shapes, sizes)
        for values in _samples(sizes, classes):
            own = {x: tuple(map(Sizes(values).value_of, types[x][1])) for x in given}
            found += [own] * (own not in found)
            for name, value in values.items():
                low, high = ranges.get(name, (value, value))
                ranges[name] = min(low, value), max(high, value)
    return found[1:], {name: (low, high) for name, (low, high) in ranges.items() if low < high}


def _samples(example: Values, classes: Sequence[SizeClass]) -> Iterator[Values]:
    """The largest sizes that pass the guards, the smallest, and two odd ones between them."""
    bounds = {name: ends for name, ends in classes[0].bounds.items() if name in example}

    def admits(values: Values) -> bool:
        within = all(low <= values[name] <= high for name, (low, high) in bounds.items())
        return within and all(own.admits({**own.values, **values}) for own in classes)

    ranges = {name: range(low, high + 1) for name, (low, high) in bounds.items()}
    yield _moved(example, {name: own[::-1] for name, own in ranges.items()}, admits)
    yield _moved(example, ranges, admits)
    for turn in range(2):
        # Neighbouring sizes differ, so that a kernel that mixes two up is found out.
        wishes = {
            name: _odd_first(own, (0.3, 0.7)[(turn + place) % 2])
            for place, (name, own) in enumerate(ranges.items())
        }
        yield _moved(example, wishes, admits)


def _odd_first(values: range, fraction: float) -> list[int]:
    middle = int(fraction * len(values))
    near = values[max(middle - _MOST_TRIED // 4, 0) : middle + _MOST_TRIED // 4]
    ends = values[0], values[-1]
    return sorted(near, key=lambda n: (n % 2 == 0, n in ends, abs(n - values[middle])))


def _moved(
    example: Values, wishes: Mapping[str, Sequence[int]], admits: Callable[[Values], bool]
) -> Values:
    """Each size takes its first wish that is admitted. Those that guards tie move together."""
    values, unmoved = dict(example), set(wishes)
    equals = ([b for b in wishes if example[b] == example[a]] for a in wishes)
    groups: Iterable[Sequence[str]] = itertools.chain(
        ([name] for name in wishes), equals, itertools.combinations(wishes, 2)
    )
    for group in groups:
        if not (group := [name for name in group if name in unmoved]):
            continue
        steps = (wish - values[group[0]] for wish in wishes[group[0]][:_MOST_TRIED])
        tried = (values | {name: values[name] + step for name in group} for step in steps)
        if (chosen := next(filter(admits, tried), values)) != values:
            values, unmoved = chosen, unmoved.difference(group)
    return values


def resized(
    session: Session, feeds: Mapping[str, np.ndarray], shapes: Shapes
) -> dict[str, np.ndarray]:
    """Cut short, or continued with slices drawn from their own, so that values stay realistic."""
    kept = {name: x for name, x in feeds.items() if x.size or shapes.get(name, x.shape) == x.shape}
    for name in kept.keys() & shapes.keys():
        for axis, (old, new) in enumerate(zip(kept[name].shape, shapes[name], strict=True)):
            if new != old:
                drawn = np.random.default_rng(0).integers(0, old, max(new - old, 0))
                kept[name] = kept[name].take(np.r_[: min(old, new), drawn], axis)
    return generate_inputs(session, kept, shapes)
