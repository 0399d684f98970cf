import json
import logging
import subprocess
import sys

import numpy as np
import onnx
import pytest
from PIL import Image

from gpurt import ModelError
from gpurt.cli.main import main
from tests.support import normal, onnx_model

MODELS = {
    "twice.onnx": "(float[n,3] x) => (float[] y) { y = Add(x, x) }",
    "pair.onnx": "(float[n,3] a, float[n,3] b) => (float[] file) { file = Sub(a, b) }",
    "colour.onnx": "(float[1,3,4,4] x) => (float[] y) { y = GlobalAveragePool(x) }",
}


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, graph in MODELS.items():
        onnx.save(onnx_model(graph), name)
    np.save("x.npy", normal(2, 3))
    np.save("objects.npy", np.array([{}]))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-4])
    (tmp_path / "empty.npz").touch()
    (tmp_path / "model.pb").write_bytes((tmp_path / "twice.onnx").read_bytes())
    (tmp_path / "colours.txt").write_text("red\n[green]\nblue\n")
    Image.new("RGB", (9, 7), (51, 255, 0)).save("green.png")


def gpurt(line, *more):
    return main([*line.split(), *more, "--backend", "cpu"])


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, lambda x: x.astype(">f4")])
def test_a_npy_file_in_any_form_under_any_name(form, tmp_path):
    with (tmp_path / "mes données n=2.NPY").open("wb") as file:
        np.save(file, form(normal(2, 3)))
    assert gpurt("run twice.onnx --output y.NPZ --input", "mes données n=2.NPY") == 0
    np.testing.assert_array_equal(np.load("y.NPZ")["y"], 2 * normal(2, 3))


@pytest.mark.parametrize("inputs", ["both.npz", "a=both.npz --input b=x.npy"])
def test_a_npz_file_gives_inputs_by_name(inputs):
    np.savez("both.npz", a=np.ones((2, 3), "f4"), b=normal(2, 3))
    assert gpurt(f"run pair.onnx --output y.npz --input {inputs}") == 0
    np.testing.assert_array_equal(np.load("y.npz")["file"], 1 - normal(2, 3))


