"""Bugs that tame inputs hide, each in a model of one op."""

import shlex

import numpy as np
import onnx
import pytest

import gpurt
from gpurt.backends.base import BackendOptions
from gpurt.backends.registry import open_backend
from gpurt.cli.main import main
from gpurt.validation.cases.case import CASES
from gpurt.validation.check import check_case
from gpurt.validation.families.values import FIXED, INDICES, InputDomain, family_inputs
from tests.small_models import planted, run_json
from tests.support import normal, onnx_model, require_backend

SOFTMAX = "(float[4, 50] x) => (float[4, 50] y) { y = Softmax(x) }"
FROM_ZERO = ("softmax.c", "largest = -INFINITY", "largest = 0.0f")
ONE_PASS = "(values[slot][lane] * values[slot][lane] - (origin + mean) * (origin + mean));"
BUGS = {
    "a maximum that starts at 0": (*FROM_ZERO, "negative offsets", lambda: onnx_model(SOFTMAX)),
    "a variance in one pass": (
        *("norm.c", "deviation * deviation;", ONE_PASS, "large offsets"),
        lambda: onnx_model(
            "(float[4, 256] x) => (float[4, 256] y) { y = LayerNormalization(x, gain) }",
            gain=(256,),
        ),
    ),
    "a pool that swallows NaN": (
        *("pool.c", "x_function(max)(", "fmax(", "NaN"),
        lambda: onnx_model(
            """(float[1, 4, 8, 8] x) => (float[1, 4, 4, 4] y) {
                y = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)
            }"""
        ),
    ),
    "indices of 16 bits": (
        *("indices.h", "to_int(index_)", "(to_int(index_) & 0xffff)", "random values"),
        lambda: onnx_model(
            "(float[70000, 2] x, int64[40] i) => (float[40, 2] y) { y = Gather(x, i) }"
        ),
    ),
    "the wrong row of a mask": (
        *("attention.c", "mask_at(item, head, query,", "mask_at(item, head, 0,", "random values"),
        lambda: onnx_model(
            """(float[1, 2, 9, 8] q, float[1, 2, 8, 9] k, float[1, 2, 9, 8] v, float[9, 9] mask)
                => (float[1, 2, 9, 8] y) {
                s = MatMul(q, k)
                t = Add(s, mask)
                p = Softmax(t)
                y = MatMul(p, v)
            }"""
        ),
    ),
    "a bad index that goes unreported": (
        *("indices.h", "fault_store(0, 1);", "", "bad indices"),
        lambda: onnx_model("(int64[5] i) => (float[5, 2] y) { y = Gather(x, i) }", x=(9, 2)),
    ),
}


def options_with(folder, *bug):
    return {"backends": [require_backend("opencl")], "kernels": planted(folder, *bug)}


@pytest.mark.parametrize("bug", BUGS)
def test_a_family_finds_what_the_given_inputs_do_not(bug, tmp_path):
    *planting, family, model = BUGS[bug]
    options = options_with(tmp_path, *planting)
    assert gpurt.validate(model(), quick=True, **options).ok
    validation = gpurt.validate(model(), **options)
    assert [step.fault.family for step in validation.steps if not step.ok] == [family]
    assert f" on {family}: " in str(validation)


def test_values_that_the_producers_rule_out_are_not_tried(tmp_path):
    model = onnx_model(SOFTMAX.replace("y = Softmax(x)", "t = Tanh(x) y = Softmax(t)"))
    validation = gpurt.validate(model, **options_with(tmp_path, *FROM_ZERO))
    assert validation.ok, validation


def test_a_saved_failure_keeps_the_familys_values(tmp_path, capsys):
    onnx.save(onnx_model(SOFTMAX), model := tmp_path / "softmax.onnx")
    kernels, saved = planted(tmp_path / "kernels", *FROM_ZERO), tmp_path / "saved"
    options = ["--backend", require_backend("opencl"), "--kernels", kernels]
    assert main(list(map(str, ["validate", model, *options, "--save-failure", saved]))) == 1
    advice = capsys.readouterr().err.split("it fails alone too: ")[1]
    assert np.load(saved / "inputs.npz")["input0"].max() < -900
    assert run_json(capsys, *shlex.split(advice)[1:], "--quick")[0] == 1


def test_a_fault_in_a_sample_is_reported_at_its_place_in_the_output(tmp_path):
    bug = ("softmax.c", "largest = -INFINITY", "largest = row == rows - 1 ? 0.0f : -INFINITY")
    model = onnx_model(SOFTMAX.replace("[4, 50]", "[2000, 50]"))
    (step,) = gpurt.validate(model, **options_with(tmp_path, *bug)).steps
    assert step.fault.index[0] == 1999


@pytest.mark.parametrize("quick", [False, True])
def test_a_nan_that_was_given_must_come_out(quick, tmp_path):
    *bug, _, model = BUGS["a pool that swallows NaN"]
    x = normal(1, 4, 8, 8)
    x[0, 1, 2, 3] = np.nan
    assert gpurt.validate(model(), {"x": x}, quick=quick, backends=[require_backend("opencl")]).ok
    assert not gpurt.validate(model(), {"x": x}, quick=quick, **options_with(tmp_path, *bug)).ok


def test_pass_says_what_was_and_was_not_tried():
    full, quick = (
        str(gpurt.validate(onnx_model(SOFTMAX), backends=["cpu"], quick=x)).splitlines()[1]
        for x in (False, True)
    )
    assert "input families" in full.split("not tried:")[0]
    assert "input families" in quick.split("not tried:")[1]
    assert all(word in full.split("not tried:")[1] for word in ("--sanitize", "gpurt check"))


def test_families_keep_to_their_domains_without_any_op():
    values = [np.zeros((9, 7), np.float16), np.zeros((5, 1), np.int32), np.arange(3)]
    domains = [
        InputDomain(low=0, high=6, nan=False),
        InputDomain(INDICES, high=9, sizes=(10,)),
        FIXED,
    ]
    drawn = dict(family_inputs(values, domains))
    assert {"ties", "negative indices"} <= drawn.keys()
    assert drawn.keys().isdisjoint({"NaN", "infinities", "large offsets", "bad indices"})
    for x, indices, fixed in drawn.values():
        assert x.dtype == np.float16
        assert 0 <= x.min() <= x.max() <= 6
        assert -10 <= indices.min() <= indices.max() < 10
        assert fixed is values[2]


def test_no_family_raises_an_alarm_on_numpys_own_results():
    for case in CASES:
        if not (case.apis or case.for_gpus):
            backend = open_backend("cpu", BackendOptions(precision=case.precision))
            outcomes = list(check_case(case, backend, "dense", quick=False))
            assert [x.fault for x in outcomes] == [None], case.id
