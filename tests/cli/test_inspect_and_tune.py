import json
import shutil
import subprocess
from xml.etree import ElementTree

import onnx
import pytest

from gpurt.cli.main import main
from tests.support import onnx_model, require_backend

AWKWARD = 'a "b" \\N &amp; <i>[bold]é'


@pytest.fixture
def fire(tmp_path):
    model = onnx_model(
        """(float[1,4,6,6] x) => (float[1,8,6,6] y) {
            a = Conv(x, w)
            r = Relu(a)
            b = Conv(x, v)
            joined = Concat<axis = 1>(r, b)
            y = Softmax(joined)
        }""",
        w=(4, 4, 1, 1),
        v=(4, 4, 1, 1),
    )
    model.graph.node[0].name = AWKWARD
    onnx.save(model, tmp_path / "fire.onnx")
    return str(tmp_path / "fire.onnx")


def as_json(capsys, *arguments):
    assert main([*arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_inspect_gives_backends_layouts_sub_tensors_and_memory(capsys, fire):
    name = require_backend("opencl")
    plan = as_json(capsys, "inspect", fire, "--backend", name, "--place", "Softmax=cpu")
    first, second, transfer, softmax = plan["steps"]
    assert (first["op"], first["nodes"], first["backend"]) == ("conv", [AWKWARD, "r"], name)
    assert all(file.startswith(("portable/", "opencl/")) for file in first["kernels"])
    assert (transfer["op"], transfer["reason"]) == ("permute", f"from {name}")
    assert transfer["after"] == [0, 1]
    assert (softmax["backend"], softmax["reason"]) == ("cpu", "placed by 'Softmax'")
    (left,), (right,) = first["outputs"], second["outputs"]
    assert (right["layout"], right["frontend_layout"]) == ("NHWC", "NCHW")
    assert (right["root"], right["offset"], right["sub_tensor"]) == (left["root"], 4, True)
    assert plan["roots"][left["root"]]["bytes"] == 8 * 36 * 4
    assert plan["peak_live_bytes"] == 2 * 8 * 36 * 4 <= plan["arena_bytes"]


def test_inspect_shows_a_forced_layout_and_names_as_they_are(capsys, fire):
    assert main(["inspect", fire, "--backend", "cpu", "--layout", "cpu=NCHW"]) == 0
    table = capsys.readouterr().out
    assert AWKWARD in table
    assert "NCHW" in table
    assert "NHWC" not in table
    assert "sub-tensors: 2" in table


def test_graphviz_draws_names_as_they_are_and_a_colour_for_each_backend(fire, tmp_path):
    path, name = tmp_path / "plan.dot", require_backend("opencl")
    arguments = ["--backend", name, "--place", "Softmax=cpu", "--dot", str(path)]
    assert main(["inspect", fire, *arguments]) == 0
    assert len({part[:9] for part in path.read_text("utf-8").split("fillcolor=")[1:]}) == 2
    if not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    svg = subprocess.run(["dot", "-Tsvg", path], capture_output=True, check=True).stdout
    assert AWKWARD in ElementTree.fromstring(svg).itertext()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--place", "Sofmax=cpu"], "did you mean 'Softmax'"), (["--dot", "/"], "cannot write")],
)
def test_inspect_refuses_with_one_message(capsys, fire, arguments, message):
    assert main(["inspect", fire, "--backend", "cpu", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_later_loads_use_what_tune_chose(capsys, fire, monkeypatch, tmp_path):
    monkeypatch.setenv("GPURT_CACHE_DIR", str(tmp_path))
    arguments = [fire, "--backend", require_backend("opencl")]
    tuned = as_json(capsys, "tune", *arguments)
    assert tuned["file"] == str(tmp_path / "tunings-v1.json")
    assert tuned["steps"][0]["variants"] > 1
    used = [step["variant"] for step in as_json(capsys, "inspect", *arguments)["steps"]]
    assert used == [step["chosen"] for step in tuned["steps"]]
