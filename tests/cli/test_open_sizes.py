"""The tools on a model with open sizes: they give plain numbers, and pin nothing."""

import io
import json
import sys

import numpy as np
import onnx
import pytest

import gpurt
from gpurt.cli.main import main
from gpurt.runtime import progress
from tests.runtime.test_size_classes import cnn, encoder, plans
from tests.small_models import run_json
from tests.support import normal, onnx_model, require_backend


@pytest.fixture
def file(tmp_path):
    onnx.save(encoder(), path := tmp_path / "encoder.onnx")
    return path


@pytest.mark.parametrize("command", ["run", "bench", "tune", "inspect", "validate"])
def test_every_command_takes_a_maximum(command, file, capsys):
    options = ["--backend", "cpu", "--max-shape", "x=1x6x32", "--shape", "1x5x32"]
    runs = ["--runs", 2] * (command == "bench")
    assert run_json(capsys, command, file, *options, *runs)[0] == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [("big", "--max-shape takes sizes"), ("z=1", "no input 'z'"), ("2x2", "the shape 2x2")],
)
def test_a_bad_maximum_is_named(text, message, file, capsys):
    assert main(["inspect", str(file), "--backend", "cpu", "--max-shape", text]) == 2
    assert message in capsys.readouterr().err


def test_a_profile_counts_the_sizes_of_its_run(backend):
    model = onnx_model("(float[n,8] x) => (float[] y) { y = MatMul(x, w) }", w=(8, 4))
    for feeds, rows in (({"x": normal(11, 8)}, 11), (None, 12)):
        profile = gpurt.profile(model, feeds, backends=[backend], max_shapes={"x": (12, 8)})
        (step,) = json.loads(json.dumps(profile.to_dict()))["steps"]
        assert (step["flops"], step["outputs"]) == (2 * rows * 8 * 4, [f"float32[{rows}x4]"])


def test_inspect_shows_symbols_guards_and_pins(tmp_path, capsys):
    graph = """(float[n] x, float[m] z) => (float[] y, float[] pairs) {
        s = Size(x) n = Cast<to=1>(s) [window] w = Range(half, n, one) y = Mul(x, w) r = Relu(z)
        [pair] pairs = Reshape(r, two) }"""
    model = onnx_model(graph, two=[-1, 2], half=np.float32(0.5), one=np.float32(1))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "{n}[b]\x1b"
    onnx.save(model, path := tmp_path / "model.onnx")
    arguments = ["inspect", str(path), "--backend", "cpu", "--shape", "x=7", "--shape", "z=12"]
    description = run_json(capsys, *arguments)[1]
    (sizes,) = description["size_classes"]
    assert sizes["symbols"][0] == {"name": "m", "value": 12, "low": 9, "high": 16}
    assert sizes["pins"] == [
        {"size": "{n}[b]\x1b", "value": 7, "node": "window", "op_type": "Range"}
    ]
    assert {guard["node"] for guard in sizes["guards"]} == {"window", "pair"}
    (x,) = next(step for step in description["steps"] if step["name"] == "r")["inputs"]
    assert (x["shape"], x["symbolic_shape"]) == ([12], ["m"])
    assert main(arguments) == 0
    text = capsys.readouterr().out
    assert "m = 12, within 9 to 16" in text
    assert "the Range node 'window' pins {n}[b]\\x1b to 7" in text


def test_an_observer_gets_plain_sizes():
    class Shapes(list):
        def step_started(self, step):
            self.append([step.outputs[0].shape, step.node.outputs[0].shape, step.node.flops])

        def step_ended(self, step):
            pass

    model = onnx_model("(float[n] x) => (float[] y) { y = Relu(x) }")
    session, seen = gpurt.Session(model, ["cpu"]), Shapes()
    for size in (5, 7):
        session.run({"x": normal(size)}, observer=seen)
    assert json.dumps(seen) == "[[[5], [5], 5], [[7], [7], 7]]"


@pytest.mark.parametrize(
    ("make", "shapes", "options"),
    [
        (encoder, [(3, 11, 32), (4, 16, 32)], {"tune": True}),
        (cnn, [(1, 3, 11, 13), (1, 3, 16, 10)], {"scheduler": "measured"}),
    ],
)
def test_measuring_narrows_no_size_class(kernel_backend, make, shapes, options):
    plain = gpurt.Session(make(), [kernel_backend])
    measured = gpurt.Session(make(), [kernel_backend, "cpu"], **options)
    for feeds in ({"x": normal(*shape) / 4} for shape in shapes):
        assert measured.run(feeds)["y"] == pytest.approx(plain.run(feeds)["y"], abs=1e-4)
    (segment,) = measured._open_runner().segments.all()
    assert (plans(measured), segment.size_class.describe_pins()) == (1, [])


def test_the_bars_of_a_long_load_share_the_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    gpurt.Session(encoder(), [require_backend("opencl")], max_shapes={"x": (1, 4, 32)})
    frames = terminal.getvalue().split("\r")
    assert any("size classes" in frame and "Compiling kernels" in frame for frame in frames)
    assert (progress._display, sys.stderr) == (None, terminal)
