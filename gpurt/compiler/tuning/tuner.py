"""Gives each step the kernel variant that was fastest when it was measured."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from gpurt.backends.base import Task
from gpurt.compiler.plan import Step, Transfer
from gpurt.compiler.tuning.measurements import MeasurementFile, digest, stored_name
from gpurt.compiler.tuning.timing import time_tasks
from gpurt.ir.dims import at_bound, dims_in, maximum
from gpurt.ir.types import BOOL, FLOAT32
from gpurt.ops.attention import Attention
from gpurt.tensor.descriptor import Descriptor, Layout
from gpurt.tensor.tensor import Tensor

_MOST_VARIANTS = 8  # each must be compiled, and one that ranks lower hardly ever wins
_CLEAR_WIN = 0.97  # of the heuristic's time; a smaller gain may be noise


class Tuner:
    """Choices in the cache always apply. With `measure`, it also makes those that are missing."""

    def __init__(self, measure: bool) -> None:
        self._measure = measure
        self.file = MeasurementFile("tunings", 1, lambda name: isinstance(name, str))

    def tune(self, steps: Sequence[Step]) -> None:
        unknown: dict[Step, list[Task]] = {}
        for step in steps:
            if isinstance(step.task, Transfer) or self._apply_choice(step) or not self._measure:
                continue
            if len(variants := variants_of(step)) > 1:
                unknown[step] = variants
        for backend in dict.fromkeys(step.backend for step in unknown):
            backend.prepare(
                [v for step in unknown if step.backend is backend for v in unknown[step]]
            )
        try:
            for step, variants in unknown.items():
                if not self._apply_choice(step):  # a twin may have been measured by now
                    step.task = _fastest(step, variants)
                    self.file.put(step.backend, _key(step), step.task.name)
        finally:
            self.file.save()

    def _apply_choice(self, step: Step) -> bool:
        """False if there is none, or if the chosen variant no longer exists."""
        choices = self.file.of(step.backend)
        name = choices.get(_key(step)) if choices else None
        if name is None:
            return False
        name = stored_name(name)
        if name != stored_name(step.task.name):
            tasks = step.backend.tasks(step.node, step.inputs, step.outputs)
            step.task = next((x for x in tasks if stored_name(x.name) == name), step.task)
        return bool(name == stored_name(step.task.name))


def variants_of(step: Step) -> list[Task]:
    """Those that are worth measuring. The heuristic's choice comes first."""
    return step.backend.tasks(step.node, step.inputs, step.outputs)[:_MOST_VARIANTS]


def _fastest(step: Step, variants: Sequence[Task]) -> Task:
    seconds = time_tasks(step, variants)
    best = min(range(len(variants)), key=seconds.__getitem__)
    return variants[best if seconds[best] < _CLEAR_WIN * seconds[0] else 0]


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
