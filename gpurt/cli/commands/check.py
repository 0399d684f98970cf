"""gpurt check"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from gpurt.cli.app import command
from gpurt.cli.options import (
    BackendOption,
    JsonOption,
    KernelsOption,
    OpsOption,
    PrecisionOption,
    QuickOption,
    SanitizeOption,
)
from gpurt.cli.output import print_json, save
from gpurt.errors import InputError, printable_lines

_FAILURES_SHOWN = 10


@command
def check(
    names: Annotated[
        list[str] | None, Argument(metavar="[OP]...", help="Such as conv. By default, all.")
    ] = None,
    backends: BackendOption = None,
    precision: PrecisionOption = None,
    kernels: KernelsOption = None,
    ops: OpsOption = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML.")] = None,
    quick: QuickOption = False,
    sanitize: SanitizeOption = False,
    json: JsonOption = False,
) -> int:
    """Try every kernel variant on the ops' own cases. It needs no model."""
    from gpurt.backends.base import BackendOptions
    from gpurt.backends.registry import default_backends, open_backend
    from gpurt.cli import user_kernels
    from gpurt.runtime.progress import show_progress
    from gpurt.validation.cases.case import THOROUGH_CASES
    from gpurt.validation.sanitizers.tools import tool_for
    from gpurt.validation.sweep import as_junit, sanitized, support_matrix, sweep

    if precision not in (None, "tf32", "fp16", "bf16"):
        raise InputError(f"precision must be 'tf32', 'fp16' or 'bf16', got {precision!r}")
    made, custom = user_kernels.loaded(ops)
    made, cases = user_kernels.selected(made, custom, names or ())
    if made and not cases and (precision or kernels):
        raise InputError("--precision and --kernels do not apply to a Kernel; its cases give types")
    cases = [case for case in cases if not (quick and case in THOROUGH_CASES)]
    made = user_kernels.placed(made, backends)
    chosen: Any = precision
    options = BackendOptions(precision=chosen, kernels=kernels, progress=show_progress)
    backends = (backends or default_backends()[:1]) if cases else []
    used = dict.fromkeys([*backends, *(kernel.backend for kernel in made)])
    tools = [tool_for(open_backend(name, options)) for name in used if sanitize]
    checks = [x for kernel in made for x in user_kernels.kernel_checks(kernel, quick, sanitize)]
    custom = [case for case in cases if case in custom]
    for name in dict.fromkeys(backends):
        checks += sweep([case for case in cases if case not in custom], name, options, quick)
        checks += user_kernels.contained_sweep(custom, ops or [], name, options, quick)
        checks += sanitized(cases, name, options) if sanitize else ()
    failed = [check for check in checks if check.status == "failed"]
    if json:
        print_json({"ok": not failed, "checks": list(map(asdict, checks))})
    else:
        ran = sum(check.status != "refused" for check in checks)
        print(f"FAIL: {len(failed)} of {ran} checks" if failed else f"PASS: all {ran} checks")
        if not failed:
            print(_tried(quick, {tool.name: tool.misses for tool in tools}))
        for one in failed[:_FAILURES_SHOWN]:
            print(printable_lines(f"  {one.op} on {one.backend} ({one.title}): {one.message}"))
        print(f"\n{support_matrix(checks)}")
    if junit:
        save(junit, as_junit(checks))
    return 1 if failed else 0


def _tried(quick: bool, tools: dict[str, str]) -> str:
    """`tools` has what each sanitizer cannot see."""
    done = ["the cases' values", *["input families"] * (not quick), *tools]
    left = ["input families (without --quick)"] * quick
    left += ["races and stray reads (--sanitize)"] * (not tools)
    left += filter(None, tools.values())
    left.append("a model's own shapes and rewrites (gpurt validate)")
    return f"tried: {', '.join(done)}; not tried: {', '.join(left)}"
