"""Bugs in copies of the real kernels: validate must name their step, and no other."""

import shlex

import onnx
import pytest

import gpurt
from gpurt.backends.gpu.codegen.kernel_files import KernelFiles
from gpurt.cli.main import main
from tests.small_models import planted, run_json
from tests.support import require_backend

DEPTHWISE, POOL = "depthwise_conv.c", "pool.c"
STEPS = {DEPTHWISE: "depthwise", POOL: "pool", "reduce.c": "mean", "softmax.c": "softmax"}
POOL_STORE = "y_finish(pooled, pixel, channel);"


def redefined(function, text):
    """The epilogue's code is generated, so its bugs go into the functions that it calls."""
    return "KERNEL ", f"#undef {function}\n#define {function}(a, b) {text}\nKERNEL "


BUGS = {
    "wrong index": (DEPTHWISE, "w_at(kd, kh, kw,", "w_at(kd, kw, kh,", "wrong value"),
    "dropped bias": (DEPTHWISE, *redefined("float_add", "(a)"), "wrong value"),
    "wrong activation": (DEPTHWISE, *redefined("float_max", "fmax(a, 0.01f * a)"), "wrong value"),
    "dropped tap": (DEPTHWISE, "inside = ", "inside = -to_int(kh + kw > 0) & ", "wrong value"),
    "ignored stride": (POOL, "iw = w0 +", "iw = (w0 + pad_w) / STRIDE_W - pad_w +", "wrong value"),
    "ignored padding": (POOL, "ih = h0 + ", "ih = h0 + pad_h + ", "wrong value"),
    "missed edge tile": (DEPTHWISE, "p < y_size3)", "p < y_size3 - 1)", "unwritten"),
    "unwritten output": (POOL, POOL_STORE, "", "unwritten"),
    "write before the buffer": (
        POOL,
        POOL_STORE,
        f"{POOL_STORE} y_store(-99, 1.0f);",
        "stray write",
    ),
    "write into a sibling": (POOL, POOL_STORE, f"{POOL_STORE} y_store(-1, 1.0f);", "stray write"),
    "read beyond the view": (
        POOL,
        POOL_STORE,
        f"pooled[0] = fmax(pooled[0], x_load(-1)); {POOL_STORE}",
        "reads padding",
    ),
    "wrong divisor": ("reduce.c", *redefined("float_div", "(a / (b + 1.0f))"), "wrong value"),
    "NaN": ("softmax.c", "total = 0.0f", "total = sqrt(to_float(-cols))", "NaN"),
    "lost precision": (POOL, POOL_STORE, f"pooled[0] *= 1.00001f; {POOL_STORE}", "wrong value"),
}


def failures(capsys, model_file, folder, backend, *options):
    arguments = ("--backend", backend, "--kernels", folder, "--quick", *options)
    status, result = run_json(capsys, "validate", model_file, *arguments)
    assert (status, result["ok"]) == (1, False)
    return [step for step in result["steps"] if not step["ok"]]


@pytest.mark.parametrize("bug", BUGS)
def test_the_faulty_step_alone_is_blamed(bug, model_file, tmp_path, capsys):
    file, sound, faulty, kind = BUGS[bug]
    folder = planted(tmp_path, file, sound, faulty)
    (step,) = failures(capsys, model_file, folder, require_backend("opencl"))
    assert (step["name"], step["fault"]["kind"]) == (STEPS[file], kind)
    assert f"portable/{file}" in step["kernels"]


@pytest.mark.parametrize("bug", ["dropped bias", "dropped tap", "write into a sibling"])
def test_fp16_hides_no_bug(bug, kernel_backend, model_file, tmp_path, capsys):
    file, sound, faulty, kind = BUGS[bug]
    folder = planted(tmp_path, file, sound, faulty)
    (step,) = failures(capsys, model_file, folder, kernel_backend, "--precision", "fp16")
    assert (step["name"], step["fault"]["kind"]) == (STEPS[file], kind)


