import dataclasses
import json

import numpy as np
import pytest

from gpurt.cli.main import main
from gpurt.profiling import comparison
from tests.released.scenarios import FILES
from tests.small_models import run_json, small_profile


def test_steps_that_are_fused_differently_are_compared_together():
    fused, apart = small_profile(), small_profile()
    apart.steps[0].nodes.remove("relu")
    apart.steps[1].nodes.append("relu")
    pairs = comparison.pairs(fused, apart, by_op=False)
    assert [(pair.nodes, pair.first_us, pair.second_us) for pair in pairs] == [
        (["first", "relu", "pool"], 210, 210),
        (["last"], 1000, 1000),
    ]


def test_compare_with_another_precision(model_file, capsys):
    _, result = run_json(capsys, "profile", model_file, "--backend", "cpu", "--compare", "fp16")
    assert (result["precision"], result["compared_with"]["precision"]) == (None, "fp16")
    assert sum(row["first_us"] for row in result["comparison"]) == pytest.approx(result["total_us"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_saved_profiles_compare(encoding, tmp_path, capsys):
    saved = small_profile().to_dict()
    (tmp_path / "a.json").write_text(json.dumps(saved), encoding)
    saved["steps"][2]["us"] = 500
    (tmp_path / "b.json").write_text(json.dumps(saved))
    assert main(["profile", str(tmp_path / "a.json"), "--compare", str(tmp_path / "b.json")]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["last", "1,000.0", "500.0", "0.50", "500.0", "-", "last"] in lines


def saved(path, scale=1.0, noise=0.02):
    """All its times are scaled, and each has that share of noise."""
    profile, us = small_profile(), 1210 * scale
    steps = [
        dataclasses.replace(x, us=x.us * scale, noise_us=x.us * scale * noise)
        for x in profile.steps
    ]
    totals = dict.fromkeys(("linear_us", "device_us", "end_to_end_us"), us)
    noises = dict.fromkeys(totals, us * noise)
    profile = dataclasses.replace(profile, steps=steps, noise_us=noises, **totals)
    path.write_text(json.dumps(profile.to_dict()))
    return str(path)


def test_noise_is_the_spread_of_the_middle_samples():
    assert comparison.noise_of(np.array([10, 20, 30, 40, 9000])) == 20
    assert 0 < comparison.noise_of(np.full(5, 100)) < 2
    assert comparison.noise_of(np.full(5, 3)) == 1


@pytest.mark.parametrize(
    ("scale", "noise", "mark"), [(1.37, 0.2, "-"), (1.37, 0.02, "B"), (0.9, 0.02, "A")]
)
def test_only_differences_beyond_the_noise_are_marked(scale, noise, mark, tmp_path, capsys):
    files = saved(tmp_path / "a.json", 1, noise), saved(tmp_path / "b.json", scale, noise)
    assert main(["profile", files[0], "--compare", files[1]]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [x[5] for x in lines if x and x[0] in ("first", "pool", "last")] == [mark] * 3
    _, result = run_json(capsys, "profile", files[0], "--compare", files[1])
    rows = (*result["comparison"], *result["compared_totals"])
    assert {row["exceeds_noise"] for row in rows} == {mark != "-"}


@pytest.mark.parametrize(
    ("scale", "noise", "status", "verdict"),
    [
        (1.2, 0.02, 1, "is over 10%"),
        (1.08, 0.02, 0, "is not over 10%"),
        (0.5, 0.02, 0, "is not over 10%"),
        (1.2, 0.2, 0, "is not measurably over 10%"),
    ],
)
def test_failing_if_slower(scale, noise, status, verdict, tmp_path, capsys):
    new, old = saved(tmp_path / "new.json", scale, noise), saved(tmp_path / "old.json", 1, noise)
    assert main(["profile", new, "--compare", old, "--fail-if-slower", "10"]) == status
    assert verdict in capsys.readouterr().err


def test_a_released_profile_can_be_the_baseline(tmp_path):
    """It has no noise of its own, and its 95th percentiles would excuse anything."""
    old = FILES / "profile.json"
    slower = saved(tmp_path / "new.json", 1.5 * json.loads(old.read_text())["device_us"] / 1210)
    options = ["--compare", str(old), "--fail-if-slower", "0"]
    assert [main(["profile", str(new), *options]) for new in (old, slower)] == [0, 1]


@pytest.mark.parametrize("options", [["5"], ["-1", "--compare=cpu"], ["nan", "--compare=cpu"]])
def test_failing_needs_a_percentage_and_a_baseline(options, model_file, capsys):
    assert main(["profile", str(model_file), "--fail-if-slower", *options]) == 2
    assert "--fail-if-slower takes" in capsys.readouterr().err
