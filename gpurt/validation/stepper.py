"""Takes a plan through its steps one at a time, and judges each."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpurt.compiler.plan import Plan, Step, Transfer
from gpurt.ir.dims import current
from gpurt.ir.types import FLOAT16, FLOAT32, float_limits, is_float, is_narrow_float
from gpurt.ops.reduce import Softmax
from gpurt.runtime.loaded_plan import LoadedPlan
from gpurt.runtime.progress import show_progress
from gpurt.tensor.tensor import ConstantTensor, RootTensor, Tensor
from gpurt.validation.definitions import expected_outputs
from gpurt.validation.drift import Drift
from gpurt.validation.families.reach import Reach
from gpurt.validation.families.trials import FamilyTrials
from gpurt.validation.results import Failure, StepResult
from gpurt.validation.rewrites.check import RewriteChecks
from gpurt.validation.rounding.estimate import Estimate
from gpurt.validation.sanitizers.steps import StepSanitizers
from gpurt.validation.tolerance import (
    BEYOND_FP16,
    Fault,
    compare,
    count_of,
    index_of_largest,
    largest_finite,
    relative_error,
)
from gpurt.validation.trial import KernelCrashError, Trial, bits

_VISITS_CHECKED = 4  # of a plan that a loop runs again and again
_REPLAYS = 3
_USUAL_DRIFT = {False: 1e-4, True: 5e-3}  # by whether a plan stores narrow floats
_LARGEST_FP16 = float(np.finfo(FLOAT16).max)


class OverflowFoundError(Exception):
    """Ends a run that only asks whether fp16 overflows."""


class Stepper:
    """An `Execute` for the runner. It sees every plan that a run goes through."""

    def __init__(
        self,
        until_overflow: bool = False,
        quick: bool = True,
        sanitizers: StepSanitizers | None = None,
    ) -> None:
        """Unless `quick`, each distinct launch runs on its input families too."""
        self.quick, self.families = quick, set[str]()  # those that some step ran on
        self._reach, self._launches = Reach(), set[Hashable]()
        self.results: dict[Step, StepResult] = {}
        self._sanitizers = sanitizers
        self.rewrites = RewriteChecks(self._reach)
        self.first_failure: Failure | None = None
        self.first_nan: str | None = None  # the step in which one first came out
        self.plan_fault: Fault | None = None
        self.overflowed, self._until_overflow = False, until_overflow
        self.beyond_fp16: dict[Step, None] = {}  # those that touch such a value, however stored
        self._visits = Counter[Plan]()
        self._ideals: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def begin_run(self) -> None:
        """It keeps its findings."""
        self._visits.clear()
        self._ideals.clear()

    @property
    def plans(self) -> list[Plan]:
        """Those of the latest run."""
        return list(self._visits)

    def ideal(self, array: np.ndarray) -> np.ndarray:
        """What the reference, run from the model's inputs, has in place of a plan's output."""
        return self._ideals.get(id(array), (array, array))[1]

    def __call__(self, loaded: LoadedPlan, values: Mapping[str, Any]) -> dict[str, Any]:
        plan = loaded.plan
        self._visits[plan] += 1
        if self._visits[plan] > _VISITS_CHECKED and self.first_failure is None:
            outputs = loaded.run(values)
            # A value may grow from turn to turn, so the turn in which it overflows is checked too.
            if _all_finite(outputs.values()) or not _all_finite(values.values()):
                return outputs
        starts = {name: self.ideal(values[name]) for name in plan.graph.inputs}
        drift, memory = Drift(plan, values, starts), _HostMemory(plan)
        for name, tensor in plan.inputs.items():
            memory.write(tensor, values[name])
        for step in show_progress(plan.steps, len(plan.steps), "Validating steps"):
            self._judge(plan, step, memory, drift)
        outputs = {name: memory.read(tensor).copy() for name, tensor in plan.outputs.items()}
        drifted = 0.0
        for name, array in outputs.items():
            ideal, miswired = drift.of_output(name, array)
            self._ideals[id(array)] = (array, ideal)
            self.plan_fault = self.plan_fault or miswired
            drifted = max(drifted, relative_error(array, ideal))
        if not self.quick:
            self.rewrites.on_families(plan.graph)
        is_narrow = any(is_narrow_float(y.dtype) for step in plan.steps for y in step.outputs)
        suspect = drifted > _USUAL_DRIFT[is_narrow] or self.first_failure is not None
        if suspect and not self._until_overflow and self._visits[plan] == 1:
            unexplained = self.rewrites.on_values(plan.graph, starts)
            self.plan_fault = self.plan_fault or unexplained
        # A kernel that is known to be faulty is not let loose on the arena.
        if self.first_failure is None:
            self.plan_fault = self.plan_fault or _replay_fault(loaded, values, outputs)
        return outputs

    def _judge(self, plan: Plan, step: Step, memory: "_HostMemory", drift: Drift) -> None:
        pairs = zip(step.node.inputs, step.inputs, strict=True)
        values = [memory.read(tensor) if x.value is None else x.value for x, tensor in pairs]
        if self._sanitizers:
            self._sanitizers.add(launch_key(step), step, values)
        trial = Trial(plan.backends, step.inputs, values, step.outputs)
        try:
            actuals, fault = trial.run(step.backend, step.task)
        except KernelCrashError as crash:
            fault = Fault("crash", f"{crash}; later steps were not checked")
            self.results[step] = StepResult.of(step, np.inf, np.inf, np.inf, fault)
            raise
        step.backend.request_faults()
        step.backend.finish()
        step.backend.raise_faults()  # a bad index is the input's fault
        expected = expected_outputs(step, values)
        comparisons = [
            compare(actual, wanted, spare_masks=_feeds_softmax_only(plan, tensor))
            for actual, wanted, tensor in zip(actuals, expected, step.outputs, strict=True)
        ]
        fault = fault or next((c.fault for c in comparisons if c.fault), None)
        fault = fault and (_overflowing_input(step, values, actuals) or fault)
        # Later steps get sound inputs, so that one bad kernel gives one failing row.
        passed_on = list(map(_storable, expected, step.outputs)) if fault else actuals
        miswired = drift.check_inputs(step, values)
        drifted = drift.of_step(step, actuals, passed_on)
        overflows = fault is not None and fault.kind == "fp16 overflow"
        self.overflowed |= overflows
        if overflows and self._until_overflow:
            raise OverflowFoundError
        if overflows or drift.largest > _LARGEST_FP16:
            self.beyond_fp16[step] = None
        stopped, failed_on = None, values
        if not (fault or self.quick) and (trials := self._family_trials(plan, step, values)):
            _, fault, failed_on = next(trials.findings([step.task]), (None, None, values))
            self.families.update(trials.tried)
            stopped = trials.crash
        result = StepResult.of(
            step,
            max(c.error for c in comparisons),
            max(c.tolerance_used for c in comparisons),
            drifted,
            fault or miswired,
        )
        self.results[step] = _worse(self.results.get(step), result)
        if fault and self.first_failure is None:
            copies = [value.copy() for value in failed_on]
            self.first_failure = Failure(step, copies, plan.size_class, plan.size_class.values)
        if stopped:
            raise stopped
        if self.first_nan is None and any(np.isnan(y).any() for y in actuals):
            self.first_nan = step.name
        for tensor, value in zip(step.outputs, passed_on, strict=True):
            memory.write(tensor, value)
        memory.release(step)

    def _family_trials(
        self, plan: Plan, step: Step, values: Sequence[np.ndarray]
    ) -> FamilyTrials | None:
        """None if a launch just like the step's has had them."""
        if isinstance(step.task, Transfer) or not any(current(y.size) for y in step.outputs):
            return None
        trials = FamilyTrials(
            plan.backends, step.backend, step.node, step.inputs, values, step.outputs, self._reach
        )
        launch = (launch_key(step), trials.allowed)
        if launch in self._launches:
            return None
        self._launches.add(launch)
        return trials