def test_the_verdict_comes_first_and_fits_a_screen(model_file, tmp_path, capsys):
    folder = planted(tmp_path, *BUGS["dropped bias"][:3])
    options = ["--backend", require_backend("opencl"), "--kernels", str(folder)]
    assert main(["validate", str(model_file), *options]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("FAIL: 1 of ")
    assert lines[2].split() == ["nodes:", "depthwise,", "rectify"]
    assert "portable/depthwise_conv.c" in lines[3]
    assert lines[4].startswith("  wrong value: element [0, ")
    assert len(lines) == 5


@pytest.mark.parametrize(
    ("bug", "precision"), [("dropped bias", ["--precision", "fp16"]), ("write into a sibling", [])]
)
def test_a_saved_failure_fails_alone(bug, precision, model_file, tmp_path, capsys):
    file, sound, faulty, kind = BUGS[bug]
    folder, saved = planted(tmp_path / "kernels", file, sound, faulty), tmp_path / "saved step"
    options = ["--backend", require_backend("opencl"), *precision]
    command = ["validate", str(model_file), *options, "--kernels", str(folder)]
    assert main([*command, "--save-failure", str(saved)]) == 1
    advice = capsys.readouterr().err.split("it fails alone too: ")[1]
    model = onnx.load(saved / "model.onnx")
    onnx.checker.check_model(model)
    assert {node.name for node in model.graph.node}.isdisjoint({"conv", "mean", "softmax"})

    status, result = run_json(capsys, *shlex.split(advice)[1:])
    failed = [(step["name"], step["fault"]["kind"]) for step in result["steps"] if not step["ok"]]
    assert (status, failed) == (1, [(STEPS[file], kind)])
    sound_kernels = ["validate", saved / "model.onnx", "--input", saved / "inputs.npz", *options]
    assert run_json(capsys, *sound_kernels)[0] == 0
    # What is there is kept.
    assert main([*command, "--save-failure", str(saved)]) == 2


def test_check_finds_a_bug_without_a_model(tmp_path, capsys):
    folder = planted(tmp_path, "softmax.c", "exp(shifted) / total", "exp(shifted)")
    junit, backend = tmp_path / "junit.xml", require_backend("opencl")
    options = ["--backend", backend, "--kernels", str(folder), "--junit", str(junit)]
    assert main(["check", "softmax", *options]) == 1
    assert "FAILED" in capsys.readouterr().out
    assert '<failure message="wrong value: element' in junit.read_text()


def test_a_compiler_error_points_at_the_users_line(kernel_backend, model_file, tmp_path, capsys):
    folder = planted(tmp_path, POOL, POOL_STORE, "no_such_name = 1;")
    path = folder / "portable" / POOL
    line = path.read_text().split("no_such_name")[0].count("\n") + 1
    options = ["--backend", kernel_backend, "--kernels", str(folder)]
    assert main(["validate", str(model_file), *options]) == 2
    message = capsys.readouterr().err
    assert f"{path}:{line}" in message or f"{path}({line})" in message


def test_a_kernel_in_the_wrong_place_is_refused(model_file, tmp_path, capsys):
    (tmp_path / POOL).write_text("")
    options = ["--backend", require_backend("opencl"), "--kernels", str(tmp_path)]
    assert main(["validate", str(model_file), *options]) == 2
    assert f"move it to {tmp_path / 'portable' / POOL}" in capsys.readouterr().err


def test_a_file_that_nothing_uses_gets_a_warning(tmp_path, caplog):
    (tmp_path / "portable").mkdir()
    (tmp_path / "portable/pool.c").write_text('#include "mine.h"')
    for name in ("portable/mine.h", "portable/poool.c", "portable/wgmma.cuh", "notes.txt"):
        (tmp_path / name).touch()
    KernelFiles(tmp_path)
    misspelt, misplaced = caplog.messages
    assert "poool.c shadows no kernel file" in misspelt
    assert misplaced.endswith(f"move it to {tmp_path / 'cuda' / 'wgmma.cuh'}")


def test_a_file_that_does_not_fit_its_launch_is_named(tmp_path, model_file, kernel_backend):
    (tmp_path / "portable").mkdir()
    (tmp_path / "portable/pool.c").write_text("KERNEL pool(INPUT x, RESULT y, int count) {}")
    with pytest.raises(gpurt.DeviceError, match=r"pool.c declares `int count`.*has x, y, threads"):
        gpurt.Session(model_file, [kernel_backend], kernels=tmp_path)
