"""`gpurt.validate`, and its checks of the model's outputs."""

import contextlib
import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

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
from gpurt.validation.cure import find_cure
from gpurt.validation.results import Coverage, OutputResult, Validation
from gpurt.validation.rounding.estimate import Estimate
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

log = logging.getLogger("gpurt")
Arrays = dict[str, np.ndarray]

# Of an output's largest element. Another runtime rounds in its own way in every layer.
_END_TO_END, _END_TO_END_NARROW = 1e-3, 5e-2


def validate(
    model: Model,
    inputs: Mapping[str, Any] | None = None,
    *,
    expect: Mapping[str, np.ndarray] | None = None,
    context: int | None = None,
    phase: Phase | None = None,
    **session_options: Any,
) -> Validation:
    """Checks each step of the plan against the numpy reference. See `.ok`, or print the result.

    A plan that serves many shapes is checked at its bounds and at odd sizes within, too.

    Args:
        model: As for `Session`, whose options it takes too.
        inputs: Those that are left out are generated from a seed.
        context: Takes `model` as a `Generator`'s source, and its step at a prompt of this length.
        phase: That step is the "token" after the prompt, by default, or the "prompt" itself.
        expect: Another runtime's outputs by name, to compare with as well.
    """
    session, inputs = opened(model, context, phase, inputs, session_options)
    with session:
        feeds = generate_inputs(session, inputs)
        return validate_session(session, feeds, expect, feeds.keys() - (inputs or {}).keys())


def validate_session(
    session: Session,
    inputs: Mapping[str, Any],
    expect: Mapping[str, np.ndarray] | None = None,
    generated: Collection[str] = (),
) -> Validation:
    """If `generated` inputs lead the model itself to a NaN, they are moved into (0, 1)."""
    names = [info.name for info in session.outputs]
    for name in expect or ():
        if name not in names:
            raise InputError(
                f"the model has no output {name!r}{suggestion(name, names)} to compare with; "
                f"it has {', '.join(map(repr, names))}"
            )
    stepper, feeds = Stepper(), held_state(session) | host_feeds(session, inputs)
    precision = precision_of(session)
    outputs = _stepped(session, feeds, stepper)
    floats = [name for name in generated if is_float(feeds[name].dtype)]
    if floats and not stepper.first_failure and any(np.isnan(y).any() for y in outputs.values()):
        log.warning("The model makes NaN of the generated inputs, so they now lie within (0, 1)")
        squeezed = {name: np.asarray(0.5 + 0.45 * np.tanh(feeds[name])) for name in floats}
        return validate_session(session, feeds | squeezed, expect)
    narrow = precision or any(
        is_narrow_float(y.dtype) for step in stepper.results for y in step.outputs
    )
    limit = _END_TO_END_NARROW if narrow else _END_TO_END
    results = [_output(k, y, stepper, (expect or {}).get(k), limit) for k, y in outputs.items()]
    coverage = Coverage([shapes] if (shapes := open_shapes(session, feeds)) else [])
    if shapes and outputs and _is_sound(stepper) and all(y.ok for y in results):
        feeds = _check_other_shapes(session, feeds, stepper, coverage)
        results = [replace(y, fault=stepper.plan_fault) for y in results]
    backends = {step.backend.name: step.backend for step in stepper.results}
    curable = stepper.overflowed and precision == "fp16" and session._runner
    return Validation(
        list(stepper.results.values()),
        results,
        {name: backend.info.name for name, backend in backends.items()},
        precision,
        stepper.first_failure,
        find_cure(session, feeds, stepper) if curable else [],
        coverage,
    )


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
    return stepper.plan_fault is None and all(step.ok for step in stepper.results.values())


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


def _output(
    name: str, actual: np.ndarray, stepper: Stepper, expected: np.ndarray | None, limit: float
) -> OutputResult:
    drift, fault = relative_error(actual, stepper.ideal(actual)), stepper.plan_fault
    if (nans := np.isnan(actual)).any() and stepper.first_failure is None:
        message = (
            f"{count_of(nans)} are NaN, so they prove nothing. The reference has them too, from "
            f"{stepper.first_nan or 'the inputs'} on: validate with realistic inputs"
        )
        fault = fault or Fault("NaN", message, index_of_largest(nans))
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