def launch_key(step: Step) -> Hashable:
    """Steps with the same one differ only in their values, and in where those lie."""
    tensors = ((current(x.descriptor), x.is_constant) for x in (*step.inputs, *step.outputs))
    return (step.backend.name, step.task.name, current(step.node.op), *tensors)


class _HostMemory:
    """The plan's roots, laid out as on the device, so that sub-tensors and views work alike."""

    def __init__(self, plan: Plan) -> None:
        self._images: dict[RootTensor, np.ndarray] = {}
        self._last: dict[RootTensor, Step | None] = {
            x.root: step for step in plan.steps for x in (*step.inputs, *step.outputs)
        }
        self._last |= {y.root: None for y in plan.outputs.values()}

    def read(self, tensor: Tensor) -> np.ndarray:
        root = tensor.root
        if root not in self._images:
            self._images[root] = np.zeros(root.nbytes, np.uint8)
            if isinstance(root, ConstantTensor):
                self.write(root, root.value)
        return tensor.descriptor.array_in(self._images[root])

    def write(self, tensor: Tensor, value: np.ndarray) -> None:
        with np.errstate(over="ignore"):
            self.read(tensor)[...] = value

    def release(self, step: Step) -> None:
        for tensor in (*step.inputs, *step.outputs):
            if self._last[tensor.root] is step:
                self._images.pop(tensor.root, None)


