"""Compiles a segment once for each size class that reaches it, and keeps the plans."""

import logging
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar, cast

from gpurt.compiler.bind import NEEDED_VALUE, Binding, bind
from gpurt.compiler.pipeline import Compiler
from gpurt.compiler.plan import Plan
from gpurt.errors import UnsupportedError
from gpurt.ir import polynomials as poly
from gpurt.ir.dims import SizeClass, SizeIsFixedError, size_of
from gpurt.ir.graph import Graph, Operand
from gpurt.ir.mapped_files import unchanged
from gpurt.ir.polynomials import Interval
from gpurt.ops.builder import NeededValue, SizeList
from gpurt.ops.program import Program
from gpurt.runtime.arena import Arena
from gpurt.runtime.host_memory import files_of, loading
from gpurt.runtime.host_values import host_part
from gpurt.runtime.loaded_plan import LoadedPlan, prepare, release
from gpurt.runtime.size_classes import Sizes, Types, class_of
from gpurt.runtime.wide_classes import widened

log = logging.getLogger("gpurt")
_Known = TypeVar("_Known")

MAX_SEGMENTS = 256  # beyond those that the load compiled; the least recently used goes first
# Each value that the host works out binds the segment again from its start, so it ends after:
_MOST_HOST_VALUES = 16


class Start(NamedTuple):
    """All that a segment depends on, apart from its size class. Sizes are without their class."""

    program: Program
    position: int
    types: Types
    known: dict[str, Operand | SizeList]
    needed_values: tuple[NeededValue, ...]
    stop: int | None = None  # the statements from here on may read values that it lacks

    def names(self) -> frozenset[str]:
        lists = [
            x.entries for x in (*self.known.values(), *self.needed_values) if type(x) is SizeList
        ]
        sizes = (n for own in (*(shape for _, shape in self.types.values()), *lists) for n in own)
        return frozenset().union(*(poly.names(n) for n in sizes if type(n) is tuple))


@dataclass(eq=False)
class Segment:
    program: Program
    binding: Binding
    plan: Plan | None  # None if the host works out a needed value, or the start's stop is too near
    size_class: SizeClass
    wider: dict[str, Interval] | None = None  # the bounds of the segment that serves in its place
    loaded: LoadedPlan | None = None
    has_weights: bool = False  # on the device, where they stay even if it is unloaded

    def __post_init__(self) -> None:
        """What it leaves for the next segment."""
        self.types: Types = {}
        self.known: dict[str, Operand | SizeList] = {}
        for name, y in self.binding.graph.outputs.items():
            if y.sizes is not None:
                self.known[name] = SizeList(y.dtype, y.shape, tuple(map(size_of, y.sizes)))
            elif y.is_constant:
                self.known[name] = y
            else:
                self.types[name] = (y.dtype, tuple(map(size_of, y.shape)))
        self._fed = {name: x.fed for name, x in self.binding.graph.inputs.items() if x.fed}

    def fed_inputs(self) -> dict[str, Any]:
        return {name: compute() for name, compute in self._fed.items()}


