import shutil

import numpy as np
import pytest

import gpurt
from gpurt.backends.base import BackendOptions
from gpurt.backends.gpu.codegen.kernel_files import BUILT_IN
from gpurt.backends.registry import open_backend
from gpurt.cli.main import main
from gpurt.validation.cases.case import CASES
from gpurt.validation.sanitizers import tools
from gpurt.validation.sanitizers.choice import chosen
from gpurt.validation.sweep import runnable_cases, sanitized
from tests.small_models import planted
from tests.support import onnx_model, require_backend

oclgrind = pytest.mark.skipif(not shutil.which("oclgrind"), reason="oclgrind is not installed")


def running_sum(rows="3"):
    text = f"(float[{rows}, 50] x) => (float[{rows}, 50] y) {{ [sums] y = CumSum(x, axis) }}"
    return onnx_model(text, axis=np.array(1))


def line_of(folder, text):
    path = folder / "portable/scan.c"
    return f"{path}:{path.read_text().split(text)[0].count(chr(10)) + 1}"


@oclgrind
def test_the_portable_kernels_have_no_findings():
    name, cases, options = require_backend("opencl"), CASES, BackendOptions()
    checks = list(sanitized(cases, name, options, fewest=True))
    assert [check for check in checks if check.status == "failed"] == []
    reached = {
        file
        for backend, own in runnable_cases(cases, name, options)
        for one in chosen(own, backend, fewest=True)
        for file in one.task.kernel_files
    }
    kernels = {f"portable/{path.name}" for path in BUILT_IN.glob("portable/*.c")}
    assert kernels - reached == {"portable/peak_arithmetic.c"}  # the profiler's own


@oclgrind
def test_a_missing_barrier_is_found_by_step_file_and_line(tmp_path):
    kernels = planted(tmp_path, "scan.c", "BARRIER();", "")
    options = {"backends": [require_backend("opencl")], "kernels": kernels}
    (step,) = gpurt.validate(running_sum(), sanitize=True, quick=True, **options).steps
    assert (step.name, step.fault.kind) == ("sums", "sanitizer")
    assert "data race" in step.fault.message
    assert line_of(kernels, "totals[LID] = total") in step.fault.message


@oclgrind
def test_a_stray_read_that_changes_no_result_is_found_in_a_size_class(tmp_path):
    kernels = planted(tmp_path, "scan.c", "min(TEAM_ID, rows - 1)", "TEAM_ID")
    options = {"backends": [require_backend("opencl")], "kernels": kernels, "quick": True}
    feeds = {"x": np.ones((3, 50), np.float32)}
    assert gpurt.validate(running_sum("n"), feeds, **options).ok
    verdict = str(gpurt.validate(running_sum("n"), feeds, sanitize=True, **options))
    assert f"Invalid read of size 4, at {line_of(kernels, 'total = COMBINE')}" in verdict


@oclgrind
def test_check_reports_findings_too(tmp_path, capsys):
    kernels = planted(tmp_path, "softmax.c", "min(TEAM_ID, rows - 1)", "TEAM_ID")
    options = ["--backend", require_backend("opencl"), "--kernels", str(kernels), "--quick"]
    assert main(["check", "softmax", *options, "--sanitize"]) == 1
    assert "sanitized): sanitizer: Oclgrind finds: Invalid read" in capsys.readouterr().out


def test_vulkans_layer_runs_and_says_what_it_cannot_see():
    backend = open_backend(require_backend("vulkan"), BackendOptions())
    try:
        tools.tool_for(backend)
    except gpurt.DeviceError as error:
        pytest.skip(str(error))
    validation = gpurt.validate(running_sum(), backends=["vulkan"], sanitize=True, quick=True)
    assert validation.ok, validation
    tried, left = str(validation).split("; not tried: ")
    assert "validation layer" in tried
    assert "races within a kernel" in left


def test_a_missing_tool_and_a_backend_without_kernels_are_refused(monkeypatch):
    with pytest.raises(gpurt.InputError, match="cpu runs no kernels"):
        gpurt.validate(running_sum(), backends=["cpu"], sanitize=True)
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    with pytest.raises(gpurt.DeviceError, match="apt install oclgrind"):
        gpurt.validate(running_sum(), backends=[require_backend("opencl")], sanitize=True)


def test_compute_sanitizers_log_gives_files_and_lines(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: "compute-sanitizer")
    log = (
        "========= COMPUTE-SANITIZER\n"
        "========= Error: Race reported between Write access "
        "at job3_scan_kernel+0x1a0 in a/scan.c:16\n"
        "=========     and Read access at job3_scan_kernel+0x2b0 in a/scan.c:18 [512 hazards]\n"
        "========= RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)\n"
    )
    tool = tools._compute_sanitizer()
    assert tool.first_finding(log)[0] == "Race reported, at a/scan.c:16 and a/scan.c:18"
    assert tool.first_finding("========= ERROR SUMMARY: 0 errors\n") is None