def _all_finite(arrays: Iterable[np.ndarray]) -> bool:
    return all(np.isfinite(x).all() for x in arrays if is_float(x.dtype))


def _storable(expected: Estimate, tensor: Tensor) -> np.ndarray:
    """With zeros for what overflows, which would only make the next step overflow too."""
    value = expected.value
    if is_float(tensor.dtype):
        value = np.where(
            np.isfinite(value) & (np.abs(value) > float_limits(tensor.dtype).max), 0, value
        )
    return value.astype(tensor.dtype)


def _overflowing_input(
    step: Step, values: Sequence[np.ndarray], actuals: Sequence[np.ndarray]
) -> Fault | None:
    """A weight is narrowed when it is loaded, and some kernels narrow a factor as they read it."""
    in_fp16 = step.backend.narrowed(FLOAT32) == FLOAT16
    factors = step.backend.narrow_factors(step.node) if in_fp16 and not _all_finite(actuals) else 0
    for position, (x, tensor) in enumerate(zip(step.node.inputs, step.inputs, strict=True)):
        narrowed = x.dtype == FLOAT32 and (tensor.dtype == FLOAT16 or position < factors)
        if narrowed and (largest := largest_finite(values[position])) > _LARGEST_FP16:
            what = "a weight" if x.is_constant else "an input"
            return Fault("fp16 overflow", f"{what} reaches {largest:.7g}. {BEYOND_FP16}")
    return None


def _feeds_softmax_only(plan: Plan, tensor: Tensor) -> bool:
    """There, minus infinity does what a mask's huge negative number was meant to."""
    if tensor.dtype != FLOAT16:
        return False
    readers = [s.node.op.head for s in plan.steps if any(x.root is tensor.root for x in s.inputs)]
    return bool(readers) and all(isinstance(op, Softmax) for op in readers)


def _worse(earlier: StepResult | None, latest: StepResult) -> StepResult:
    if earlier is None:
        return latest
    worse = max(earlier, latest, key=lambda result: (not result.ok, result.tolerance_used))
    shapes = earlier.shapes if worse.ok else worse.shapes
    return replace(worse, shapes=shapes, drift=max(earlier.drift, latest.drift))


def _replay_fault(
    loaded: LoadedPlan, values: Mapping[str, Any], stepped: Mapping[str, np.ndarray]
) -> Fault | None:
    """Sound steps can still go wrong together: by sharing memory, or by starting too early."""
    for _ in range(_REPLAYS):
        for name, actual in loaded.run(values).items():
            differs = (bits(actual) != bits(stepped[name])) & (actual == actual)
            differs |= (actual != actual) & (stepped[name] == stepped[name])
            if differs.any():
                at = index_of_largest(differs)
                message = (
                    f"the {loaded.plan.executor} executor's {name!r} differs from what its steps "
                    f"give one at a time, in {count_of(differs)}, first {list(at)}"
                )
                return Fault("unstable", message, at)
    return None
