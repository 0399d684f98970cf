"""Runs a program as segments, each of which is compiled once for the shapes that reach it.

A program without control flow or data-dependent shapes is a single segment.
"""

import contextlib
import functools
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpurt.backends.base import Fit
from gpurt.backends.cpu.reference import evaluate
from gpurt.compiler.bind import NEEDED_VALUE, RANDOM_KEY, Binding, bind
from gpurt.compiler.pipeline import Compiler
from gpurt.compiler.plan import Plan
from gpurt.errors import Error
from gpurt.ir.graph import Graph, Operand
from gpurt.ir.types import DType, Shape
from gpurt.ops.program import ControlFlow, Program, blamed_on
from gpurt.ops.random import Keys
from gpurt.runtime.arena import Arena
from gpurt.runtime.device_arrays import Loans
from gpurt.runtime.feeds import Feeds
from gpurt.runtime.host_memory import loading
from gpurt.runtime.loaded_plan import LoadedPlan, prepare, release
from gpurt.runtime.outputs import owned_outputs
from gpurt.runtime.shape_history import ShapeHistory

MAX_SEGMENTS = 64  # kept compiled; the least recently used goes first
_SEGMENTS_PER_SPLIT = 4  # more, so that a model of many segments does not evict its own
# A generation loop passes through more lengths than that, in a cycle that would evict each plan
# before its next use. So each evicted plan that is wanted again makes room for itself, up to:
_MOST_GROWTH = 8  # times as many segments
_MOST_STEPS = 50_000  # in them all
RUNS_BEFORE_OWN_KERNELS = 200  # for a shape that made do with the kernels of others
_LARGEST_ON_HOST = 64  # elements; about what arithmetic on shapes and flags needs

# Runs one plan on its inputs. Tools pass their own, to look at every plan that a run goes through.
Execute = Callable[[LoadedPlan, Mapping[str, Any]], dict[str, Any]]


@dataclass(eq=False)
class Segment:
    binding: Binding
    plan: Plan | None  # None if the graph only works out a needed value, on the host
    fit: Fit = Fit.SIZES
    loaded: LoadedPlan | None = None
    runs: int = 0

    @property
    def deserves_own_kernels(self) -> bool:
        return self.fit is Fit.AVAILABLE and self.runs >= RUNS_BEFORE_OWN_KERNELS


