"""A validation in a few lines."""

import shlex
from collections.abc import Iterator, Mapping

from gpurt.errors import printable
from gpurt.ir.types import Shape, format_shape
from gpurt.text import aligned, listed, shortened
from gpurt.validation.results import StepResult, Validation

HEADER = ("#", "step", "op", "backend", "error", "tolerance", "drift", "result", "nodes")
NUMERIC_COLUMNS = (0, 4, 5, 6)
_FAULTS_SHOWN = 3


def verdict(validation: Validation) -> str:
    steps = validation.steps
    failed = [(number, step) for number, step in enumerate(steps) if not step.ok]
    wrong = [y for y in validation.outputs if not y.ok]
    where = ", ".join(f"{backend} ({name})" for backend, name in validation.devices.items())
    where = (
        f"on {where or 'the host'}{f' in {validation.precision}' if validation.precision else ''}"
    )
    rewrites = [x for x in validation.rewrites if not x.ok]
    if rewrites:
        count = len(validation.rewrites)
        lines = [f"FAIL: {len(rewrites)} of {count} rewrites change the model's values {where}"]
        for x in rewrites[:_FAULTS_SHOWN]:
            lines += [f"rewrite {x.name}", f"  nodes:  {listed(x.nodes)}", f"  {x.fault}"]
    elif failed:
        lines = [f"FAIL: {len(failed)} of {len(steps)} steps failed {where}"]
    elif wrong:
        lines = [
            f"FAIL: all {len(steps)} steps match the reference {where}, but an output is wrong"
        ]
    else:
        lines = [f"PASS: all {len(steps)} steps match the reference {where}"]
        lines.append(_tried_line(validation))
    lines += _shape_lines(validation)
    for number, step in failed[:_FAULTS_SHOWN]:
        lines += _step_lines(number, step)
    if more := [step.name for _, step in failed[_FAULTS_SHOWN:]]:
        lines.append(f"and {len(more)} more: {listed(more)}")
    lines += [f"output {y.name}: {y.fault}" for y in wrong[:_FAULTS_SHOWN]]
    lines += [f"warning: {warning}" for warning in validation.warnings]
    if validation.keep_fp32:
        flags = " ".join(f"--keep-fp32 {_shell_word(key)}" for key in validation.keep_fp32)
        cured = "the drift goes" if validation.ok else "nothing overflows"
        lines.append(f"{cured} with these flags added: {flags}")
    elif any(step.fault and step.fault.kind == "fp16 overflow" for _, step in failed):
        lines.append("no --keep-fp32 cures the overflow: use a model in fp32, and no --precision")
    if any(step.tolerance_used for step in steps) and not failed:
        worst = max(steps, key=lambda step: step.tolerance_used)
        lines.append(
            f"closest to its tolerance: {shortened(worst.name)}, at {worst.tolerance_used:.0%}"
        )
    if validation.outputs and not failed:
        farthest = max(validation.outputs, key=lambda y: y.drift)
        lines.append(f"largest drift end to end: {farthest.drift:.1e}, in {farthest.name}")
    if errors := [y.expected_error for y in validation.outputs if y.expected_error is not None]:
        lines.append(f"largest difference from the expected outputs: {max(errors):.1e}")
    return "\n".join(map(printable, lines))


def _tried_line(validation: Validation) -> str:
    tried, done, left = validation.tried, ["the model's inputs"], []
    if tried.quick:
        left.append("input families and rewrites (without --quick)")
    else:
        families, rewrites = len(tried.families), len(validation.rewrites)
        done.append(f"{families} input famil{'y' if families == 1 else 'ies'}")
        done.append(f"{rewrites} rewrite{'s' * (rewrites != 1)}")
    done += tried.sanitizers
    left += filter(None, tried.sanitizers.values())
    if not tried.sanitizers:
        left.append("races and stray reads (--sanitize)")
    if tried.sanitized_in_part:
        left.append(f"sanitizing the middle workgroups of {len(tried.sanitized_in_part)} steps")
    if tried.not_sanitized:
        left.append(f"sanitizing {listed(tried.not_sanitized, most=3)}")
    left += ["branches not taken", "other kernel variants (gpurt check)"]
    return f"tried: {', '.join(done)}; not tried: {', '.join(left)}"


def _shape_lines(validation: Validation) -> Iterator[str]:
    coverage = validation._coverage
    if failed := validation._failed_shapes:
        passed = len(coverage.checked) - 1
        after = f", after {passed} other shape{'s' * (passed > 1)} passed" if passed else ""
        yield f"it fails at the shape {_shapes(failed)}{after}"
    elif len(coverage.checked) > 1:
        bounds = listed([f"{name} of {a} to {b}" for name, (a, b) in coverage.bounds.items()])
        count = len(coverage.checked)
        yield f"checked {count} shapes, at the bounds and at odd sizes within: {bounds}"
    elif coverage.checked:
        yield f"checked the shape {_shapes(coverage.checked[0])} alone"
    if refused := coverage.refused:
        yield f"not checked: {len(refused)} that the model refused, such as {_shapes(refused[0])}"


def _shapes(shapes: Mapping[str, Shape]) -> str:
    return listed([f"{shortened(name, 30)}={format_shape(x)}" for name, x in shapes.items()])


def _shell_word(text: str) -> str:
    """Control characters go as bytes in $'...', which a shell reads and a terminal does not."""
    if printable(text) == text:
        return shlex.quote(text)
    data = text.encode(errors="surrogateescape")
    return "$'" + "".join(chr(b) if bytes([b]).isalnum() else f"\\x{b:02x}" for b in data) + "'"


def _step_lines(number: int, step: StepResult) -> list[str]:
    return [
        f"step {number}, {step.name} ({step.op} on {step.backend})",
        f"  nodes:  {listed(step.nodes)}",
        f"  kernel: {', '.join(step.kernels) or 'none'} ({step.variant})",
        f"  {step.fault}",
    ]


def step_table(validation: Validation) -> str:
    return aligned(HEADER, step_rows(validation), NUMERIC_COLUMNS)


def step_rows(validation: Validation) -> list[list[str]]:
    return [
        [
            str(number),
            shortened(step.name),
            step.op,
            step.backend,
            f"{step.error:.1e}",
            f"{step.tolerance_used:.0%}"
            if step.tolerance_used < 10
            else f"{step.tolerance_used:.2g}x",
            f"{step.drift:.1e}",
            "ok" if step.fault is None else step.fault.kind,
            listed(step.nodes, most=3),
        ]
        for number, step in enumerate(validation.steps)
    ]
