"""A plan that serves many shapes is checked at its bounds and at odd sizes within."""

import shlex

import numpy as np
import onnx
import pytest

import gpurt
from gpurt.cli.main import main
from gpurt.frontends.onnx.ir_nodes import to_onnx
from gpurt.validation.reproduce import reproduce
from gpurt.validation.results import Failure
from tests.runtime.test_size_classes import LOOP, cnn, encoder
from tests.small_models import planted, run_json
from tests.support import normal, onnx_model, require_backend

ROWS = "(float[6,n] x) => (float[] y) { [gain] g = Mul(x, x) [softmax] y = Softmax(g) }"


def checked(validation, name="x"):
    return [shapes[name] for shapes in validation.to_dict()["shapes"]]


def buggy(tmp_path, condition):
    return planted(tmp_path, "softmax.c", "total = 0.0f", f"total = {condition} ? 0.5f : 0.0f")


@pytest.mark.parametrize(
    ("make", "precision", "given", "others"),
    [
        (encoder, None, (6, 12, 32), [(8, 16, 32), (5, 9, 32), (7, 13, 32), (7, 11, 32)]),
        (cnn, "fp16", (1, 3, 12, 20), [(1, 3, 16, 32)]),
    ],
)
def test_sound_kernels_pass_at_every_shape(backend, make, precision, given, others):
    feeds = {"x": normal(*given) / 4}
    validation = gpurt.validate(
        make(), feeds, backends=[backend], precision=precision, quick=backend != "cpu"
    )
    assert validation.ok, validation
    assert checked(validation)[: len(others) + 1] == [given, *others]
    assert "checked 5 shapes, at the bounds and at odd sizes within" in str(validation)


def test_steps_on_two_backends_pass_at_every_shape(kernel_backend):
    options = {"backends": [kernel_backend], "placement": {"MaxPool": "cpu"}}
    validation = gpurt.validate(cnn(), {"x": normal(1, 3, 12, 20)}, **options)
    assert validation.ok, validation
    assert "transfer" in {step.variant for step in validation.steps}


@pytest.mark.parametrize(
    ("condition", "given", "failing"),
    [("cols == 11", 16, 11), ("cols < 10", 16, 9), ("cols > 15", 12, 16)],
    ids=["at an odd size", "below the bound", "at the bound"],
)
def test_a_bug_at_another_size_is_found_and_saved(condition, given, failing, tmp_path, capsys):
    onnx.save(onnx_model(ROWS), model := tmp_path / "rows.onnx")
    options = ["--backend", require_backend("opencl"), "--kernels", buggy(tmp_path, condition)]
    arguments = ["validate", model, "--shape", f"6x{given}", *options]
    status, result = run_json(capsys, *arguments)
    (step,) = (step for step in result["steps"] if not step["ok"])
    assert (status, result["failed_shapes"]) == (1, {"x": [6, failing]})
    assert (step["name"], step["shapes"]) == ("softmax", [[6, failing]])

    assert main([*map(str, arguments), "--save-failure", str(tmp_path / "saved")]) == 1
    printed = capsys.readouterr()
    assert f"it fails at the shape x=6x{failing}, after" in printed.out
    command = printed.err.partition("it fails alone too: ")[2]
    assert main(shlex.split(command)[1:]) == 1


@pytest.mark.parametrize("flags", [[], ["--max-shape", "6x24"]], ids=str)
def test_a_bug_that_only_a_size_class_has_is_saved_with_open_sizes(flags, tmp_path, capsys):
    """Fixed shapes of this size take vec4, and the class, which has odd sizes too, cannot."""
    onnx.save(onnx_model(ROWS), model := tmp_path / "rows.onnx")
    folder = planted(
        tmp_path, "elementwise.c", "vector >= vectors", "vector >= vectors - (VEC < 4)"
    )
    options = ["--backend", require_backend("opencl"), "--kernels", folder, *flags]
    arguments = ["validate", model, "--shape", "6x24", *options, "--save-failure", tmp_path / "s"]
    assert main(list(map(str, arguments))) == 1
    command = capsys.readouterr().err.partition("it fails alone too: ")[2]
    assert "size0" in np.load(tmp_path / "s" / "inputs.npz")
    assert main(shlex.split(command)[1:]) == 1
    assert "it fails at the shape size0=24" in capsys.readouterr().out