class Runner:
    def __init__(self, compiler: Compiler, on_plan: Callable[[Plan], None] | None = None) -> None:
        self.compiler, self.arena, self._on_plan = compiler, Arena(), on_plan
        self._segments = OrderedDict[Hashable, Segment]()
        self._evicted = deque[int](maxlen=_MOST_GROWTH * MAX_SEGMENTS)  # the hashes of keys
        self._returns = 0  # of evicted segments
        self._keys, self._loans = Keys(), Loans()
        # By the place in a program at which segments start.
        self._histories = defaultdict[Hashable, ShapeHistory](ShapeHistory)

    def run(self, program: Program, feeds: Feeds, execute: Execute) -> dict[str, Any]:
        try:
            return owned_outputs(self._run(program, feeds, execute), feeds)
        finally:
            self._loans.hold(feeds, feeds.on_device)

    def _run(self, program: Program, feeds: Mapping[str, Any], execute: Execute) -> dict[str, Any]:
        values, known = dict(feeds), dict[str, Operand]()
        start, needed_values, key = 0, list[np.ndarray](), self._keys.next()
        while True:
            types = {name: (value.dtype, value.shape) for name, value in values.items()}
            segment = self.segment(program, types, known, start, needed_values)
            graph, end, values_used = segment.binding
            given = values | {RANDOM_KEY: key} if RANDOM_KEY in graph.inputs else values
            if segment.plan is None:
                needed_values.append(_evaluate_on_host(graph, given)[NEEDED_VALUE])
                continue
            computed = execute(self.load(segment), given)
            passed = {x: given[name] for name, x in graph.inputs.items()}
            known = {name: y for name, y in graph.outputs.items() if y.is_constant}
            values = {
                name: computed[name] if name in computed else passed[y]
                for name, y in graph.outputs.items()
                if not y.is_constant
            }
            if NEEDED_VALUE in values:
                start, needed_values = (
                    end,
                    [*needed_values[values_used:], _on_host(values.pop(NEEDED_VALUE))],
                )
                continue
            if end == len(program.statements):
                return {y.name: _look_up(y.name, values, known, program) for y in program.outputs}
            self._drive(program, end, values, known, execute)
            start, needed_values = end + 1, []

    def _drive(
        self,
        program: Program,
        position: int,
        values: dict[str, Any],
        known: Mapping[str, Operand],
        execute: Execute,
    ) -> None:
        statement = program.statements[position]
        assert isinstance(statement, ControlFlow)
        inputs = [
            _on_host(_look_up(name, values, known, program)) if name else None
            for name in statement.inputs
        ]

        def run_body(body: Program, feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
            return {name: _on_host(y) for name, y in self._run(body, feeds, execute).items()}

        with blamed_on(statement.source):
            results = statement.drive(run_body, inputs)
        values |= {name: y for name, y in zip(statement.outputs, results, strict=False) if name}

    def segment(
        self,
        program: Program,
        types: Mapping[str, tuple[DType, Shape]],
        known: Mapping[str, Operand] | None = None,
        start: int = 0,
        needed_values: Sequence[np.ndarray] = (),
    ) -> Segment:
        given = tuple((x.dtype, x.shape, x.tobytes()) for x in needed_values)
        key = (program, start, tuple(types.items()), tuple((known or {}).items()), given)
        segment = self._segments.get(key)
        if segment is None or segment.deserves_own_kernels:
            bind_to = functools.partial(
                bind,
                program,
                self.compiler.constants,
                known=known,
                start=start,
                needed_values=needed_values,
            )
            history = self._histories[program, start, len(needed_values)]
            with loading():
                segment = self._compiled(bind_to(types), Fit.VARIANT if segment else history.fit)
                self._keep(key, segment)
                for rare in history.add(types) if segment.plan else ():
                    with contextlib.suppress(Error):  # the model need not take such shapes
                        if plan := self._compiled(bind_to(rare), Fit.AVAILABLE).plan:
                            prepare(plan)
        self._segments.move_to_end(key)
        segment.runs += 1
        return segment

    def _keep(self, key: Hashable, segment: Segment) -> None:
        if segment.plan and self._on_plan:
            self._on_plan(segment.plan)
        self._finish()
        self._segments[key] = segment
        self._segments.move_to_end(key)
        self._returns += hash(key) in self._evicted
        while self._is_overfull():
            self._evicted.append(hash(self._segments.popitem(last=False)[0]))

    def _is_overfull(self) -> bool:
        least = MAX_SEGMENTS + _SEGMENTS_PER_SPLIT * (len(self._histories) - 1)
        if len(self._segments) <= least:
            return False
        steps = sum(len(x.plan.steps) for x in self._segments.values() if x.plan)
        most = min(least + self._returns, _MOST_GROWTH * least)
        return len(self._segments) > most or steps > _MOST_STEPS

    def _compiled(self, binding: Binding, fit: Fit) -> Segment:
        if asked := _host_part(binding.graph):
            return Segment(binding._replace(graph=asked), None)
        for backend in self.compiler.backends.values():
            backend.fit = fit
        return Segment(binding, self.compiler.compile(binding.graph), fit)

    def load(self, segment: Segment) -> LoadedPlan:
        if segment.loaded is None:
            assert segment.plan is not None
            if not self.arena.fits(segment.plan):
                self._finish()
                for other in self._segments.values():
                    if other.loaded is not None:
                        plan, other.loaded = other.loaded.plan, None  # first, in case of Ctrl-C
                        release(plan)
            segment.loaded = LoadedPlan(segment.plan, self.arena)
        return segment.loaded

    def _finish(self) -> None:
        """Work in flight may still use what is about to be freed."""
        for backend in self.compiler.backends.values():
            backend.finish()


def _host_part(graph: Graph) -> Graph | None:
    """The part that makes the graph's needed value, if it is arithmetic on shapes and flags."""
    if NEEDED_VALUE not in graph.outputs:
        return None
    part = Graph(graph.inputs, (), {NEEDED_VALUE: graph.outputs[NEEDED_VALUE]}).with_nodes(
        graph.nodes
    )
    cheap = all(
        node.op.only_moves or x.dtype.kind != "f" if x.size <= _LARGEST_ON_HOST else False
        for node in part.nodes
        for x in (*node.inputs, *node.outputs)
    )
    return part if cheap else None


def _evaluate_on_host(graph: Graph, values: Mapping[str, Any]) -> dict[str, np.ndarray]:
    arrays = {x: values[name] for name, x in graph.inputs.items()}

    def value_of(x: Operand) -> np.ndarray:
        return _on_host(arrays[x]) if x.value is None else x.value

    for node in graph.nodes:
        inputs = list(map(value_of, node.inputs))
        with blamed_on(node.sources[0]):
            results = evaluate(node.op, inputs, [y.type for y in node.outputs])
        arrays.update(zip(node.outputs, results, strict=True))
    # Copies, because a plan may keep the value as a constant.
    return {name: value_of(y).copy() for name, y in graph.outputs.items()}


def _look_up(
    name: str, values: Mapping[str, Any], known: Mapping[str, Operand], program: Program
) -> Any:
    return values[name] if name in values else (known.get(name) or program.constants[name]).value


def _on_host(array: Any) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else np.asarray(array.get())
