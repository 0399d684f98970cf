"""Runs a program as segments. One without control flow or data-dependent sizes is a single one."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gpurt.compiler.bind import NEEDED_VALUE, RANDOM_KEY
from gpurt.ir.dims import Size, bound
from gpurt.ir.mapped_files import unchanged
from gpurt.ir.types import Shape, is_float
from gpurt.ops.builder import SizeList
from gpurt.ops.program import ControlFlow, Program, blamed_on, on_host
from gpurt.ops.random import Keys
from gpurt.runtime.device_arrays import Loans
from gpurt.runtime.feeds import Feeds
from gpurt.runtime.host_memory import files_of
from gpurt.runtime.host_values import array_of, evaluate_on_host, needed_value_of
from gpurt.runtime.loaded_plan import Keep, Later, LoadedPlan
from gpurt.runtime.outputs import owned_outputs
from gpurt.runtime.recordings import Observer
from gpurt.runtime.repeats import Repeat
from gpurt.runtime.residents import Residents, UploadedOnce
from gpurt.runtime.segments import Segment, Segments, Start
from gpurt.runtime.set_aside import SetAside
from gpurt.runtime.size_classes import Sizes, Types
from gpurt.runtime.state import State, Stored
from gpurt.runtime.uploads import Uploads
from gpurt.tensor.tensor import Tensor

# Runs one plan on its inputs. Tools pass their own, to look at every plan that a run goes through.
Execute = Callable[[LoadedPlan, Mapping[str, Any]], dict[str, Any]]
_Run = Callable[[Segment, Mapping[str, Any]], dict[str, Any]]


class Runner:
    def __init__(self, segments: Segments, state: State | None = None) -> None:
        self.segments, self.compiler, self._state = segments, segments.compiler, state
        self._keys, self._loans, self._residents = Keys(), Loans(), Residents()
        self.uploads = Uploads(self.compiler.backends[self.compiler.preference[0]])
        self._repeat: Callable[[], Repeat] | None = None  # of the latest run
        self._only: Segment | None = None  # that every run is, whatever its inputs

    def run(
        self,
        program: Program,
        feeds: Feeds,
        execute: Execute | None,
        observer: Observer | None,
        later: Later | None = None,
    ) -> dict[str, Any]:
        """A tool's run, with `execute`, does not advance the state, so that it can be repeated."""
        self._repeat, on_device, state = None, bool(feeds.on_device), self._state
        if self._only and not execute:
            try:
                outputs = self.load(self._only).run(feeds, on_device, observer, None, later)
                return owned_outputs(outputs, feeds)
            finally:
                self._loans.hold(feeds, feeds.on_device)
        sizes = Sizes()
        unstarted = state.unstarted() if state and execute else ()
        given = {**feeds, **state.values(feeds)} if state else feeds
        types = self.input_types(program, {name: x.shape for name, x in given.items()}, sizes)

        ran: list[Segment] = []

        def run(segment: Segment, values: Mapping[str, Any]) -> dict[str, Any]:
            loaded = self.load(segment)
            ran.append(segment)
            appended = state.appended(loaded.plan) if state else {}
            if execute:
                values = {
                    name: x.get() if isinstance(x, Stored | UploadedOnce) else x
                    for name, x in values.items()
                }
                with unchanged(files_of(program)):  # tools read the weights on the host
                    return execute(loaded, values) | appended
            is_last = segment.program is program and segment.binding.end == len(program.statements)
            keep, is_final = self._kept(is_last), is_last and not segment.binding.needed
            outputs = loaded.run(values, on_device, observer, keep, later if is_final else None)
            return outputs | appended

        try:
            outputs = self._run(program, given, types, sizes, run)[0]
            own = {n: y for n, y in outputs.items() if n not in state.outputs} if state else outputs
            own = owned_outputs(own, feeds)
            if state and not execute:
                state.commit(outputs)
                if not own and len(ran) == 1 and _is_whole(ran[0], program):
                    self._repeat = functools.cache(functools.partial(Repeat, ran[0], types, state))
            elif not state and len(ran) == 1 and _is_every_run(ran[0], program):
                self._only = ran[0]
            return own
        finally:
            for slot in unstarted:
                slot.shape = None
            self._residents.trim()
            self._loans.hold(feeds, feeds.on_device)

    def repeat(self, feeds: Mapping[str, np.ndarray]) -> bool:
        """The latest run again, if that is quick. `feeds` must have that run's shapes."""
        return self._repeat is not None and self._repeat()(feeds)

    def _kept(self, is_last: bool) -> Keep | None:
        if not is_last:
            return Keep(self._residents, _is_for_a_plan)
        state = self._state
        return Keep(self._residents, lambda name, y: name in state.outputs) if state else None

    def load(self, segment: Segment) -> LoadedPlan:
        if (state := self._state) and segment.plan:
            state.house(segment.plan, is_loaded=segment.loaded is not None)
            if state.has_moved:
                self.segments.unload()
                state.has_moved = False
        return self.segments.load(segment)

    def input_types(self, program: Program, shapes: Mapping[str, Shape], sizes: Sizes) -> Types:
        """A state that `shapes` leaves out is as it starts."""
        if (state := self._state) is None:
            return sizes.of_inputs(program.inputs, shapes)
        first = {n: state.first_shape(x, shapes) for n, x in state.slots.items() if n not in shapes}
        return sizes.of_inputs(program.inputs, {**shapes, **first}, state.axes)

    def first_segment(self, program: Program, shapes: Mapping[str, Shape]) -> Segment:
        """The first that has a plan, or the one that needs an input's values."""
        sizes = Sizes()
        start = Start(program, 0, self.input_types(program, shapes, sizes), {}, ())
        while True:
            segment = self.segments.at(start, sizes)
            graph = segment.binding.graph
            read = {*graph.outputs.values(), *(x for node in graph.nodes for x in node.inputs)}
            unknown = (x for x in graph.inputs.values() if not x.fed)
            if segment.plan or not read.isdisjoint(unknown):
                return segment
            start = _with_needed_value(start, segment, dict.fromkeys(graph.inputs), sizes)

    def _run(
        self, program: Program, feeds: Mapping[str, Any], types: Types, sizes: Sizes, run: _Run
    ) -> tuple[dict[str, Any], Types]:
        """The outputs, and the types of those that are computed."""
        values, start, key = dict(feeds), Start(program, 0, types, {}, ()), self._keys.next()
        aside = SetAside()
        while True:
            segment = self.segments.at(start, sizes)
            graph, end, values_used, needed = segment.binding
            if end == start.stop:
                start = aside.widened(start, values)
                continue
            if RANDOM_KEY in graph.inputs:
                values[RANDOM_KEY] = key
            if segment.plan is None:
                start = _with_needed_value(start, segment, values, sizes)
                continue
            values |= segment.fed_inputs()
            computed = run(segment, values)
            passed = {x: values[name] for name, x in graph.inputs.items()}
            values = {
                name: computed[name] if name in computed else passed[graph.outputs[name]]
                for name in segment.types
            }
            types, known = dict(segment.types), segment.known
            if needed:
                del types[NEEDED_VALUE]
                given = needed_value_of(needed, on_host(values.pop(NEEDED_VALUE)), sizes)
                needed_values = (*start.needed_values[values_used:], given)
                start = aside.narrowed(Start(program, end, types, known, needed_values), values)
                continue
            start = Start(program, end + 1, types, known, ())
            if end == len(program.statements):
                start = aside.given(start, (y.name for y in program.outputs), values)
                outputs = {y.name: _look_up(y.name, values, start, sizes) for y in program.outputs}
                return outputs, start.types
            self._drive(start, values, sizes, run)
            start = aside.narrowed(start, values)

    def _drive(self, after: Start, values: dict[str, Any], sizes: Sizes, run: _Run) -> None:
        """Runs the control flow before `after`, and adds its results to `values` and the types."""
        statement = after.program.statements[after.position - 1]
        assert isinstance(statement, ControlFlow)
        inputs = [
            _look_up(name, values, after, sizes) if name else None for name in statement.inputs
        ]
        if statement.bodies:
            inputs = [
                UploadedOnce(x, self._residents) if type(x) is np.ndarray and x.size > 1 else x
                for x in inputs
            ]
        else:  # the host itself does its work
            inputs = [None if x is None else on_host(x) for x in inputs]
        # Arrays come and go without their symbolic shapes. A size is taken for the one of the same
        # value that the statement was given, or that a first trip had; any other gets a new name.
        given = [after.types[name][1] for name in statement.inputs if name in after.types]
        familiar: dict[int, Size] = {sizes.value_of(n): n for shape in given for n in shape}
        for name, x in zip(statement.inputs, inputs, strict=True):
            if x is not None and name not in after.types:
                counts = (
                    on_host(x).reshape(-1).tolist() if x.size == 1 and x.dtype.kind in "iu" else []
                )
                familiar = {n: n for n in (*x.shape, *counts)} | familiar
        entered: set[Program] = set()

        def described(arrays: Mapping[str, np.ndarray], within: Sizes) -> Types:
            def size(n: int) -> Size:
                return seen[n] if n in seen else seen.setdefault(n, within.found(node, n))

            seen, node = dict(familiar), statement.source.name
            return {name: (x.dtype, tuple(map(size, x.shape))) for name, x in arrays.items()}

        def run_body(body: Program, feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
            own, is_first = Sizes(sizes), body not in entered
            outputs, types = self._run(body, feeds, described(feeds, own), own, run)
            for _, shape in types.values() if is_first else ():
                familiar.update({n: n for n in shape if isinstance(n, int) and n not in familiar})
            entered.add(body)
            return outputs

        with blamed_on(statement.source):
            results = statement.drive(run_body, inputs)
        results = [y.get() if isinstance(y, UploadedOnce) else y for y in results]
        made = {name: y for name, y in zip(statement.outputs, results, strict=False) if name}
        values |= made
        after.types.update(described(made, sizes))


def _is_whole(segment: Segment, program: Program) -> bool:
    """Whether its plan is all of the program, whatever values the inputs have."""
    graph, end, values_used, _ = segment.binding
    takes_all = all(x.name in graph.inputs for x in program.inputs)
    return takes_all and end == len(program.statements) and not values_used


def _is_every_run(segment: Segment, program: Program) -> bool:
    """Whether its plan takes the program's fixed inputs alone, and gives all of its outputs."""
    assert segment.plan is not None
    return (
        all(x.static_shape is not None for x in program.inputs)
        and _is_whole(segment, program)
        and len(segment.binding.graph.inputs) == len(program.inputs)
        and list(segment.plan.outputs) == [y.name for y in program.outputs]
    )


def _is_for_a_plan(name: str, y: Tensor) -> bool:
    """The host itself needs a flag or a count."""
    return name != NEEDED_VALUE and (is_float(y.dtype) or bound(y.size) > 1)


def _with_needed_value(
    start: Start, segment: Segment, values: Mapping[str, Any], sizes: Sizes
) -> Start:
    """The same start, with the value that the segment needed, worked out on the host."""
    graph, needed = segment.binding.graph, segment.binding.needed
    assert needed is not None
    given = needed_value_of(
        needed, evaluate_on_host(graph, {**values, **segment.fed_inputs()}), sizes
    )
    if not needed.is_input:
        return start._replace(needed_values=(*start.needed_values, given))
    assert isinstance(given, SizeList)
    name = next(name for name, x in graph.inputs.items() if x is needed.operand)
    types = {other: type_ for other, type_ in start.types.items() if other != name}
    return start._replace(types=types, known=start.known | {name: given})


def _look_up(name: str, values: Mapping[str, Any], start: Start, sizes: Sizes) -> Any:
    if name in values:
        return values[name]
    return array_of(start.known.get(name) or start.program.constants[name], sizes)
