"""What `check` and `tune` do with the kernels of an `--ops` file. None runs in this process."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from gpurt.backends.base import BackendOptions
from gpurt.backends.registry import absence
from gpurt.cli.options import ModelOptions, load_ops
from gpurt.cli.output import note
from gpurt.errors import DeviceError, InputError
from gpurt.ir.graph import Op
from gpurt.ops.custom import KERNELS
from gpurt.user_kernels.definition import name_of
from gpurt.user_kernels.kernel import Kernel, collectors
from gpurt.user_kernels.worker import COMPILING_SECONDS, Worker
from gpurt.validation.cases.case import CASES, Case
from gpurt.validation.sweep import Check, about_case, cases_of, sweep
from gpurt.validation.trial import KernelCrashError


def loaded(ops: list[Path] | None) -> tuple[list[Kernel], list[Case]]:
    """The Kernels that the files make, and the cases that they give to `register_op`."""
    before = list(CASES)
    collectors.append(kernels := list[Kernel]())
    try:
        load_ops(ops)
    finally:
        collectors.pop()
    return kernels, [case for case in CASES if not any(case is old for old in before)]


def selected(
    kernels: Sequence[Kernel], own: Sequence[Case], names: Sequence[str]
) -> tuple[list[Kernel], list[Case]]:
    """With no names, a file that makes a Kernel asks for its own ops only."""
    if not names:
        return list(kernels), list(own) if kernels else cases_of(())
    wanted = {name.lower() for name in names}
    known = {name for kernel in kernels for name in kernel._names}
    others = [name for name in names if name.lower() not in known]
    return [x for x in kernels if wanted & x._names], cases_of(others, known) if others else []


def placed(kernels: Sequence[Kernel], backends: Sequence[str] | None) -> list[Kernel]:
    """A copy of each for every backend that it can run on. It says which are left out."""
    found: list[Kernel] = []
    for kernel in kernels:
        if not kernel.cases:
            raise InputError(f"there is nothing to run {kernel.name} on: give its Kernel `cases`")
        own = [name for name in dict.fromkeys(backends or [kernel.backend]) if kernel._takes(name)]
        if not own:
            note(f"{kernel.name} is left out: it does not run on {', '.join(backends or ())}")
        elif not backends and (reason := absence(own[0].partition(":")[0])):
            note(f"{kernel.name} is left out: {own[0]} is not available: {reason}")
        else:
            found += map(kernel._on, own)
    if kernels and not found:
        raise InputError("no kernel is left to run")
    return found


def in_model(kernels: Sequence[Kernel], options: ModelOptions) -> list[Kernel]:
    """Those that the model uses, with its tensors as their cases. It runs in numpy to find them."""
    registered = {kernel: KERNELS[kernel._op_name] for kernel in kernels if kernel._op_name}
    if not registered:
        return []
    for registration in registered.values():
        registration.seen = {}
    plain = {"backends": ["cpu"], "placement": None, "layout": None, "precision": None}
    with options.open_session(**plain, keep_fp32=None, tune=False) as session:
        session.run(options.feeds(session))
    for kernel, registration in registered.items():
        kernel.cases, registration.seen = list(registration.seen.values()), None
    return [kernel for kernel in registered if kernel.cases]


def kernel_checks(kernel: Kernel, quick: bool, sanitize: bool) -> Iterator[Check]:
    """A configuration that cannot run is a failure only where no other can."""
    validation = kernel.validate(quick=quick, sanitize=sanitize)
    for warning in validation.warnings:
        note(f"warning: {kernel.name}: {warning}")
    for x in validation.outcomes:
        status = "failed" if x.case in validation.unserved else x.status
        name, dtype = name_of(x.configuration), x.case.partition("[")[0].rpartition(" ")[2]
        if status == "refused":
            note(f"{kernel.name} cannot run as {name} on {x.case}: {x.message}")
        yield Check(kernel.backend, kernel.name, dtype, x.case, "dense", name, status, x.message)


def contained_sweep(
    cases: Sequence[Case], ops: list[Path], name: str, options: BackendOptions, quick: bool
) -> Iterator[Check]:
    """For the cases of `register_op`. A child runs the files again, and then one case at a time."""
    worker = Worker()
    try:
        for case in cases:
            which = (ops, case.op, case.name)
            try:
                yield from worker.call(COMPILING_SECONDS, _swept, *which, name, options, quick)
            except DeviceError as error:
                kind = "crash: " * isinstance(error, KernelCrashError)
                yield Check(*about_case(case, name), "", "", "failed", f"{kind}{error}")
    finally:
        worker.stop()


def _swept(
    ops: list[Path], op: Op, title: str, name: str, options: BackendOptions, quick: bool
) -> list[Check]:
    if not any(case.op == op for case in CASES):
        load_ops(ops)
    case = next(case for case in CASES if (case.op, case.name) == (op, title))
    return list(sweep([case], name, options, quick))
