"""The portable kernels under Oclgrind, which sees races, stray reads and divergent barriers.

It exits with 0 whatever it finds, so its log decides.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpurt.backends.gpu.codegen.kernel_files import BUILT_IN
from tests.small_models import planted

pytestmark = pytest.mark.skipif(not shutil.which("oclgrind"), reason="oclgrind is not installed")


def simulate(folder, *ops, kernels=""):
    """What the cases printed, and what Oclgrind found."""
    log = folder / "oclgrind.log"
    options = ["--data-races", "--max-errors", "5", "--num-threads", "1", "--log", log]
    command = [sys.executable, "-m", "tests.backends.simulated_cases", kernels, *ops]
    run = subprocess.run(
        ["oclgrind", *options, *command],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    assert run.stdout.startswith("device Oclgrind"), run.stdout
    return run.stdout, log.read_text()


def test_the_kernels_have_no_findings(tmp_path):
    printed, findings = simulate(tmp_path)
    assert findings == ""
    assert [line for line in printed.splitlines() if line.startswith("FAULT")] == []
    kernels = {f"portable/{path.name}" for path in BUILT_IN.glob("portable/*.c")}
    not_reached = kernels - set(printed.splitlines()[-1].split())
    assert not_reached == {"portable/peak_arithmetic.c"}  # the profiler's own


def test_a_missing_barrier_is_found(tmp_path):
    kernels = planted(tmp_path, "reduce.c", "BARRIER();", "")
    assert "data race" in simulate(tmp_path, "reduce", kernels=kernels)[1]
