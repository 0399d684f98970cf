"""gpurt tune"""

from gpurt.cli.app import command
from gpurt.cli.options import ModelOptions
from gpurt.cli.output import print_json, print_table


@command
def tune(options: ModelOptions) -> None:
    """Measure each step's kernel variants, and keep the winners for later loads."""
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
    if options.json:
        print_json({"steps": steps, "file": str(path)})
        return
    if changed := [step for step in steps if step["chosen"] != step["default"]]:
        print_table([key.replace("_", " ") for key in changed[0]], ([*s.values()] for s in changed))
    tunable = sum(step["variants"] != 1 for step in steps)
    print(f"{tunable} of {len(steps)} steps have several variants, and {len(changed)} changed")
    if tunable:
        print(f"the choices are kept in {path}")
