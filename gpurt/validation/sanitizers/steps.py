"""Gives each distinct launch of a validation to its backend's sanitizer."""

from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np

from gpurt.backends.base import Backend
from gpurt.compiler.plan import Step
from gpurt.validation.families.domains import with_bad_indices
from gpurt.validation.sanitizers.sanitizer import Report, Sanitizer
from gpurt.validation.sanitizers.tools import Tool


class StepSanitizers:
    def __init__(self, backends: Iterable[Backend]) -> None:
        """It refuses at once if a tool is missing, or if no backend runs kernels."""
        given = list(backends)
        devices = [backend for backend in given if backend.name != "cpu"] or given
        self._sanitizers = {backend.name: Sanitizer(backend) for backend in devices}
        self._steps: dict[str, dict[Hashable, Step]] = {name: {} for name in self._sanitizers}

    def add(self, launch: Hashable, step: Step, values: Sequence[np.ndarray]) -> None:
        name = step.backend.name
        if step.task.kernel_files and launch not in self._steps[name]:
            self._steps[name][launch] = step
            values = with_bad_indices(step.node, values)
            self._sanitizers[name].add(step.task, step.inputs, values, step.node.flops)

    def reports(self) -> Iterator[tuple[Tool, Step, Report]]:
        for name, sanitizer in self._sanitizers.items():
            for step, report in zip(self._steps[name].values(), sanitizer.reports(), strict=True):
                yield sanitizer.tool, step, report
