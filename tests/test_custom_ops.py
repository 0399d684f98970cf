import runpy
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

import gpurt
from gpurt.cli.main import main
from gpurt.frontends.onnx.operator import OPERATORS
from gpurt.validation.cases.case import CASES
from tests.small_models import run_json
from tests.support import normal, onnx_model

EXAMPLE = Path(__file__).parents[1] / "examples" / "custom_op" / "unit_length.py"

SPLIT = """// Comment.
KERNEL split_signs(INPUT x, OUTPUT above, OUTPUT below, int count, float level) {
    if (GLOBAL_ID >= count) return;
    float value = x_load(x_flat(GLOBAL_ID));
    above_store(above_flat(GLOBAL_ID), fmax(value, level));
    below_store(below_flat(GLOBAL_ID), fmin(value, level));
}
"""


@pytest.fixture(autouse=True)
def _forget_ops():
    """Other tests go through all the cases and operators."""
    from gpurt.frontends.onnx import operators  # noqa: F401 (registers the built-in ones)

    cases, built_in = list(CASES), dict(OPERATORS)
    yield
    CASES[:] = cases
    for key in OPERATORS.keys() - built_in.keys():
        del OPERATORS[key]


def split_signs(tmp_path, source=SPLIT, attributes="<level = 0.5>", **changes):
    """Registers the op, and gives a model of it."""
    (tmp_path / "split.c").write_text(source)
    definition = {
        "shape": lambda x, level: [x, x],
        "reference": lambda x, level: (np.maximum(x, level), np.minimum(x, level)),
        "kernel": tmp_path / "split.c",
        "attributes": {"level": 0.0},
    }
    gpurt.register_op("SplitSigns", **definition | changes)
    return onnx_model(
        f"(float[3, 99] x) => (float[3, 99] a, float[3, 99] b) "
        f"{{ [split] a, b = SplitSigns {attributes} (x) }}"
    )


def test_rules_get_plain_ints_where_sizes_are_open(backend, tmp_path):
    def launch(x, level):
        return {"groups": {(3, 99): 2, (4, 70): 2}[x], "group_size": 256}

    model = split_signs(tmp_path, launch=launch, shape=lambda x, level: [tuple(map(abs, x))] * 2)
    for axis, dim in enumerate(model.graph.input[0].type.tensor_type.shape.dim):
        dim.dim_param = f"n{axis}"
    session = gpurt.Session(model, [backend])
    for x in (normal(3, 99), normal(4, 70)):
        np.testing.assert_array_equal(session.run({"x": x})["a"], np.maximum(x, 0.5))
    size_class = session._open_runner().segments.all()[-1].size_class
    assert size_class.describe_pins() == [f"the SplitSigns node 'split' pins n{i}" for i in (0, 1)]


def test_the_example_runs_as_a_script(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    shown = capsys.readouterr().out
    assert shown.startswith("PASS")
    assert "unitlength" in shown


def test_the_example_runs_validates_and_profiles(backend, tmp_path, capsys):
    model = onnx.parser.parse_model(runpy.run_path(str(EXAMPLE))["MODEL"])
    x, gain = normal(8, 96), normal(96, seed=1)
    y = gpurt.Session(model, backends=[backend]).run({"x": x, "gain": gain})["y"]
    wanted = np.maximum(gain * x / np.linalg.norm(x, axis=1, keepdims=True), 0)
    np.testing.assert_allclose(y, wanted, rtol=1e-5)

    onnx.save(model, tmp_path / "model.onnx")
    del OPERATORS["com.example", "UnitLength"]  # as in a new process
    for command in ("validate", "profile"):
        options = ("--backend", backend, "--ops", EXAMPLE)
        status, result = run_json(capsys, command, tmp_path / "model.onnx", *options)
        assert (status, [step["nodes"] for step in result["steps"]]) == (0, [["unit", "y"]])


def test_check_sweeps_the_examples_cases(kernel_backend, capsys):
    options = ("--backend", kernel_backend, "--ops", EXAMPLE)
    status, result = run_json(capsys, "check", "UnitLength", *options)
    assert (status, [check["status"] for check in result["checks"]]) == (0, ["passed"] * 6)


def test_two_outputs_and_a_thread_for_each_element(backend, tmp_path):
    x = normal(3, 99)
    y = gpurt.Session(split_signs(tmp_path), backends=[backend]).run({"x": x})
    np.testing.assert_array_equal([y["a"], y["b"]], [np.maximum(x, 0.5), np.minimum(x, 0.5)])


def test_a_wrong_kernel_fails(kernel_backend, tmp_path):
    model = split_signs(tmp_path, SPLIT.replace("fmin(value, level)", "fmin(value, 0.499f)"))
    (step,) = gpurt.validate(model, backends=[kernel_backend]).steps
    assert (step.fault.kind, step.kernels) == ("wrong value", [str(tmp_path / "split.c")])


def test_a_compiler_error_names_the_file_and_line(kernel_backend, tmp_path):
    model = split_signs(tmp_path, SPLIT.replace("x_load", "no_such_function"))
    with pytest.raises(gpurt.DeviceError, match=r"split\.c[:(]4"):
        gpurt.Session(model, backends=[kernel_backend])


def test_a_models_text_never_reaches_the_source(kernel_backend, tmp_path):
    model = split_signs(tmp_path, attributes='<level = "0; }">')
    with pytest.raises(gpurt.DeviceError, match="`float level`, but is given nothing"):
        gpurt.Session(model, backends=[kernel_backend])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shape": lambda x, level: 3}, "must give a tuple of sizes"),
        ({"shape": lambda x: x}, "the shape rule of SplitSigns raised TypeError"),
        ({"reference": lambda x, level: (x, x[0])}, "gives 3x99, 99, but its shape rule"),
        ({"attributes": "<other = 1>"}, "the attribute 'other'"),
        ({"kernel": SPLIT}, "must name a file"),
    ],
)
def test_mistakes_are_named(changes, message, tmp_path):
    with pytest.raises(gpurt.Error, match=message):
        gpurt.validate(split_signs(tmp_path, **changes), backends=["cpu"])


def test_a_built_in_operator_cannot_be_replaced():
    with pytest.raises(gpurt.InputError, match="Relu is built in"):
        gpurt.register_op("Relu", shape=tuple, reference=abs, kernel=EXAMPLE)


def test_a_broken_ops_file_is_refused(model_file, tmp_path, capsys):
    (tmp_path / "ops.py").write_text("1 / 0")
    assert main(["validate", str(model_file), "--ops", str(tmp_path / "ops.py")]) == 2
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_a_profile_counts_the_flops_that_an_op_states(tmp_path):
    model = split_signs(tmp_path, flops=lambda x, level: 1e6 * level * x[0] * x[1])
    stated = gpurt.profile(model, backends=["cpu"])
    assert [(row.flops, row.bound) for row in stated.steps] == [(500_000 * 3 * 99, "compute")]
    assert "states no `flops`" not in str(stated)
    unstated = gpurt.profile(split_signs(tmp_path), backends=["cpu"])
    assert "SplitSigns states no `flops`" in str(unstated)
    with pytest.raises(gpurt.ModelError, match="must give a count"):
        gpurt.profile(split_signs(tmp_path, flops=lambda x, level: x), backends=["cpu"])
