"""`gpurt.validate`, and its checks of the model's outputs."""

import contextlib
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpurt.errors import DeviceError, InputError, ModelError
from gpurt.frontends.loader import Model
from gpurt.generation.workloads import Phase, opened
from gpurt.ir.types import format_shape, is_float, is_narrow_float, kind_of
from gpurt.runtime.feeds import suggestion
from gpurt.runtime.introspection import held_state, host_feeds, precision_of
from gpurt.runtime.progress import show_progress
from gpurt.runtime.sample_inputs import generate_inputs
from gpurt.runtime.session import Session
from gpurt.text import listed
from gpurt.validation.cure import by_loss, cure_drift, find_cure
from gpurt.validation.families.values import FAMILIES
from gpurt.validation.results import Coverage, OutputResult, Tried, Validation
from gpurt.validation.rounding.estimate import Estimate
from gpurt.validation.sanitizers.steps import StepSanitizers
from gpurt.validation.shapes import open_shapes, resized, shapes_to_check
from gpurt.validation.stepper import Stepper
from gpurt.validation.tolerance import (
    Fault,
    compare,
    count_of,
    index_of_largest,
    largest_finite,
    relative_error,
)
from gpurt.validation.trial import KernelCrashError

if TYPE_CHECKING:
    import torch

log = logging.getLogger("gpurt")
Arrays = dict[str, np.ndarray]

# Of an output's largest element. Another runtime rounds in its own way in every layer.
_END_TO_END, _END_TO_END_NARROW = 1e-3, 5e-2


def validate(
    model: "Model | torch.nn.Module",
    inputs: "Mapping[str, Any] | Sequence[Any] | torch.Tensor | None" = None,
    *,
    expect: Mapping[str, np.ndarray] | None = None,
    context: int | None = None,
    phase: Phase | None = None,
    quick: bool = False,
    sanitize: bool = False,
    **session_options: Any,
) -> Validation:
    """Checks each step of the plan against the numpy reference. See `.ok`, or print the result.

    A plan that serves many shapes is checked at its bounds and at odd sizes within, too.

    Args:
        model: As for `Session`, whose options it takes too; or a PyTorch module.
        inputs: Those that are left out are generated from a seed. A module needs its example
            inputs: a tensor, a tuple of arguments or a dict of keywords.
        context: Takes `model` as a `Generator`'s source, and its step at a prompt of this length.
        phase: That step is the "token" after the prompt, by default, or the "prompt" itself.
        expect: Another runtime's outputs by name, to compare with as well.
        quick: Use these inputs alone. By default each step also runs on the input families that
            break kernels of its op, and each rewrite is compared with the nodes that it replaced.
        sanitize: Run the steps under Oclgrind, compute-sanitizer or Vulkan's validation layer too.
    """
    session, given = opened(model, context, phase, inputs, session_options)
    with session:
        feeds = generate_inputs(session, given)
        generated = feeds.keys() - (given or {}).keys()
        return validate_session(session, feeds, expect, generated, quick=quick, sanitize=sanitize)


def validate_session(
    session: Session,
    inputs: Mapping[str, Any],
    expect: Mapping[str, np.ndarray] | None = None,
    generated: Collection[str] = (),
    *,
    quick: bool = False,
    sanitize: bool = False,
) -> Validation:
    """If `generated` inputs lead the model itself to a NaN, they are moved into (0, 1)."""
    names = [info.name for info in session.outputs]
    for name in expect or ():
        if name not in names:
            raise InputError(
                f"the model has no output {name!r}{suggestion(name, names)} to compare with; "
                f"it has {', '.join(map(repr, names))}"
            )
    sanitizers = (
        StepSanitizers(session._open_runner().compiler.backends.values()) if sanitize else None
    )
    stepper = Stepper(quick=quick, sanitizers=sanitizers)
    feeds = held_state(session) | host_feeds(session, inputs)
    precision = precision_of(session)
    outputs = _stepped(session, feeds, stepper)
    floats = [name for name in generated if is_float(feeds[name].dtype)]
    if floats and not stepper.first_failure and any(np.isnan(y).any() for y in outputs.values()):
        log.warning("The model makes NaN of the generated inputs, so they now lie within (0, 1)")
        squeezed = {name: np.asarray(0.5 + 0.45 * np.tanh(feeds[name])) for name in floats}
        return validate_session(session, feeds | squeezed, expect, quick=quick, sanitize=sanitize)
    narrow = precision or any(
        is_narrow_float(y.dtype) for step in stepper.results for y in step.outputs
    )
    limit = _END_TO_END_NARROW if narrow else _END_TO_END
    results = [_output(k, y, stepper, (expect or {}).get(k), limit) for k, y in outputs.items()]
    if all(np.isfinite(x).all() for x in feeds.values() if is_float(x.dtype)):
        results = [_without_nan(y, outputs[y.name], stepper) for y in results]
    keys, warnings = list[str](), list[str]()
    drift = max((y.drift for y in results), default=0)
    if precision and drift > _END_TO_END_NARROW and _is_sound(stepper):
        ideals = {name: stepper.ideal(y) for name, y in outputs.items()}
        keys = [] if quick else cure_drift(session, feeds, stepper, ideals, _END_TO_END_NARROW)
        warnings.append(_lost_to(precision, drift, stepper, keys))
    coverage = Coverage([shapes] if (shapes := open_shapes(session, feeds)) else [])
    if shapes and outputs and _is_sound(stepper) and all(y.ok for y in results):
        feeds = _check_other_shapes(session, feeds, stepper, coverage)
        results = [replace(y, fault=stepper.plan_fault) for y in results]
    tried = Tried(quick, [name for name in FAMILIES if name in stepper.families])
    if sanitizers:
        _sanitize(sanitizers, stepper, tried)
    backends = {step.backend.name: step.backend for step in stepper.results}
    curable = stepper.overflowed and precision == "fp16" and session._runner
    return Validation(
        list(stepper.results.values()),
        results,
        {name: backend.info.name for name, backend in backends.items()},
        precision,
        stepper.first_failure,
        find_cure(session, feeds, stepper) if curable else keys,
        coverage,
        tried,
        stepper.rewrites.results,
        warnings,
    )