class Segments:
    def __init__(self, compiler: Compiler, on_plan: Callable[[Plan], None] | None = None) -> None:
        self.compiler, self.arena, self._on_plan = compiler, Arena(), on_plan
        self.main: Program | None = None
        self.maxima: Mapping[str, int] = {}
        self.capacity, self.plans_built = MAX_SEGMENTS, 0
        self.is_loading = True  # after that, compiling holds up a run, and so is logged
        self._by_start: dict[Hashable, list[Segment]] = {}  # those of one start differ in guards
        self._places: set[Hashable] = set()  # one run may need a segment at each
        self._by_use = OrderedDict[Segment, Hashable]()

    def all(self) -> list[Segment]:
        return list(self._by_use)

    def at(self, start: Start, sizes: Sizes) -> Segment:
        values = {name: sizes[name] for name in sorted(start.names())} if sizes else {}
        bounds = {name: class_of(name, value, self.maxima) for name, value in values.items()}
        segment = self._within(start, bounds, values, may_widen=True)
        if segment.wider:
            return self._within(start, segment.wider, values, may_widen=False)
        return segment

    def _within(
        self, start: Start, bounds: dict[str, Interval], values: dict[str, int], may_widen: bool
    ) -> Segment:
        program, position, types, known, needed_values, stop = start
        key = (
            program,
            position,
            *(tuple(x.items()) for x in (types, known, bounds)),
            needed_values,
            stop,
            may_widen,
        )
        rivals = self._by_start.get(key, ())
        for segment in rivals:
            if segment.size_class.admits(values):
                self._by_use.move_to_end(segment)
                if segment.size_class.values != values:
                    segment.size_class.values = values
                return segment
        self._places.add((program, position, len(needed_values), stop, may_widen))
        with loading(), unchanged(files_of(program)):
            segment = self._compiled(start, SizeClass(bounds, values), may_widen)
        if segment.plan and not self.is_loading:
            _log_why(start, segment.size_class, [rival.size_class for rival in rivals])
        self._keep(key, segment)
        return segment

    def _keep(self, key: Hashable, segment: Segment) -> None:
        self.plans_built += segment.plan is not None
        if segment.plan and self._on_plan:
            self._on_plan(segment.plan)
        self._by_start.setdefault(key, []).append(segment)
        self._by_use[segment] = key
        if len(self._by_use) > max(self.capacity, 2 * len(self._places)):
            self.finish()
            oldest, key = self._by_use.popitem(last=False)
            self._by_start[key].remove(oldest)
            if not self._by_start[key]:
                del self._by_start[key]

    def _compiled(self, start: Start, size_class: SizeClass, may_widen: bool) -> Segment:
        while True:
            try:
                return self._compiled_for(start, size_class, may_widen)
            except SizeIsFixedError as signal:
                size_class = size_class.fixing(signal.args)
            except Exception as error:
                # With plain numbers, a bad shape gets its message and a huge one may fit.
                if not size_class.varies:
                    raise
                obstacle = f"{type(error).__name__}: {error}"
                size_class = size_class.fixing(size_class.values, obstacle)

    def _compiled_for(self, start: Start, size_class: SizeClass, may_widen: bool) -> Segment:
        def in_class(x: _Known) -> _Known:
            if not isinstance(x, SizeList):
                return x
            return cast(_Known, x._replace(entries=tuple(map(size_class.dim, x.entries))))

        program, position, types, known, needed_values, stop = start
        inputs = {
            name: (t, tuple(map(size_class.dim, shape))) for name, (t, shape) in types.items()
        }
        known = {name: in_class(x) for name, x in known.items()}
        needed_values = tuple(map(in_class, needed_values))
        constants = self.compiler.constants
        binding = bind(program, constants, inputs, known, position, needed_values, stop)
        part = binding.graph if binding.end == stop else None
        if NEEDED_VALUE in binding.graph.outputs and len(needed_values) < _MOST_HOST_VALUES:
            part = host_part(binding.graph)
        if part:
            size_class.seal()
            return Segment(start.program, binding._replace(graph=part), None, size_class)
        if may_widen and (wider := widened(binding.graph, size_class)):
            size_class.seal()
            unbuilt = binding._replace(graph=Graph({}, (), {}))
            return Segment(start.program, unbuilt, None, size_class, wider)
        # A body's names are its own, and none of them is the state.
        compiler = self.compiler if program is self.main else replace(self.compiler, state={})
        plan = compiler.compile(binding.graph, size_class)
        if size_class.varies:
            _refuse_wasteful(plan)
        prepare(plan)
        size_class.seal()
        return Segment(start.program, binding, plan, size_class)

    def load(self, segment: Segment) -> LoadedPlan:
        if segment.loaded is None:
            assert segment.plan is not None
            if not self.arena.fits(segment.plan):
                self.unload()
            with unchanged(() if segment.has_weights else files_of(segment.program)):
                loaded = LoadedPlan(segment.plan, self.arena)
            segment.loaded, segment.has_weights = loaded, True
        return segment.loaded

    def unload(self) -> None:
        """Drops the recordings, whose addresses are about to change."""
        self.finish()
        for segment in self._by_use:
            if segment.loaded is not None:
                plan, segment.loaded = segment.loaded.plan, None  # first, in case of Ctrl-C
                release(plan)

    def finish(self) -> None:
        """Work in flight may still use what is about to be freed."""
        for backend in self.compiler.backends.values():
            backend.finish()


def _refuse_wasteful(plan: Plan) -> None:
    for name, sizes in plan.memory.buffer_bytes.items():
        if 0 < plan.backends[name].info.memory_bytes < 2 * sum(sizes):
            raise UnsupportedError(f"its bounds would take over half of the memory of {name}")


def _log_why(start: Start, size_class: SizeClass, rivals: list[SizeClass]) -> None:
    bounds = ", ".join(f"{name} of {a} to {b}" for name, (a, b) in size_class.bounds.items())
    why = f"no plan served {bounds}" if bounds else "it had not come this way with these shapes"
    for rival in rivals[-1:]:
        guard, (name, op_type) = rival.first_failure(size_class.values)
        why = f"{op_type} node {name!r} had a plan only for {guard}"
    later = start.program.statements[start.position :][: start.position > 0]
    where = "".join(f" from the node {statement.source.name!r} on" for statement in later)
    log.info("A run compiled a plan%s, because %s", where, why)
