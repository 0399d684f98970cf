"""Tries one mutant of a kernel."""

import contextlib
import functools
import logging
import re
import signal
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import gpurt
from benchmarks.mutant_reach import lines_of_other_apis
from benchmarks.mutations import Mutant
from gpurt.backends.base import BackendOptions
from gpurt.backends.gpu.codegen.kernel_files import BUILT_IN, KernelFiles
from gpurt.backends.registry import open_backend
from gpurt.frontends.onnx.ir_nodes import in_domain
from gpurt.ir.graph import Graph, Operand
from gpurt.ops.builder import Builder
from gpurt.validation.cases.case import CASES, Case
from gpurt.validation.check import arrange, check_case, tasks_of
from gpurt.validation.families.domains import with_bad_indices
from gpurt.validation.sanitizers.choice import chosen, paths_of
from gpurt.validation.sanitizers.sanitizer import Sanitizer, work_of
from gpurt.validation.sweep import cases_of, runnable_cases

_HANG_SECONDS, _LONG_HANG_SECONDS = 12, 40  # of CPU time in one check; a GPU's host spins too
_FUNCTIONS = ("portable/float_functions.h", "portable/integer_functions.h")
_BY_ID = {case.id: case for case in cases_of(())}


class Check(NamedTuple):
    """One of those that `gpurt check` makes."""

    case: str
    arrangement: str
    variant: int
    kernels: tuple[str, ...]
    files: frozenset[str]  # those kernels, and what they include
    words: frozenset[str]  # in those, and in its op
    paths: frozenset[object]
    is_sanitized: bool

    @property
    def title(self) -> str:
        return f"{self.case}, {self.arrangement}"


class Trial(NamedTuple):
    mutant: Mutant | None  # None for the control, which the check that killed one must pass
    backend: str
    checks: Sequence[Check]
    patience: float  # CPU seconds


Blame = Callable[[Check], None]


def checks_on(name: str) -> tuple[list[Check], set[str]]:
    """The cheapest first, and the files that every kernel includes."""
    found, api = [], name.partition(":")[0]
    for backend, cases in runnable_cases(cases_of(()), name, BackendOptions()):
        sanitized = {(x.case, x.arrangement, x.task.name) for x in chosen(cases, backend)}
        for case, arrangement in ((x, y) for x in cases for y in x.arrangements):
            node, _ = case.instantiate()
            tasks = tasks_of(case, node, backend, *arrange(case, node, backend, arrangement))
            for variant, task in enumerate(tasks):
                files, words = _contents(kernels := tuple(task.kernel_files), api)
                if any(x.dtype.name == "bfloat16" for x in (*node.inputs, *node.outputs)):
                    files |= _contents(("prelude/bfloat16.h",), api)[0]
                check = Check(
                    *(case.id, arrangement, variant, kernels, files),
                    words | frozenset(re.findall(r"\w+", str(case.op))),
                    frozenset(paths_of(task)),
                    (case, arrangement, task.name) in sanitized,
                )
                found.append((arrangement != "dense", work_of(task, node.flops), len(found), check))
    shared = set(_contents((backend.device.dialect.prelude,), api)[0])
    return [check for *_, check in sorted(found)], shared | {"prelude/common.h", *_FUNCTIONS}


@functools.cache
def _contents(kernels: tuple[str, ...], api: str) -> tuple[frozenset[str], frozenset[str]]:
    """The files that they include on that API, and their words."""
    whole = "".join(map(KernelFiles().text, kernels))
    foreign = set(lines_of_other_apis(whole, api))
    text = "\n".join(x for n, x in enumerate(whole.split("\n"), start=1) if n not in foreign)
    files = re.findall(r'#line \d+ "kernels/([^"]+)"', text)
    return frozenset(files), frozenset(re.findall(r"\w+", text))