def _sanitize(sanitizers: StepSanitizers, stepper: Stepper, tried: Tried) -> None:
    """A finding takes the place of a step's other fault, since it names the line."""
    for tool, step, (fault, skipped, in_part) in sanitizers.reports():
        tried.sanitizers[tool.name] = tool.misses
        tried.sanitized_in_part.extend([step.name] * in_part)
        if skipped:
            log.warning("%s cannot compile the step %r: %s", tool.name, step.name, skipped)
            tried.not_sanitized.append(step.name)
        if fault:
            stepper.results[step] = replace(stepper.results[step], fault=fault)


def _lost_to(precision: str, drift: float, stepper: Stepper, keys: list[str]) -> str:
    names = keys or [name for step in by_loss(stepper)[:3] for name in step.source_names]
    cure = "keep_fp32 cures it with" if keys else "it grows most, so try keep_fp32, in"
    loss = f"{precision} loses {drift:.1e} of an output"
    return f"the kernels are sound, but {loss}; {cure} {listed(names)}"


def _stepped(session: Session, feeds: Arrays, stepper: Stepper) -> Arrays:
    """After a crash there are no outputs, and the session is closed."""
    stepper.begin_run()
    try:
        return session._run(feeds, stepper)
    except KernelCrashError:
        with contextlib.suppress(DeviceError):
            session.close()
        return {}


def _is_sound(stepper: Stepper) -> bool:
    parts = (stepper.results.values(), stepper.rewrites.results)
    return stepper.plan_fault is None and all(x.ok for part in parts for x in part)


def _check_other_shapes(
    session: Session, given: Arrays, stepper: Stepper, coverage: Coverage
) -> Arrays:
    """Until one fails. Gives the inputs of the last."""
    others, bounds = shapes_to_check(session, coverage.checked[0], stepper.plans)
    coverage.bounds.update(bounds)
    feeds = given
    for shapes in show_progress(others, len(others), "Checking other shapes"):
        feeds = resized(session, given, shapes)
        try:
            _stepped(session, feeds, stepper)
            coverage.checked.append(shapes)
        except (ModelError, InputError) as error:  # such as an index beyond the smaller tensor
            log.info("The model refuses the shapes %s: %s", shapes, error)
            (coverage.refused if _is_sound(stepper) else coverage.checked).append(shapes)
        if not _is_sound(stepper):
            break
    return feeds


def _without_nan(result: OutputResult, actual: np.ndarray, stepper: Stepper) -> OutputResult:
    """For a run that was given finite numbers only."""
    if stepper.plan_fault or stepper.first_failure or not (nans := np.isnan(actual)).any():
        return result
    message = (
        f"{count_of(nans)} are NaN, so they prove nothing. The reference has them too, from "
        f"{stepper.first_nan or 'the constants'} on: validate with realistic inputs"
    )
    return replace(result, fault=Fault("NaN", message, index_of_largest(nans)))


def _output(
    name: str, actual: np.ndarray, stepper: Stepper, expected: np.ndarray | None, limit: float
) -> OutputResult:
    drift, fault = relative_error(actual, stepper.ideal(actual)), stepper.plan_fault
    if expected is None:
        return OutputResult(name, drift, fault=fault)
    expected = np.asarray(expected)
    if expected.shape != actual.shape or kind_of(expected.dtype) not in "biuf":
        message = (
            f"it is {actual.dtype}[{format_shape(actual.shape)}], "
            f"but {expected.dtype}[{format_shape(expected.shape)}] was expected"
        )
        return OutputResult(name, drift, np.inf, Fault("wrong value", message))
    wanted = Estimate.exact(expected)
    if is_float(actual.dtype):
        wanted = Estimate(expected.astype(np.float64))
        wanted = wanted.widened(limit * largest_finite(wanted.value))
    comparison = compare(actual, wanted)
    return OutputResult(name, drift, comparison.error, fault or comparison.fault)
