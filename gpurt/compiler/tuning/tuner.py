"""Gives each step the kernel variant that was fastest when it was measured."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import zip_longest

from gpurt.backends.base import Backend, Task
from gpurt.backends.measurements import MeasurementFile, current_name, digest
from gpurt.compiler.plan import Plan, Step, Transfer
from gpurt.compiler.tuning.rehearsal import rehearsal
from gpurt.compiler.tuning.timing import time_tasks
from gpurt.ir.dims import at_bound, dims_in, maximum
from gpurt.ir.types import BOOL, FLOAT32
from gpurt.ops.attention import Attention
from gpurt.tensor.descriptor import Descriptor, Layout
from gpurt.tensor.tensor import Tensor

log = logging.getLogger("gpurt")

_MOST_VARIANTS = 8  # each must be compiled, and one that ranks lower hardly ever wins
_MOST_CONTENDERS = 2  # of a step, that get a turn in the whole plan
_PROMISING = 1.02  # of the heuristic's time alone; cold caches may still turn such a variant's luck
_REHEARSED = "{} in a plan"  # the key that says that a choice has been made within its plan


class Tuner:
    """Choices in the cache always apply. With `measure`, it also makes those that are missing.

    A variant must win within its whole plan. Alone, with warm caches, it only qualifies for that.
    """

    def __init__(self, measure: bool) -> None:
        self._measure, self._has_warned = measure, False
        self.file = MeasurementFile("tunings", 1, lambda name: isinstance(name, str))

    def tune(self, steps: Sequence[Step], planned: Callable[[Sequence[Step]], Plan]) -> None:
        twins = defaultdict[tuple[Backend, str], list[int]](list)
        for position, step in enumerate(steps):
            if not (isinstance(step.task, Transfer) or self._apply_choice(step)) and self._measure:
                twins[step.backend, _key(step)].append(position)
        if not twins:
            return
        plan = planned([replace(step) for step in steps])  # planning adds to a step's `after`
        try:
            for backend in dict.fromkeys(backend for backend, _ in twins):
                own = {key: places for (x, key), places in twins.items() if x is backend}
                choices = _best_choices(plan, backend, own.values())
                for key, places in own.items():
                    if plan.steps[places[0]] in choices:
                        for place in places:
                            steps[place].task = choices[plan.steps[place]]
                        for stored in (key, _REHEARSED.format(key)):
                            self.file.put(backend, stored, steps[places[0]].task.name)
        finally:
            self.file.save()

    def _apply_choice(self, step: Step) -> bool:
        """False if there is none, if its variant no longer exists, or if it is to be made again."""
        choices = self.file.of(step.backend)
        if not choices:
            return False
        name = choices.get(key := _key(step))
        is_rehearsed = choices.get(_REHEARSED.format(key)) == name
        if name is None or (self._measure and not is_rehearsed):
            return False
        name = current_name(name)
        task = step.task
        if name != task.name:
            task = step.backend.task_named(name, step.node, step.inputs, step.outputs) or task
        if not (is_rehearsed or task is step.task or self._has_warned):
            log.warning("An earlier release tuned this model; `gpurt tune` may make it faster")
            self._has_warned = True
        step.task = task
        return name == task.name


def _best_choices(plan: Plan, backend: Backend, twins: Iterable[Sequence[int]]) -> dict[Step, Task]:
    """For the steps that have several variants. Twins change together."""
    groups = [[plan.steps[place] for place in places] for places in twins]
    variants = {step: variants_of(step) for group in groups for step in group}
    groups = [group for group in groups if len(variants[group[0]]) > 1]
    backend.prepare([task for group in groups for task in variants[group[0]]])
    trials = [
        {step: variants[step][rank] for step in group}
        for group in groups
        for rank in _contenders(group[0], variants[group[0]])
    ]
    best = default = {step: step.task for group in groups for step in group}
    if not trials:
        return default
    with rehearsal(plan, backend, [task for x in trials for task in x.values()]) as is_faster:
        for trial in trials:
            best = best | trial if is_faster(best | trial, best) else best
        return best if best is default or is_faster(best, default) else default


def variants_of(step: Step) -> list[Task]:
    """Those that are worth measuring. The heuristic's choice comes first."""
    return step.backend.tasks(step.node, step.inputs, step.outputs)[:_MOST_VARIANTS]


def _contenders(step: Step, variants: Sequence[Task]) -> list[int]:
    seconds = time_tasks(step, variants)
    ranks = sorted(range(1, len(variants)), key=seconds.__getitem__)[:_MOST_CONTENDERS]
    return [rank for rank in ranks if seconds[rank] < _PROMISING * seconds[0]]


def _key(step: Step) -> str:
    tensors = [(t.descriptor, t.value is not None) for t in (*step.inputs, *step.outputs)]
    if isinstance(step.node.op, Attention) and step.inputs[-1].dtype == BOOL:
        tensors[3:-1] = [_one_mask(step.inputs[3:])]
    varying = tuple(dims_in(tuple(tensors)))
    sizes = (False, at_bound(varying)) if varying else (True,)
    key = f"{step.op} {digest(step.node.op, tensors, *sizes)}"
    # In tf32, a GEMM that keeps fp32 has the same tensors as its twin, and other variants.
    return f"{key} fp32" if step.node.keeps_fp32 and step.node.op.head.matrix_inputs else key


def _one_mask(masks: Sequence[Tensor]) -> tuple[Descriptor, bool]:
    """Stored tunings know attention's flags, and any addend beside them, as one mask of floats."""
    if len(masks) == 1:
        return replace(masks[0].descriptor, dtype=FLOAT32), masks[0].value is not None
    sizes = zip_longest(*(x.shape[::-1] for x in masks), fillvalue=1)
    shape = tuple(maximum(*pair) for pair in sizes)[::-1]
    descriptor = Layout(tuple(range(len(shape)))).describe(FLOAT32, shape)
    return descriptor, all(x.value is not None for x in masks)
