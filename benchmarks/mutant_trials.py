"""Tries one mutant, in a process of its own."""

import contextlib
import importlib
import logging
import re
import signal
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import gpurt
from benchmarks.mutations import Mutant
from gpurt.backends.base import BackendOptions
from gpurt.backends.gpu.codegen.kernel_files import BUILT_IN
from gpurt.backends.registry import open_backend
from gpurt.compiler import pipeline
from gpurt.compiler.rewrites import simplify
from gpurt.frontends.onnx.ir_nodes import in_domain
from gpurt.ir.graph import Graph, Operand
from gpurt.ops.builder import Builder
from gpurt.validation.arrangements import ARRANGEMENTS
from gpurt.validation.cases.case import Case
from gpurt.validation.check import arrange, check_case
from gpurt.validation.sanitizers.choice import paths_of
from gpurt.validation.sanitizers.sanitizer import work_of
from gpurt.validation.sweep import cases_of, runnable_cases, sanitized
from gpurt.validation.trial import KernelCrashError

REWRITES = Path(simplify.__file__).parent
_HANG_SECONDS = 60  # of CPU time, in one check
_MOST_USERS = 24  # of the checks that mention a function of a header which all kernels include
_MODELS = 96


class Check(NamedTuple):
    """One of those that `gpurt check` makes."""

    case: str
    arrangement: str
    variant: int
    files: frozenset[str]  # of its kernels, and what they include
    words: frozenset[str]  # in those, and in its op
    paths: frozenset[object]


def checks_on(name: str) -> tuple[list[Check], set[str]]:
    """The cheapest first, and the files that every kernel includes."""
    found, known = [], {}
    for backend, cases in runnable_cases(cases_of(()), name, BackendOptions()):
        for case, arrangement in ((case, x) for case in cases for x in ARRANGEMENTS):
            node, _ = case.instantiate()
            tasks = backend.tasks(node, *arrange(case, node, backend, arrangement))
            for variant, task in enumerate(tasks):
                if (key := (*task.kernel_files, repr(case.op))) not in known:
                    text = "".join(map(backend.files.text, task.kernel_files))
                    words = frozenset(re.findall(r"\w+", f"{text} {case.op}"))
                    known[key] = (frozenset(_files_in(text)), words)
                check = Check(case.id, arrangement, variant, *known[key], frozenset(paths_of(task)))
                found.append((arrangement != "dense", work_of(task, node.flops), len(found), check))
    shared = _files_in(backend.files.text(backend.device.dialect.prelude))
    shared |= {"prelude/common.h", "portable/float_functions.h", "portable/integer_functions.h"}
    return [check for *_, check in sorted(found)], shared


def _files_in(text: str) -> set[str]:
    return set(re.findall(r'#line \d+ "kernels/([^"]+)"', text))


def checks_for(mutant: Mutant, checks: Sequence[Check], shared: set[str]) -> list[Check]:
    """Those that launch its file. Any that reaches a new switch or case comes before the others."""
    own = [check for check in checks if mutant.file in check.files]
    if mutant.file in shared:
        above = "\n".join((BUILT_IN / mutant.file).read_text().split("\n")[: mutant.line])
        *_, name = re.findall(r"(?m)^(?:#define|FUNCTION \w+) (?:NAMED\()?(\w+)", above) or [""]
        names = {name, re.sub(r"^(float|u?int(64)?|quick)_", "", name)}
        own = [check for check in checks if names & check.words] or list(checks)
    reached, first, cases = set(), [], {}
    for check in own:
        if not check.paths <= reached:
            first.append(check)
            reached |= check.paths
        cases.setdefault(check.case, check)
    ordered = list(dict.fromkeys([*first[:1], *cases.values(), *first, *own]))
    return ordered[: _MOST_USERS if mutant.file in shared else None]


@contextlib.contextmanager
def _shadow(mutant: Mutant) -> Iterator[Path]:
    logging.getLogger("gpurt").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory(prefix="gpurt-") as folder:
        path = Path(folder, mutant.file)
        path.parent.mkdir()
        path.write_text(mutant.applied((BUILT_IN / mutant.file).read_text()))
        yield Path(folder)


