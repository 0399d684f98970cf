from xml.etree import ElementTree

from gpurt.cli.main import main
from gpurt.validation.arrangements import ARRANGEMENTS
from gpurt.validation.sweep import Check, as_junit, cases_of, support_matrix
from tests.small_models import run_json

CHECKS = [
    Check("cuda", "conv", "float16", "3x3", "dense", "tile", "passed"),
    Check("cuda", "conv", "float32", "<3x3>", "dense", "tile", "failed", "NaN & \0"),
    Check("cuda", "pool", "float64", "wide", "", "", "refused", "no kernels"),
]


def test_every_case_runs_in_every_arrangement(capsys):
    status, result = run_json(capsys, "check", "Pool", "--backend", "cpu")
    assert (status, result["ok"]) == (0, True)
    assert [(check["case"], check["arrangement"]) for check in result["checks"]] == [
        (case.name, name)
        for case in cases_of(["pool"])
        if not (case.apis or case.for_gpus)
        for name in (["dense"] if case.is_long else ARRANGEMENTS)
    ]


def test_fp16_sweeps_the_fp32_cases_in_fp16(kernel_backend, capsys):
    options = ("--backend", kernel_backend, "--precision", "fp16")
    status, result = run_json(capsys, "check", "softmax", *options)
    assert (status, {check["status"] for check in result["checks"]}) == (0, {"passed"})


def test_an_unknown_op_is_refused(capsys):
    assert main(["check", "convv", "--backend", "cpu"]) == 2
    assert "did you mean 'conv'" in capsys.readouterr().err


def test_the_support_matrix():
    assert [line.split() for line in support_matrix(CHECKS).splitlines()] == [
        ["backend", "op", "float16", "float32", "float64"],
        ["cuda", "conv", "1", "ok", "1", "FAILED", "."],
        ["cuda", "pool", ".", ".", "refused"],
    ]


def test_junit():
    (suite,) = ElementTree.fromstring(as_junit(CHECKS))
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    assert [[child.tag for child in test] for test in suite] == [[], ["failure"], ["skipped"]]
    assert suite[1].get("name") == "<3x3>, dense, tile"
