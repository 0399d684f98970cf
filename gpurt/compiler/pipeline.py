"""The passes, in order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpurt.backends.base import Backend
from gpurt.compiler.layout.formats import choose_layouts
from gpurt.compiler.layout.precision import Exemptions
from gpurt.compiler.layout.state import StateFormat, state_tensors
from gpurt.compiler.layout.steps import Steps
from gpurt.compiler.layout.sub_tensors import assign_tensors
from gpurt.compiler.memory.lifetimes import plan_memory
from gpurt.compiler.plan import Plan, Step
from gpurt.compiler.rewrites.fuse import fuse
from gpurt.compiler.rewrites.simplify import simplify
from gpurt.compiler.schedule.concurrency import best_executor, must_overlap
from gpurt.compiler.schedule.costs import Costs
from gpurt.compiler.schedule.measured import propose_schedules
from gpurt.compiler.schedule.priority import force_placements, schedule_by_priority
from gpurt.compiler.tuning.tuner import Tuner
from gpurt.ir.dims import SizeClass
from gpurt.ir.graph import Graph, Operand
from gpurt.ops.builder import Constants


@dataclass(frozen=True)
class Compiler:
    backends: Mapping[str, Backend]  # all that the preference or a placement names
    preference: Sequence[str]
    constants: Constants
    placement: Mapping[str, str] = field(default_factory=dict)
    executor: str | None = None
    planner: str = "reuse"
    tuner: Tuner | None = None
    costs: Costs | None = None  # for the measured scheduler
    exemptions: Exemptions | None = None  # None if no precision is asked for
    state: Mapping[str, StateFormat] = field(default_factory=dict)  # by input

    def compile(self, graph: Graph, size_class: SizeClass | None = None) -> Plan:
        size_class = size_class or SizeClass({}, {})
        graph = self.checked(force_placements(self.checked(graph), self.placement))
        graph = self.checked(simplify(graph, self.constants))
        graph, in_fp32 = self.exemptions.mark(graph) if self.exemptions else (graph, set())
        by_priority = schedule_by_priority(graph, self.backends, self.preference)
        if self.costs is None or len(self.preference) == 1:
            return self._plan(by_priority, in_fp32, size_class)
        try:
            schedules = propose_schedules(
                graph, self.backends, self.preference, self.constants, self.costs
            )
            return self.costs.fastest([self._plan(x, in_fp32, size_class) for x in schedules])
        finally:
            self.costs.file.save()

    def _plan(self, scheduled: Graph, in_fp32: set[Operand], size_class: SizeClass) -> Plan:
        graph = self.checked(fuse(self.checked(scheduled), self.constants))
        layouts = choose_layouts(graph, self.backends, in_fp32)
        tensors = assign_tensors(graph, layouts, state_tensors(graph, self.state))
        made = Steps(graph, self.backends, tensors, self.state)

        def planned(steps: Sequence[Step]) -> Plan:
            executor = self.executor or best_executor(steps)
            memory = plan_memory(
                steps,
                made.inputs.values(),
                made.outputs.values(),
                self.backends,
                in_order=executor == "linear",
                planner=self.planner,
                thrifty=self.executor is None and not must_overlap(steps),
            )
            parts = made.inputs, made.outputs, list(steps)
            return Plan(graph, self.backends, *parts, executor, memory, size_class, made.appended)

        if self.tuner:
            self.tuner.tune(made.steps, planned)
        return self.checked_plan(planned(made.steps))

    def checked(self, graph: Graph) -> Graph:
        """Tests replace this with the verifier."""
        return graph

    def checked_plan(self, plan: Plan) -> Plan:
        """Tests replace this with the plan verifier."""
        return plan
