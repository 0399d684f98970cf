"""What a validation finds."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from gpurt.compiler.plan import Step
from gpurt.ir.dims import SizeClass, current
from gpurt.ir.types import Shape
from gpurt.validation.tolerance import Fault


@dataclass(frozen=True)
class StepResult:
    name: str
    op: str
    nodes: list[str]  # the model's nodes that it covers
    backend: str
    variant: str
    kernels: list[str]
    shapes: list[tuple[int, ...]]  # of its outputs, in which a fault's index counts
    error: float  # against the reference on the step's own inputs
    tolerance_used: float
    drift: float  # against the reference on the model's inputs
    fault: Fault | None

    @classmethod
    def of(
        cls, step: Step, error: float, tolerance_used: float, drift: float, fault: Fault | None
    ) -> "StepResult":
        what = (step.name, step.op, step.source_names, step.backend.name, step.task.name)
        shapes = [current(y.shape) for y in step.outputs]
        return cls(*what, step.task.kernel_files, shapes, error, tolerance_used, drift, fault)

    @property
    def ok(self) -> bool:
        return self.fault is None


@dataclass(frozen=True)
class OutputResult:
    name: str
    drift: float
    expected_error: float | None = None  # against another runtime's output, if one was given
    fault: Fault | None = None

    @property
    def ok(self) -> bool:
        return self.fault is None


@dataclass(frozen=True)
class RewriteResult:
    name: str  # of the pass, or of its rule
    nodes: list[str]  # the model's nodes that it replaced
    fault: Fault | None = None

    @property
    def ok(self) -> bool:
        return self.fault is None


@dataclass(frozen=True)
class Failure:
    """A step that failed, and the inputs on which it did."""

    step: Step
    values: list[np.ndarray]
    size_class: SizeClass
    sizes: Mapping[str, int]  # in that run


@dataclass(frozen=True)
class Coverage:
    """The inputs' shapes that were tried, of a model with open sizes."""

    checked: list[dict[str, Shape]] = field(default_factory=list)  # the given ones come first
    refused: list[dict[str, Shape]] = field(default_factory=list)  # by the model itself
    bounds: dict[str, tuple[int, int]] = field(default_factory=dict)  # of each size, in all classes


@dataclass(frozen=True)
class Tried:
    """What was done beyond running each step on the given inputs."""

    quick: bool = True
    families: list[str] = field(default_factory=list)  # on which some step ran
    sanitizers: dict[str, str] = field(default_factory=dict)  # and what each cannot see
    sanitized_in_part: list[str] = field(default_factory=list)  # the first and last workgroups
    not_sanitized: list[str] = field(default_factory=list)  # steps that the tool cannot compile


@dataclass(frozen=True, repr=False)
class Validation:
    """Is true if all is well. `print` gives the verdict."""

    steps: list[StepResult]
    outputs: list[OutputResult]
    devices: dict[str, str]  # the name of each backend's device
    precision: str | None
    _first_failure: Failure | None = field(default=None, compare=False)
    keep_fp32: list[str] = field(default_factory=list)  # keys that cure an overflow or a drift
    _coverage: Coverage = field(default_factory=Coverage)
    tried: Tried = field(default_factory=Tried)
    rewrites: list[RewriteResult] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return all(x.ok for part in (self.steps, self.rewrites, self.outputs) for x in part)

    @property
    def _failed_shapes(self) -> dict[str, Shape] | None:
        """No other shape is tried after one has failed."""
        return self._coverage.checked[-1] if self._coverage.checked and not self.ok else None

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "devices": self.devices,
            "precision": self.precision,
            "keep_fp32": self.keep_fp32,
            "shapes": self._coverage.checked,
            "failed_shapes": self._failed_shapes,
            "refused_shapes": self._coverage.refused,
            "size_bounds": self._coverage.bounds,
            "tried": asdict(self.tried),
            "steps": [asdict(step) | {"ok": step.ok} for step in self.steps],
            "rewrites": [asdict(x) | {"ok": x.ok} for x in self.rewrites],
            "warnings": self.warnings,
            "outputs": [asdict(y) | {"ok": y.ok} for y in self.outputs],
        }

    def __repr__(self) -> str:
        from gpurt.validation.verdict import verdict

        return verdict(self)