@pytest.mark.parametrize(
    ("names", "inputs"),
    [
        ("ba", "input_0.pb --input input_1.pb"),
        (["", ""], "b=input_0.pb --input a=input_1.pb"),
        (["", ""], "a=input_1.pb --input b=x.npy"),
    ],
)
def test_a_pb_file_gives_one_input(names, inputs):
    for i, array in enumerate([normal(2, 3), np.ones((2, 3), "f4")]):
        onnx.save_tensor(onnx.numpy_helper.from_array(array, names[i]), f"input_{i}.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(1 - normal(2, 3)), "output_0.pb")
    assert gpurt(f"validate pair.onnx --expect output_0.pb --input {inputs}") == 0


def test_unnamed_pb_files_go_by_their_numbers():
    onnx.save_tensor(onnx.numpy_helper.from_array(np.ones((2, 3), "f4")), "input_1.pb")
    assert gpurt("run pair.onnx --output y.npz --input input_1.pb --input a=x.npy") == 0
    np.testing.assert_array_equal(np.load("y.npz")["file"], normal(2, 3) - 1)


@pytest.mark.parametrize("most", [4095, 65535])
def test_a_deep_pgm_keeps_its_depth(most, tmp_path):
    pixels = np.full((7, 9), 100, ">u2").tobytes()
    (tmp_path / "dark.pgm").write_bytes(b"P5 9 7 %d\n" % most + pixels)
    assert gpurt("run colour.onnx --input dark.pgm --output y.npz") == 0
    np.testing.assert_allclose(np.load("y.npz")["y"].ravel(), [100 / most] * 3, 1e-3)


@pytest.mark.parametrize(
    "line",
    [
        "run --labels odd.txt",
        "run",
        "run --input gone=x.npy",
        "run --keep-fp32 gone",
        "inspect",
        "validate --steps",
        "profile",
    ],
)
def test_no_escape_code_reaches_the_terminal(line, tmp_path, capsys):
    odd = "a\x1b[2J\x9b\r\u202e"
    model = onnx_model("(float[n,3] x) => (float[] y) { y = Softmax(x) }")
    graph, node = model.graph, model.graph.node[0]
    node.name = graph.input[0].type.tensor_type.shape.dim[0].dim_param = odd
    node.input[0] = graph.input[0].name = f"{odd}x"
    node.output[0] = graph.output[0].name = f"{odd}y"
    onnx.save(model, "odd.onnx")
    (tmp_path / "odd.txt").write_text("red\x1b[2J\ngreen\nblue")
    gpurt(line, "odd.onnx")
    shown = "".join(capsys.readouterr())
    assert "\\x1b[2J" in shown or "keep_fp32" in shown
    assert shown.replace("\n", "").isprintable()


def test_errors_and_logs_spell_escape_codes_out(caplog):
    logging.getLogger("gpurt").warning("of %s", "\x1b[2J")
    assert caplog.messages == [str(ModelError("of \x1b[2J"))] == ["of \\x1b[2J"]


def test_missing_inputs_are_generated_to_fit_the_given_ones(capsys):
    assert gpurt("run pair.onnx --input a=x.npy --json") == 0
    printed, remarks = capsys.readouterr()
    assert json.loads(printed)["outputs"][0]["shape"] == [2, 3]
    assert "generated from seed 0: b (2x3)" in remarks


def test_an_image_gives_the_top_classes_the_device_and_the_latency(capsys):
    assert gpurt("run colour.onnx --input green.png --labels colours.txt --mean .2 --std .5") == 0
    printed, remarks = capsys.readouterr()
    rows = [line.split() for line in printed.splitlines()]
    assert rows[1] == ["74.8%", "1.6", "1", "[green]"]
    assert [row[-1] for row in rows[2:4]] == ["red", "blue"]
    assert (rows[4], rows[5][0]) == (["device:", "cpu", "(numpy)"], "latency:")
    assert "9x7 image, RGB, resized to 4x4, scaled to 0..1, minus 0.2, over 0.5, NCHW" in remarks


def test_a_label_that_the_terminal_cannot_show_is_escaped(monkeypatch, tmp_path):
    (tmp_path / "colours.txt").write_text("red\ngrün\nblue\n", "utf-8")
    with (tmp_path / "printed").open("w", encoding="ascii") as terminal:
        monkeypatch.setattr(sys, "stdout", terminal)
        assert gpurt("run colour.onnx --input green.png --labels colours.txt") == 0
    assert "gr\\xfcn" in (tmp_path / "printed").read_text()


def test_bench_prints_its_figures(backend, capsys):
    assert main(f"bench twice.onnx --shape 5x3 --runs 3 --json --backend {backend}".split()) == 0
    result = json.loads(capsys.readouterr().out)
    assert min(result["device_ms"], result["end_to_end_ms"], result["load_s"]) > 0
    assert result["device"].startswith(backend)


def test_devices_ends_with_numpy(capsys):
    assert main(["devices", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["devices"][-1]["backend"] == "cpu"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fly", "No such command"),
        ("run", "Missing argument"),
        ("run twice.onnx --fast", "(see `gpurt run --help`)"),
        ("bench twice.onnx --runs 0", "--runs"),
        ("run .", "is a folder"),
        ("run twice.onnx --backend cuda:99", "cuda:99"),
        ("run twice.onnx --precision fp8", "precision must be one of"),
        ("run twice.onnx --place Add", "such as Softmax=cpu"),
        ("run twice.onnx --shape x=big", "such as 1x3x224x224"),
        ("run twice.onnx --shape 2x4", "must have the shape nx3, got 2x4"),
        ("run twice.onnx --shape 99999999999x3", "exceeds the limit"),
        ("run twice.onnx --shape 5x3 --input x.npy", "its file holds 2x3"),
        ("run twice.onnx --input xs=x.npy", "did you mean 'x'?"),
        ("run twice.onnx --input x.npy --input x.npy", "given twice"),
        ("run twice.onnx --input gone.npy", "cannot read gone.npy: No such file"),
        ("run twice.onnx --input objects.npy", "holds pickled objects"),
        ("run twice.onnx --input cut.npy", "cannot read cut.npy"),
        ("run twice.onnx --input model.pb", "as one ONNX TensorProto"),
        ("run twice.onnx --precision fp16 --keep-fp32 Sub", "no op type or node of the model"),
        ("run twice.onnx --input empty.npz", "cannot read empty.npz"),
        ("run twice.onnx --input green.png", "no axes for an image"),
        ("run twice.onnx --mean 0.5", "images only"),
        ("run twice.onnx --output y.csv", "name it y.npz"),
        ("run twice.onnx --output gone/y.npz", "cannot write gone/y.npz"),
        ("run pair.onnx --input x.npy", "say which input"),
        ("run colour.onnx --input colours.txt", "give a .npy, .npz, .pb or image file"),
        ("run colour.onnx --input green.png --mean 1,2", "each of the 3 channel"),
        ("run colour.onnx --input green.png --std 0", "cannot be 0"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(line, message, capsys):
    assert gpurt(line) == 2
    printed, remarks = capsys.readouterr()
    assert printed == ""
    assert remarks.splitlines()[-1].startswith("gpurt: error: ")
    assert message in remarks


def test_ctrl_c_is_quiet_and_writes_nothing(monkeypatch, tmp_path, capsys):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(np, "save", interrupt)
    before = set(tmp_path.iterdir())
    assert gpurt("run twice.onnx --input x.npy --output y.npz") == 130
    assert set(tmp_path.iterdir()) == before
    assert capsys.readouterr().err.strip() == ""


def test_help_loads_no_heavy_library(pytestconfig):
    command = [sys.executable, "-X", "importtime", "-m", "gpurt", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert (done.returncode, "bench" in done.stdout, "typer" in imported) == (0, True, True)
    assert not imported & {"numpy", "onnx", "scipy", "pyopencl", "cupy", "cuda", "vulkan", "PIL"}