def by_check(mutant: Mutant, name: str, checks: Sequence[Check], patience: float) -> str:
    """A crash or a hang ends the process, and so counts too."""
    cases, backends = {case.id: case for case in cases_of(())}, {}
    with _shadow(mutant) as kernels:
        for check in checks:
            if time.process_time() > patience:
                return "undecided"
            case, variant = cases[check.case], slice(check.variant, check.variant + 1)
            options = BackendOptions(precision=case.precision, kernels=kernels)
            backend = backends.get(case.precision) or open_backend(name, options)
            backends[case.precision] = backend
            signal.setitimer(signal.ITIMER_PROF, _HANG_SECONDS)
            try:
                outcomes = check_case(
                    case, backend, check.arrangement, variant, check.arrangement != "dense"
                )
                if any(outcome.fault for outcome in outcomes):
                    return "killed"
            except (KernelCrashError, gpurt.InputError):
                return "killed"
            except gpurt.DeviceError as error:
                return "invalid" if "compile" in str(error) else "killed"
    return "survived"


def by_sanitizer(mutant: Mutant, name: str, checks: Sequence[Check], patience: float) -> str:
    wanted = {check.case for check in checks}
    with _shadow(mutant) as kernels:
        cases = [case for case in cases_of(()) if case.id in wanted]
        found = sanitized(cases, name, BackendOptions(kernels=kernels), until_fault=True)
        return "killed" if any(check.status == "failed" for check in found) else "survived"


def by_validate(mutant: Mutant, name: str, checks: Sequence[Check], patience: float) -> str:
    """A default `validate`, with generated inputs, of each case's op as a model."""
    cases = {case.id: case for case in cases_of(())}
    with _shadow(mutant) as kernels:
        for case in (cases[x] for x in dict.fromkeys(check.case for check in checks)):
            if time.process_time() > patience:
                return "undecided"
            signal.setitimer(signal.ITIMER_PROF, _HANG_SECONDS)
            options = {"backends": [name], "precision": case.precision, "kernels": kernels}
            with contextlib.suppress(gpurt.InputError):  # a generated index is out of range
                steps = gpurt.validate(_model_of(case), **options).steps
                if any(step.fault and step.fault.kind != "fp16 overflow" for step in steps):
                    return "killed"
    return "survived"


def _model_of(case: Case) -> Graph:
    (node, _), b, inputs, given = case.instantiate(), Builder(None), {}, []
    b.sources = node.sources
    for x in node.inputs:
        if not x.is_constant:
            inputs[x.name] = Operand(x.name, x.dtype, x.shape)
        given.append(in_domain(b, inputs.get(x.name, x), x.domain))
    outputs = {f"output{i}": y for i, y in enumerate(b.add(node.op, *given))}
    return Graph(inputs, b.nodes, outputs)


def of_rewrite(mutant: Mutant) -> str:
    """On generated models. One that changes none of their outputs changes nothing to find."""
    from tests.compiler.test_fuse_linear import MLP, NORMS, WIDTH, model_of
    from tests.differential.models import generate

    logging.getLogger("gpurt").setLevel(logging.ERROR)
    token = {"x": np.random.default_rng(0).standard_normal((1, 1, WIDTH), np.float32)}
    models = [*map(generate, range(_MODELS)), *((model_of(MLP, "y", norm=x), token) for x in NORMS)]

    def outputs_of(model: object, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
        return list(gpurt.Session(model, ["cpu"]).run(feeds).values())

    sound = [outputs_of(*pair) for pair in models]
    module = importlib.import_module(f"{simplify.__package__}.{Path(mutant.file).stem}")
    exec(mutant.applied(Path(module.__file__).read_text()), vars(module))
    for user in (simplify, pipeline):
        for key, value in vars(user).copy().items():
            if getattr(value, "__module__", None) == module.__name__:
                setattr(user, key, getattr(module, value.__name__))
    status = "unchanged"
    for pair, expected in zip(models, sound, strict=True):
        signal.setitimer(signal.ITIMER_PROF, _HANG_SECONDS)
        try:
            actual = outputs_of(*pair)
        except Exception:  # the compiler itself stops, which is no wrong answer
            status = "invalid" if status == "unchanged" else status
            continue
        if not all(map(_are_alike, actual, expected)):
            validation = gpurt.validate(*pair, backends=["cpu"])
            if any(not rewrite.ok for rewrite in validation.rewrites):
                return "killed"
            status = "survived"
    return status


def _are_alike(a: np.ndarray, b: np.ndarray) -> bool:
    """A rule that no longer fires changes the rounding, and what overflows."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    tame = (np.abs(a) < 1e4) & (np.abs(b) < 1e4)
    return bool(np.all(np.abs(a[tame] - b[tame]) <= 0.02 * np.abs(b[tame]).max(initial=0) + 1e-6))