def checks_for(mutant: Mutant, checks: Sequence[Check], shared: set[str]) -> list[Check]:
    """Those that launch its file, the likeliest to kill it first."""
    own, named = [check for check in checks if mutant.file in check.files], []
    if mutant.file in shared:
        above = "\n".join((BUILT_IN / mutant.file).read_text().split("\n")[: mutant.line])
        *_, name = re.findall(r"(?m)^(?:#define|FUNCTION \w+) (?:NAMED\()?(\w+)", above) or [""]
        names = {name, re.sub(r"^(float|u?int(64)?|quick|wrap)_|_$", "", name)}
        names.update(["fp16"] * ("half" in name.lower()))
        named = [check for check in checks if names & set(re.split("[- ]", check.case))]
        own = [check for check in checks if names & check.words] or list(checks)
    reached, first, cases = set(), [], {}
    long = [check for check in own if _BY_ID[check.case].is_long]
    for check in (check for check in own if not _BY_ID[check.case].is_long):
        if not check.paths <= reached and check.arrangement == "dense":
            first.append(check)
            reached |= check.paths
        cases.setdefault(check.case, check)
    narrowed = long * ("wrap_int16" in mutant.after)
    # One check with strides comes early, since dense tensors have a step of 1.
    strided = [check for check in own if check.arrangement == "padded"][:1]
    likely = [*narrowed, *named, *first[:1], *strided, *first, *cases.values()]
    return list(dict.fromkeys([*likely, *sorted(own, key=set(long).__contains__)]))


@contextlib.contextmanager
def _shadow(mutant: Mutant | None) -> Iterator[Path | None]:
    logging.getLogger("gpurt").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory(prefix="gpurt-") as folder:
        if mutant:
            path = Path(folder, mutant.file)
            path.parent.mkdir()
            path.write_text(mutant.applied((BUILT_IN / mutant.file).read_text()))
        yield mutant and Path(folder)


def _until_killed(
    checks: Sequence[Check], patience: float, fails: Callable[[Check], bool], blame: Blame
) -> str:
    began = time.process_time()
    for check in checks:
        if time.process_time() - began > patience:
            return "undecided"
        blame(check)  # beforehand, since a crash or a hang ends the process
        seconds = _LONG_HANG_SECONDS if _BY_ID[check.case].is_long else _HANG_SECONDS
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            if fails(check):
                return "killed"
        except gpurt.DeviceError as error:
            return "invalid" if "compile" in str(error) else "killed"
    return "survived"


def by_check(trial: Trial, blame: Blame) -> str:
    with _shadow(trial.mutant) as kernels:
        opened = functools.cache(open_backend)

        def fails(check: Check) -> bool:
            case, variant = _BY_ID[check.case], slice(check.variant, check.variant + 1)
            options = BackendOptions(precision=case.precision, kernels=kernels)
            backend, quick = opened(trial.backend, options), check.arrangement != "dense"
            return any(
                x.fault for x in check_case(case, backend, check.arrangement, variant, quick)
            )

        return _until_killed(trial.checks, trial.patience, fails, blame)


def by_sanitizer(trial: Trial, blame: Blame) -> str:
    checks = [check for check in trial.checks if check.is_sanitized]
    with _shadow(trial.mutant) as kernels:
        opened = functools.cache(open_backend)
        sanitizer = Sanitizer(opened(trial.backend, BackendOptions(kernels=kernels)))
        for check in checks:
            case = _BY_ID[check.case]
            backend = opened(trial.backend, BackendOptions(precision=case.precision))
            node, values = case.instantiate()
            inputs, outputs = arrange(case, node, backend, check.arrangement)
            task = tasks_of(case, node, backend, inputs, outputs)[check.variant]
            sanitizer.add(task, inputs, with_bad_indices(node, values), node.flops)
        for check, report in zip(checks, sanitizer.reports(until_fault=True), strict=True):
            if report.fault:
                blame(check)
                return "killed"
    return "survived"


def by_validate(trial: Trial, blame: Blame) -> str:
    """A default `validate`, with generated inputs, of each ordinary case's op as a model."""
    checks = {x.case: x for x in trial.checks if _BY_ID[x.case] in CASES}
    with _shadow(trial.mutant) as kernels:

        def fails(check: Check) -> bool:
            case = _BY_ID[check.case]
            options = {"backends": [trial.backend], "precision": case.precision, "kernels": kernels}
            try:
                steps = gpurt.validate(_model_of(case), **options).steps
            except gpurt.InputError:  # a generated index is out of range
                return False
            return any(step.fault and step.fault.kind != "fp16 overflow" for step in steps)

        return _until_killed(list(checks.values()), trial.patience, fails, blame)


def _model_of(case: Case) -> Graph:
    (node, _), b, inputs, given = case.instantiate(), Builder(None), {}, []
    b.sources = node.sources
    for x in node.inputs:
        if not x.is_constant:
            inputs[x.name] = Operand(x.name, x.dtype, x.shape)
        given.append(in_domain(b, inputs.get(x.name, x), x.domain))
    outputs = {f"output{i}": y for i, y in enumerate(b.add(node.op, *given))}
    return Graph(inputs, b.nodes, outputs)
