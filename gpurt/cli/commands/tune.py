"""gpurt tune"""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from gpurt.cli.app import command
from gpurt.cli.options import ModelOptions, QuickOption, SanitizeOption
from gpurt.cli.output import print_json, print_table
from gpurt.errors import InputError


@dataclass(frozen=True)
class _Options(ModelOptions):
    model: Annotated[
        str, Argument(metavar="[MODEL]", help="Without one, the Kernels of --ops, on their cases.")
    ] = ""


@command
def tune(
    options: _Options,
    cache: Annotated[
        str | None, Option(metavar="warm|flushed", help="For a Kernel. By default, warm.")
    ] = None,
    quick: QuickOption = False,
    sanitize: SanitizeOption = False,
    calibrate: Annotated[
        bool, Option("--calibrate", help="First measure the GPU's rates, once for all models.")
    ] = False,
) -> int:
    """Measure each step's kernel variants, and keep the winners for later loads."""
    from gpurt.cli import user_kernels

    kernels, _ = user_kernels.loaded(options.ops)
    options = replace(options, ops=None)
    if options.model:
        kernels = user_kernels.in_model(kernels, options)
    elif not (kernels or calibrate):
        raise InputError("give a MODEL, --calibrate, or an --ops file that makes a gpurt.Kernel")
    elif any(
        x.name not in ("backends", "json") and getattr(options, x.name) != x.default
        for x in fields(options)
    ):
        raise InputError("without a MODEL, the options on how to load and feed one do not apply")
    if (cache or quick or sanitize) and not kernels:
        raise InputError(
            "--cache, --quick and --sanitize apply to a gpurt.Kernel, and none is used"
        )
    result = _calibrate(options) if calibrate else {}
    settings: dict[str, Any] = {"cache": cache or "warm", "quick": quick, "sanitize": sanitize}
    placed = user_kernels.placed(kernels, options.backends)
    tunings = [kernel.tune(**settings, quiet=options.json) for kernel in placed]
    result |= {"kernels": [tuning.as_dict() for tuning in tunings]} if tunings else {}
    ok = all(tuning.ok for tuning in tunings)
    if options.model and ok:
        result |= _tune_model(options)
    if options.json:
        print_json(result)
    return 0 if ok else 1


def _calibrate(options: ModelOptions) -> dict[str, Any]:
    from gpurt.backends import registry
    from gpurt.backends.base import BackendOptions
    from gpurt.compiler.tuning.calibration import calibrate

    names = options.backends or registry.default_backends()[:1]
    backends = [registry.open_backend(name, BackendOptions()) for name in names]
    rows = [
        {"backend": backend.name, "device": backend.info.name, **result._asdict()}
        for backend in [x for x in backends if x.info.is_gpu] or backends
        for result in calibrate(backend)
    ]
    if not options.json:
        print_table(
            ["backend", "device", "GEMM", "timings", "lost to wrong tiles", "now"],
            (
                [*list(row.values())[:4], f"{row['loss_before']:.1%}", f"{row['loss_after']:.1%}"]
                for row in rows
            ),
        )
    return {"calibrations": rows}


def _tune_model(options: ModelOptions) -> dict[str, Any]:
    from gpurt.compiler.plan import Transfer
    from gpurt.compiler.tuning.timing import time_tasks
    from gpurt.compiler.tuning.tuner import Tuner, variants_of
    from gpurt.inspection.description import plans_of_run

    steps = []
    with options.open_session(tune=True) as session:
        for plan in plans_of_run(session, options.feeds(session)):
            for step in (step for step in plan.steps if not isinstance(step.task, Transfer)):
                variants = variants_of(step)
                tasks = {task.name: task for task in (variants[0], step.task)}
                seconds = time_tasks(step, list(tasks.values()))
                steps.append(
                    {
                        "name": step.name,
                        "op": step.op,
                        "backend": step.backend.name,
                        "variants": len(variants),
                        "default": variants[0].name,
                        "default_us": round(seconds[0] * 1e6, 2),
                        "chosen": step.task.name,
                        "chosen_us": round(seconds[-1] * 1e6, 2),
                    }
                )
    path = Tuner(measure=False).file.path
    if not options.json:
        _print_changes(steps, path)
    return {"steps": steps, "file": str(path)}


def _print_changes(steps: list[dict[str, Any]], path: Path) -> None:
    if changed := [step for step in steps if step["chosen"] != step["default"]]:
        print_table([key.replace("_", " ") for key in changed[0]], ([*s.values()] for s in changed))
    tunable = sum(step["variants"] != 1 for step in steps)
    print(f"{tunable} of {len(steps)} steps have several variants, and {len(changed)} changed")
    if tunable:
        print(f"the choices are kept in {path}")
