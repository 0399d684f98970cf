"""Checks a plan's rewrites: on input families, and on the model's own values if those drift."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from gpurt.errors import InputError, ModelError
from gpurt.ir.dims import current
from gpurt.ir.graph import Graph, Node, Operand
from gpurt.ir.types import is_float
from gpurt.ops.elementwise import Elementwise
from gpurt.ops.views import View
from gpurt.runtime.progress import show_progress
from gpurt.validation.definitions import Evaluation, defining_nodes
from gpurt.validation.drift import in_fp32
from gpurt.validation.families.domains import domains_of
from gpurt.validation.families.reach import Reach
from gpurt.validation.families.values import (
    MASKS,
    NOT_FINITE,
    OFFSETS,
    RANDOM,
    InputDomain,
    family_inputs,
)
from gpurt.validation.results import RewriteResult
from gpurt.validation.rewrites.equivalence import difference
from gpurt.validation.rewrites.regions import Region, regions_between
from gpurt.validation.tolerance import Fault

# Those that tell formulas apart. Large values would only show their different overflows.
_FAMILIES = (RANDOM, *OFFSETS, "tiny values", "ties", "integer ends", *NOT_FINITE, *MASKS)
_FOR_LARGE_REGIONS = (RANDOM, "tiny values", "NaN")
_MOST_ELEMENTS = 1 << 16  # of a small region's tensors; a thousand FLOPs count as one


class RewriteChecks:
    def __init__(self, reach: Reach) -> None:
        self._reach, self._outlines = reach, set[Hashable]()
        self._regions: dict[Graph, list[tuple[str, Region]]] = {}
        self._results: dict[Hashable, RewriteResult] = {}

    @property
    def results(self) -> list[RewriteResult]:
        return list(self._results.values())

    def on_families(self, graph: Graph) -> None:
        """Once for each graph."""
        if graph in self._regions:
            return
        regions = self._regions_of(graph)
        for name, region in show_progress(regions, len(regions), "Checking rewrites"):
            self._keep(name, region, next(self._family_faults(region), None))

    def on_values(self, graph: Graph, inputs: Mapping[str, np.ndarray]) -> Fault | None:
        """Gives a fault if the graph differs from the model, and no rewrite is to blame."""
        known = {x: inputs[name] for name, x in graph.inputs.items()}
        named = self._regions_of(graph)
        model = defining_nodes(graph.outputs.values(), known) or []
        regions = [*(region for _, region in named), *regions_between(model, graph.nodes)]
        wanted = [x for region in regions for x in region.inputs]
        ideal = Evaluation(known, wanted, lambda value: value, in_fp32)
        for position, region in enumerate(regions):
            fault = difference(region, {x: ideal.take(x) for x in region.inputs})
            if position < len(named):
                self._keep(named[position][0], region, fault)
            elif fault and all(result.ok for result in self.results):
                names = ", ".join(region.source_names)
                message = f"the plan does not compute what {names} do: {fault.message}"
                return Fault("drift", message)
        return None

    def _regions_of(self, graph: Graph) -> list[tuple[str, Region]]:
        if graph not in self._regions:
            self._regions[graph] = [
                (rewrite.name_at(y for y, _ in region.results), region)
                for rewrite in graph.history
                for region in regions_between(rewrite.before, rewrite.after)
            ]
        return self._regions[graph]

    def _keep(self, name: str, region: Region, fault: Fault | None) -> None:
        key = (name, *region.source_names)
        if key not in self._results or self._results[key].ok:
            self._results[key] = RewriteResult(name, region.source_names, fault)

    def _family_faults(self, region: Region) -> Iterator[Fault]:
        """A region like an earlier one differs from it in its constants, and gets one family."""
        nodes = [*region.before, *region.after]
        outline = tuple((node.op, *node.input_types) for node in nodes)
        work = max(current(n.outputs[0].size + n.flops // 1000) for n in nodes)
        families: Sequence[str] = _FAMILIES if work <= _MOST_ELEMENTS else _FOR_LARGE_REGIONS
        families = (RANDOM,) if outline in self._outlines else families
        self._outlines.add(outline)
        domains = [self._domain(x, region.after, families) for x in region.inputs]
        likes = [np.broadcast_to(np.zeros((), x.dtype), current(x.shape)) for x in region.inputs]
        for family, values in family_inputs(likes, domains):
            try:
                fault = difference(region, dict(zip(region.inputs, values, strict=True)))
            except (InputError, ModelError):  # the model's own nodes refuse such values
                continue
            if fault:
                yield replace(fault, family=family)

    def _domain(self, x: Operand, nodes: Sequence[Node], families: Sequence[str]) -> InputDomain:
        """That of the op which the operand goes into, if it is the op's kind of value."""
        domain, derived = InputDomain(), {x}
        for node in nodes:
            position = next((i for i, y in enumerate(node.inputs) if y in derived), None)
            if position is not None and isinstance(node.op, View | Elementwise):
                derived.update(node.outputs)
            elif position is not None:
                own = domains_of(node.op, node.input_types)[position]
                alike = is_float(x.dtype) == is_float(node.inputs[position].dtype)
                domain = own if alike and own.families and not own.sizes else domain
                break
        span = self._reach.of(x)
        allowed = tuple(name for name in domain.families if name in families)
        return replace(domain, families=allowed, low=span.low, high=span.high, nan=span.nan)
