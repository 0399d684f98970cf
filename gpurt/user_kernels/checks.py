"""Runs every configuration of a kernel on its cases and their input families, in a worker."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpurt.backends.gpu.launch import Variant
from gpurt.errors import DeviceError, InputError, UnsupportedError
from gpurt.runtime.progress import show_progress
from gpurt.user_kernels import jobs
from gpurt.user_kernels.cases import Case
from gpurt.user_kernels.definition import Definition, name_of
from gpurt.user_kernels.expectation import Expectation
from gpurt.user_kernels.results import KernelValidation, Outcome
from gpurt.user_kernels.worker import COMPILING_SECONDS, worker_for
from gpurt.validation.families.trials import first_fault
from gpurt.validation.families.values import (
    NOT_FINITE,
    RANDOM,
    InputDomain,
    families_of,
    family_inputs,
)
from gpurt.validation.rounding.estimate import Estimate
from gpurt.validation.sanitizers.sanitizer import Sanitizer
from gpurt.validation.tolerance import Fault, compare
from gpurt.validation.trial import KernelCrashError

_MOST_ELEMENTS = 1 << 20  # of a case that gets the families, unless it is the smallest
_TINY = "tiny values"
_EVEN_FAMILIES = (RANDOM, "large magnitudes", _TINY, *NOT_FINITE)  # their roundings cancel


class _Candidate:
    """One configuration on one case."""

    def __init__(self, configuration: dict[str, Any], case: Case) -> None:
        self.outcome = Outcome(configuration, str(case.signature), "passed")
        self.task: Variant | None = None

    def refuse(self, why: object) -> None:
        self.task, self.outcome = None, replace(self.outcome, status="refused", message=str(why))

    def fail(self, fault: Fault) -> None:
        self.task = None
        self.outcome = replace(self.outcome, status="failed", message=str(fault), fault=fault)


class Checker:
    def __init__(self, definition: Definition, place: jobs.Place, timeout: float) -> None:
        self._definition, self._place, self._timeout = definition, place, timeout
        self._worker = worker_for(place.backend)
        self._families: set[str] = set()
        self._warnings: dict[str, str] = {}
        self._tells_zeros = self._is_gpu = False

    def validation(self, cases: Sequence[Case], quick: bool, sanitize: bool) -> KernelValidation:
        sanitizer = Sanitizer(jobs.opened(self._place)) if sanitize else None
        device, self._is_gpu = self._worker.call(COMPILING_SECONDS, jobs.device_of, self._place)
        most = max(_MOST_ELEMENTS, min(case.signature.elements for case in cases))
        candidates, watched = list[_Candidate](), list[_Candidate]()
        for case in cases:
            own, job = self._check(case, not quick and case.signature.elements <= most)
            candidates += own
            for one in own:
                if sanitizer and one.task:
                    sanitizer.add(one.task, job.inputs, job.values)
                    watched.append(one)
        tried, left = ["guards and poison"], ["input families (quick)"] * quick
        tried += [f"{len(self._families)} input families"] * bool(self._families)
        if not quick and any(case.signature.elements > most for case in cases):
            left.append("input families on the large cases")
        kept = dict.fromkeys(x for case in cases for x in self._definition.unvaried(case.signature))
        if kept and not quick:
            left.append(f"other values of {', '.join(kept)} (domains)")
        if sanitizer is None:
            left.append("races and stray reads (sanitize)")
        else:
            tried.append(sanitizer.tool.name)
            for one, report in zip(watched, sanitizer.reports(), strict=True):
                if report.fault:
                    one.fail(report.fault)
                elif report.skipped:
                    self._warnings["tool"] = (
                        f"{sanitizer.tool.name} cannot run it: {report.skipped}"
                    )
                left += ["sanitizing the middle workgroups of large launches"] * report.in_part
        if not self._tells_zeros and any(one.task for one in candidates):
            self._warnings["zeros"] = "a kernel that returned zeros would pass these cases too"
        outcomes, warnings = [one.outcome for one in candidates], list(self._warnings.values())
        name = self._definition.file.name
        return KernelValidation(name, device, outcomes, tried, [*dict.fromkeys(left)], warnings)

    def _check(self, case: Case, with_families: bool) -> tuple[list[_Candidate], jobs.Job]:
        definition = self._definition
        expectation = Expectation(definition.reference, case, definition.tolerance)
        job = jobs.Job(*definition.tensors(self._place.backend, case.signature), case.arrays)
        candidates = [self._candidate(x, case, job) for x in definition.configurations()]
        self._compile([one.task for one in candidates if one.task])
        domains = definition.domains(case.signature) if with_families else None
        for family, values, expected in judged_values(case, expectation, domains):
            if not (left := [one for one in candidates if one.task]):
                break
            self._families.update([family] if family else ())
            self._tells_zeros |= _tells_zeros(expected, job)
            excused = expected
            if family in NOT_FINITE:
                marks = expectation.depends_on_non_finite(values)
                excused = [y.unless(mark) for y, mark in zip(expected, marks, strict=True)]
            for one in show_progress(left, len(left), f"Trying {family or case.signature}"):
                self._try(one, job._replace(values=values), family, expected, excused)
        return candidates, job

    def _candidate(self, configuration: dict[str, Any], case: Case, job: jobs.Job) -> _Candidate:
        one = _Candidate(configuration, case)
        try:
            one.task = self._definition.variant(case.signature, configuration, *job[:2])
            if one.task is None:
                one.refuse("`launch` rules it out")
        except (InputError, DeviceError) as error:
            one.refuse(error)
        return one

    def _compile(self, tasks: Sequence[Variant]) -> None:
        """A compiler that crashes will do so again, with only the guilty configuration."""
        with contextlib.suppress(KernelCrashError):
            self._worker.call(COMPILING_SECONDS, jobs.compile_all, self._place, tasks)

    def _try(
        self,
        one: _Candidate,
        job: jobs.Job,
        family: str | None,
        expected: Sequence[Estimate],
        excused: Sequence[Estimate],
    ) -> None:
        """`excused` allows any result where a NaN or an infinity has a say: fmax drops a NaN."""
        arguments = (self._place, one.task, job, family is not None)
        try:
            self._worker.call(COMPILING_SECONDS, jobs.compile_one, self._place, one.task)
            actuals, fault = self._worker.call(self._timeout, jobs.guarded, *arguments)
        except KernelCrashError as crash:
            return one.fail(Fault("crash", str(crash), family=family))
        except (InputError, DeviceError, UnsupportedError) as error:
            return one.refuse(error)
        if fault is not None and fault.kind == "stray write" and not self._is_gpu:
            self._worker.stop()  # others may have passed the guards, and hit the process itself
        if fault := fault or self._wrong_value(actuals, excused):
            return one.fail(replace(fault, family=family) if family else self._with_advice(fault))
        if family is None:
            used = (compare(*pair).tolerance_used for pair in zip(actuals, expected, strict=True))
            one.outcome = replace(one.outcome, tolerance_used=max(x if x <= 1 else 0 for x in used))
        elif excused is not expected and (fault := first_fault(actuals, expected)):
            name = name_of(one.outcome.configuration) if one.outcome.configuration else "it"
            text = f"{name} treats {family} otherwise than numpy does: {fault.message}"
            self._warnings.setdefault(family, text)
        return None

    def _wrong_value(
        self, actuals: Sequence[np.ndarray], expected: Sequence[Estimate]
    ) -> Fault | None:
        for position, (actual, wanted) in enumerate(zip(actuals, expected, strict=True)):
            if fault := first_fault([actual], [wanted]):
                message = f"in output {position}, " * (len(actuals) > 1) + fault.message
                if not actual.any():
                    message += "; the kernel returns only zeros"
                return replace(fault, message=message)
        return None

    def _with_advice(self, fault: Fault) -> Fault:
        definition = self._definition
        if definition.zeroed or definition.in_place or not definition.file.has_atomics:
            return fault
        return replace(fault, message=f"{fault.message}; what atomics add to needs `zeroed`")


def judged_values(
    case: Case, expectation: Expectation, domains: Sequence[InputDomain] | None
) -> Iterator[tuple[str | None, list[np.ndarray], list[Estimate]]]:
    """The case's own values and, given `domains`, each family's, with what they should give."""
    judge = expectation.of_family if case.is_random else expectation.of
    yield None, case.arrays, judge(case.arrays, not case.is_random)
    for family, values in _families(case.arrays, domains) if domains else ():
        try:
            expected = expectation.of_family(values, family not in _EVEN_FAMILIES)
        except InputError:  # the reference refuses such values
            continue
        yield family, values, expected


def _families(
    arrays: Sequence[np.ndarray], domains: Sequence[InputDomain]
) -> Iterator[tuple[str, list[np.ndarray]]]:
    """Inputs are tiny one at a time, since a tiny gain would hide what a tiny row does."""
    for family, values in family_inputs(arrays, domains):
        if family != _TINY:
            yield family, values
            continue
        for i, (x, domain) in enumerate(zip(arrays, domains, strict=True)):
            if family in families_of(x, domain):
                yield family, [*arrays[:i], values[i], *arrays[i + 1 :]]


def _tells_zeros(expected: Sequence[Estimate], job: jobs.Job) -> bool:
    zeros = [np.zeros(y.shape, y.dtype) for y in job.outputs]
    return first_fault(zeros, expected) is not None
