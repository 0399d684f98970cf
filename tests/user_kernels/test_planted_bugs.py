"""The examples pass, and every bug that is planted in them is found."""

import re
import runpy
import shutil
from pathlib import Path

import pytest

from tests.support import require_backend

EXAMPLES = Path(__file__).parents[2] / "examples" / "kernels"

# For each: the text, what replaces it, and a pattern of what is reported.
RMSNORM_BUGS = {
    "no epsilon": (" + 1e-6f)", ")", "wrong value on tiny values"),
    "one too few in the mean": ("/ cols +", "/ (cols - 1) +", "wrong value:"),
    "a short last tile": ("cols; col += TILE) y", "cols - 1; col += TILE) y", "unwritten:"),
    "it writes its input": ("y[col] =", "((global float*)x)[col] = y[col] =", "stray.*its input"),
    "it returns zeros": ("rsqrt(partial[0] / cols + 1e-6f)", "1 / cols", "wrong.*only zeros"),
}
GEMM_BUGS = {
    "no bound on the store": ("if (row < M && col < N)", "if (col < N)", "stray write:"),
    "no bound on K": ("row < M && first + x < K", "row < M", "reads padding:"),
    "a dropped K-tile": ("first < K;", "first + TILE <= K;", "wrong value:"),
    # A GPU's sum changes the poison's NaN, and a CPU's does not.
    "it adds to C": ("col] = sum", "col] += sum", "reads padding:|unwritten:"),
    "a clamp": ("] = sum;", "] = fmin(sum, 65504.0f);", "wrong value on large offsets"),
}


def changed(name, old="", new=""):
    text = (EXAMPLES / name).read_text()
    assert not old or text.count(old) == 1
    return text.replace(old, new)


def rmsnorm(kernel_of, text, tiles=(64,)):
    return kernel_of(
        "rmsnorm.cl",
        text,
        reference=lambda x, gain: gain * x / ((x * x).mean(-1, keepdims=True) + 1e-6) ** 0.5,
        launch=lambda x, gain, *, TILE: dict(groups=len(x), group_size=TILE, scalars=[x.shape[1]]),
        tunables={"TILE": tiles},
        cases=[((7, 1000), (1000,))],
    )


def gemm(kernel_of, api, text, tiles=(8,)):
    """On OpenCL it is translated word for word, so that machines without CUDA try its bugs too."""
    if api == "opencl":
        text = re.sub(r"#include.*|template.*", "", text).replace("__global__", "__kernel")
        text = re.sub(r"(const )?float\*", r"__global \g<0>", text).replace("__shared__", "__local")
        text = text.replace("__syncthreads()", "barrier(CLK_LOCAL_MEM_FENCE)")
        for name, function in (("threadIdx", "get_local_id"), ("blockIdx", "get_group_id")):
            text = text.replace(f"{name}.x", f"{function}(0)").replace(
                f"{name}.y", f"{function}(1)"
            )
    return kernel_of(
        "gemm.cl" if api == "opencl" else "gemm.cu",
        text,
        reference=lambda a, b: a @ b,
        launch=lambda a, b, *, TILE: dict(
            threads=(b.shape[1], len(a)),
            group_size=(TILE, TILE),
            scalars=[len(a), b.shape[1], len(b)],
        ),
        tunables={"TILE": tiles},
        cases=[((13, 21), (21, 10))],
    )


@pytest.mark.parametrize(("example", "api"), [("rmsnorm", "opencl"), ("gemm", "cuda")])
def test_an_example_is_short_and_passes(example, api, capsys):
    script = EXAMPLES / f"{example}.py"
    assert len(script.read_text().splitlines()) <= 15
    require_backend(api)
    runpy.run_path(str(script))
    shown = capsys.readouterr().out
    assert re.findall(r"^(PASS|FAIL|warning)", shown, re.M) == ["PASS", "PASS"], shown
    assert shown.count("kept") == 1
    assert "cannot run" not in shown


@pytest.mark.parametrize("api", ["opencl", "cuda"])
def test_the_sound_gemm_passes(api, kernel_of):
    result = gemm(kernel_of, api, changed("gemm.cu")).validate()
    assert (result.ok, result.warnings) == (True, []), result


@pytest.mark.parametrize("bug", RMSNORM_BUGS)
def test_a_bug_in_rmsnorm(bug, kernel_of):
    old, new, expected = RMSNORM_BUGS[bug]
    result = rmsnorm(kernel_of, changed("rmsnorm.cl", old, new)).validate()
    assert re.match(expected, result.outcomes[0].message), result
    assert not result.ok


@pytest.mark.parametrize("api", ["opencl", "cuda"])
@pytest.mark.parametrize("bug", GEMM_BUGS)
def test_a_bug_in_the_gemm(bug, api, kernel_of):
    old, new, expected = GEMM_BUGS[bug]
    result = gemm(kernel_of, api, changed("gemm.cu", old, new)).validate()
    assert re.match(expected, result.outcomes[0].message), result
    assert not result.ok


def test_a_bug_in_one_tile_of_the_gemm(kernel_of):
    text = changed("gemm.cu", "k < TILE;", "k < min(TILE, 16);")
    result = gemm(kernel_of, "cuda", text, tiles=(8, 16, 32)).validate()
    assert [x.status for x in result.outcomes] == ["passed", "passed", "failed"]


def test_a_bug_in_one_configuration_keeps_that_one_from_winning(kernel_of):
    text = changed("rmsnorm.cl", "apart = TILE / 2", "apart = min(TILE, 128) / 2")
    kernel, short = rmsnorm(kernel_of, text, tiles=(128, 256)), ((2, 100), (100,))
    bench = kernel._bench()
    bench._winners().keep(bench.case(short).signature, {"TILE": 256})
    assert [x.configuration for x in kernel.validate().failures] == [{"TILE": 256}]
    assert rmsnorm(kernel_of, text, (128, 256)).profile(short).configuration == {"TILE": 128}
    tuning = kernel.tune([short], quick=True)  # too short a row to show it
    assert [x.configuration for x in tuning.timings] == [{"TILE": 128}]
    assert "fails on another case" in str(tuning)


@pytest.mark.parametrize("api", ["opencl", "cuda"])
def test_the_sanitizer_finds_a_stray_read_that_changes_no_value(api, kernel_of):
    if not shutil.which("oclgrind" if api == "opencl" else "compute-sanitizer"):
        pytest.skip("the sanitizer is not installed")
    text = changed("gemm.cu", "row < M && first + x < K", "(row < M || TILE == 8) && first + x < K")
    kernel = gemm(kernel_of, api, text)
    assert kernel.validate(quick=True).ok
    (failure,) = kernel.validate(quick=True, sanitize=True).failures
    assert re.search(r"sanitizer.*Invalid.* read.*gemm\.c[ul]:14", failure.message)
