"""Runs the case lists on backends, and reports as a support matrix or as JUnit XML."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal
from xml.etree import ElementTree

from gpurt.backends.base import Backend, BackendOptions
from gpurt.backends.registry import open_backend
from gpurt.errors import InputError, printable
from gpurt.runtime.feeds import suggestion
from gpurt.runtime.progress import show_progress
from gpurt.text import aligned
from gpurt.validation.cases.case import CASES, THOROUGH_CASES, Case
from gpurt.validation.check import arrange, check_case, tasks_of
from gpurt.validation.families.domains import with_bad_indices
from gpurt.validation.sanitizers.choice import chosen
from gpurt.validation.sanitizers.sanitizer import Sanitizer


@dataclass(frozen=True)
class Check:
    backend: str
    op: str
    dtype: str  # of the first input, or the precision that the case asks for
    case: str
    arrangement: str
    variant: str
    status: Literal["passed", "failed", "refused"]
    message: str = ""

    @property
    def title(self) -> str:
        return ", ".join(filter(None, (self.case, self.arrangement, self.variant)))


def cases_of(ops: Sequence[str], others: Iterable[str] = ()) -> list[Case]:
    """Those of the named ops, or all. An error lists the `others` as names too."""
    known = sorted({*others, *(case.op.name for case in CASES)})
    wanted = [op.lower() for op in ops]
    for op in wanted:
        if op not in known:
            raise InputError(
                f"there are no cases for {op!r}{suggestion(op, known)}; "
                f"the ops are {', '.join(known)}"
            )
    return [case for case in (*CASES, *THOROUGH_CASES) if not wanted or case.op.name in wanted]


def sweep(
    cases: Sequence[Case], name: str, options: BackendOptions, quick: bool = False
) -> Iterator[Check]:
    """Every case in every arrangement, through every variant. Dense ones get the families too."""
    for backend, own in _by_precision(cases, name, options):
        refusals = {case: backend.refusal(case.instantiate()[0]) for case in own}
        _compile_together([case for case in own if refusals[case] is None], backend)
        for case in show_progress(own, len(own), "Checking cases"):
            about = about_case(case, name)
            if refusal := refusals[case]:
                yield Check(*about, "", "", "refused", refusal)
                continue
            for arrangement in case.arrangements:
                plain = quick or arrangement != "dense"
                for variant, fault in check_case(case, backend, arrangement, quick=plain):
                    status: Literal["passed", "failed"] = "failed" if fault else "passed"
                    yield Check(*about, arrangement, variant, status, fault or "")


def sanitized(
    cases: Sequence[Case],
    name: str,
    options: BackendOptions,
    fewest: bool = False,
    until_fault: bool = False,
) -> Iterator[Check]:
    """A choice of the cases' tasks, under the backend's sanitizer."""
    sanitizer, added = Sanitizer(open_backend(name, options)), []
    for backend, own in runnable_cases(cases, name, options):
        for one in chosen(own, backend, fewest):
            node, values = one.case.instantiate()
            sanitizer.add(one.task, one.inputs, with_bad_indices(node, values), one.flops)
            added.append(one)
    for one, (fault, skipped, _) in zip(added, sanitizer.reports(until_fault), strict=True):
        where = (*about_case(one.case, name), one.arrangement, f"{one.task.name}, sanitized")
        yield Check(
            *where, "failed" if fault else "refused" if skipped else "passed", str(fault or skipped)
        )


def runnable_cases(
    cases: Sequence[Case], name: str, options: BackendOptions
) -> Iterator[tuple[Backend, list[Case]]]:
    """With a backend of each precision that they ask for."""
    for backend, own in _by_precision(cases, name, options):
        yield backend, [case for case in own if not backend.refusal(case.instantiate()[0])]


def _by_precision(
    cases: Sequence[Case], name: str, options: BackendOptions
) -> Iterator[tuple[Backend, list[Case]]]:
    by_precision = defaultdict(list)
    for case in cases:
        by_precision[case.precision or options.precision].append(case)
    for precision, own in by_precision.items():
        backend = open_backend(name, replace(options, precision=precision))
        if suited := [case for case in own if case.suits(name, backend.info.is_gpu)]:
            yield backend, suited


def about_case(case: Case, backend: str) -> tuple[str, str, str, str]:
    return backend, case.op.name, case.precision or str(case.inputs[0].dtype), case.name


def _compile_together(cases: Sequence[Case], backend: Backend) -> None:
    tasks = []
    for case in cases:
        node, _ = case.instantiate()
        for arrangement in case.arrangements:
            tasks += tasks_of(case, node, backend, *arrange(case, node, backend, arrangement))
    backend.prepare(tasks)


def support_matrix(checks: Sequence[Check]) -> str:
    """A row for each backend and op, and a column for each type."""
    counts: dict[tuple[str, str], dict[str, Counter[str]]] = defaultdict(
        lambda: defaultdict(Counter)
    )
    for check in checks:
        counts[check.backend, check.op][check.dtype][check.status] += 1
    dtypes = sorted({check.dtype for check in checks})

    def cell(count: Counter[str]) -> str:
        if count["failed"]:
            return f"{count['failed']} FAILED"
        return f"{count['passed']} ok" if count["passed"] else "refused" if count else "."

    rows = [[*key, *(cell(counts[key][dtype]) for dtype in dtypes)] for key in sorted(counts)]
    return aligned(("backend", "op", *dtypes), rows, numeric=range(2, 2 + len(dtypes)))


def as_junit(checks: Sequence[Check]) -> bytes:
    root = ElementTree.Element("testsuites")
    for backend in dict.fromkeys(check.backend for check in checks):
        own = [check for check in checks if check.backend == backend]
        count = Counter(check.status for check in own)
        totals = {"tests": len(own), "failures": count["failed"], "skipped": count["refused"]}
        attributes = {"name": f"gpurt check {backend}"} | {k: str(n) for k, n in totals.items()}
        suite = ElementTree.SubElement(root, "testsuite", attributes)
        for check in own:
            names = {"classname": f"{backend}.{check.op}", "name": check.title}
            test = ElementTree.SubElement(suite, "testcase", names)
            if check.status != "passed":
                tag = "failure" if check.status == "failed" else "skipped"
                ElementTree.SubElement(test, tag, message=printable(check.message))
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document