@pytest.mark.parametrize("size_inputs", [{}, {"height": "h", "width": "w"}], ids=["fixed", "open"])
def test_any_step_of_a_size_class_can_be_saved_alone(size_inputs):
    def execute(loaded, values):
        size_class = loaded.plan.size_class
        loaded.feed(values)
        for step in loaded.plan.steps:
            given = [step.backend.read(x) for x in step.inputs]
            step.task.run()
            failure = Failure(step, given, size_class, size_class.values)
            graph, feeds = reproduce(failure, size_inputs)
            alone = gpurt.Session(to_onnx(graph, size_inputs), ["cpu"]).run(feeds)["output0"]
            ours, theirs = (np.sort(y[y != 0]) for y in (alone, step.backend.read(step.outputs[0])))
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, err_msg=step.name)
        return loaded.fetch()

    gpurt.Session(cnn(), ["cpu"])._run({"x": normal(1, 3, 13, 22)}, execute)


def test_max_shapes_has_all_its_classes_checked(tmp_path):
    options = {"backends": [require_backend("opencl")], "kernels": buggy(tmp_path, "cols == 3")}
    assert gpurt.validate(onnx_model(ROWS), **options).ok
    validation = gpurt.validate(onnx_model(ROWS), max_shapes={"x": (6, 40)}, **options)
    assert (validation.ok, checked(validation)[0], checked(validation)[-1]) == (
        False,
        (6, 40),
        (6, 3),
    )


def test_shapes_pass_the_guards():
    graph = """(float[a] x, float[b] z, float[c] w) => (float[] y) {
        s = Add(x, z) t = Add(s, w) y = Reshape(t, by_three) }"""
    feeds = dict.fromkeys("xzw", normal(24))
    validation = gpurt.validate(onnx_model(graph, by_three=[-1, 3]), feeds, backends=["cpu"])
    assert checked(validation) == checked(validation, "w") == [(24,), (30,), (18,), (21,), (27,)]
    assert (validation.ok, validation.to_dict()["refused_shapes"]) == (True, [])


def test_a_shape_that_the_model_refuses_is_no_failure():
    model = onnx_model("(float[n] x, int64[1] i) => (float[] y) { y = Gather(x, i) }")
    validation = gpurt.validate(model, {"x": normal(16), "i": np.array([11])}, backends=["cpu"])
    assert (validation.ok, checked(validation)) == (True, [(16,), (13,)])
    assert "not checked: 2 that the model refused, such as x=9" in str(validation)


def test_a_pinned_size_is_checked_alone():
    graph = """(float[n] x) => (float[] y) {
        s = Size(x) n = Cast<to=1>(s) w = Range(half, n, one) y = Mul(x, w) }"""
    model = onnx_model(graph, half=np.float32(0.5), one=np.float32(1))
    assert "checked the shape x=9 alone" in str(
        gpurt.validate(model, {"x": normal(9)}, backends=["cpu"])
    )


def test_a_loop_that_slices_by_its_counter_passes(backend):
    model = onnx_model(LOOP, zero=[0], one=[1], w=(8, 8))
    assert gpurt.validate(model, {"trips": np.array(9)}, backends=[backend]).ok


def test_an_overflow_at_the_bound_is_cured():
    model = onnx_model(
        "(float[32,n] x) => (float[] y) { t = Transpose(x) s = MatMul(x, t) y = MatMul(s, w) }",
        w=np.full((32, 32), 1e-3, np.float32),
    )
    feeds = {"x": np.full((32, 9), 70, np.float32)}
    validation = gpurt.validate(model, feeds, backends=["cpu"], precision="fp16")
    assert (validation.ok, checked(validation)[-1]) == (False, (32, 16))
    options = {"precision": "fp16", "keep_fp32": validation.keep_fp32}
    assert gpurt.validate(model, feeds, backends=["cpu"], **options).ok
