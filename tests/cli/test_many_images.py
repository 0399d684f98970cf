import csv
import io
import json
import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from gpurt import Session
from gpurt.cli.main import main
from tests.support import onnx_model

POOL = "p = GlobalAveragePool(x) y = Flatten(p)"
MODELS = {
    "open": f"(float[n,3,4,4] x) => (float[] y) {{ {POOL} }}",
    "one": f"(float[1,3,4,4] x) => (float[] y) {{ {POOL} }}",
    "four": f"(float[4,3,4,4] x) => (float[] y) {{ {POOL} }}",
    "unbatched": "(float[3,4,4] x) => (float[] y) { y = ReduceMean<axes=[1,2], keepdims=0>(x) }",
    "sized": "(float[n,3,h,w] x) => (float[] y) { y = Conv(x, w) }",
    "pair": f"(float[n,3,4,4] x, float[n,3] b) => (float[] z) {{ {POOL} z = Add(y, b) }}",
    "total": "(float[n,3,4,4] x) => (float[] y) { y = ReduceSum<keepdims=0>(x) }",
}
COLOURS = ("red", "lime", "blue")
PHOTOS = [str(Path("photos", f"{i:02}.png")) for i in range(10)]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, graph in MODELS.items():
        onnx.save(onnx_model(graph, **{"w": (2, 3, 3, 3)} if name == "sized" else {}), name)
    Path("photos").mkdir()
    Path("empty").mkdir()
    Path("labels.txt").write_text("\n".join(COLOURS))
    for i, path in enumerate(PHOTOS):
        Image.new("RGB", (9, 7), COLOURS[i % 3]).save(path)


@pytest.fixture
def batches(monkeypatch):
    shapes, run = [], Session.run_async
    monkeypatch.setattr(Session, "run_async", lambda s, x: shapes.append(x["x"].shape) or run(s, x))
    return shapes


def gpurt(line, *more, backend="cpu"):
    return main(["run", *line.split(), *more, "--backend", backend])


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.mark.parametrize(
    ("line", "sizes"),
    [
        ("open photos", [10]),
        ("open --input x=photos --batch 3", [3, 3, 3, 1]),
        ("open --input photos --shape 6x3x4x4", [6, 4]),
        (f"four --input {' '.join(PHOTOS)}", [4, 4, 4]),
        (f"one --input {' --input '.join(PHOTOS)}", [1] * 10),
        ("unbatched photos", [3] * 10),
    ],
    ids=["folder", "batch", "shape", "glob", "repeated", "unbatched"],
)
def test_every_image_gets_its_row_in_order(line, sizes, batches):
    assert gpurt(line, "--labels", "labels.txt", "--output", "out.csv") == 0
    rows = rows_of(Path("out.csv").read_text())
    expected = [(path, str(i % 3), COLOURS[i % 3]) for i, path in enumerate(PHOTOS)]
    assert [(row["file"], row["class"], row["label"]) for row in rows] == expected
    assert [float(rows[0][key]) for key in ("probability", "probability3")] == [1, 0]
    assert [shape[0] for shape in batches] == sizes


def test_rows_and_arrays_are_those_of_single_runs(backend, capsys):
    scaling = "--mean 0.5 --std 0.25,0.5,1"
    assert gpurt(f"open photos --batch 4 {scaling} --output all.npz", backend=backend) == 0
    row, saved = rows_of(capsys.readouterr().out)[4], np.load("all.npz")
    assert gpurt(f"open --input {PHOTOS[4]} {scaling} --output one.npz", backend=backend) == 0
    (y,) = np.load("one.npz")["y"]
    assert (saved["files"].tolist(), saved["y"][4].tolist()) == (PHOTOS, y.tolist())
    figures = [float(row[f"y.{name}"]) for name in ("argmax", "min", "mean", "max")]
    assert figures == [1, y.min(), y.mean(dtype=float), y.max()]


def test_bad_files_are_named_and_skipped(capsys):
    Path(PHOTOS[2]).write_bytes(Path(PHOTOS[2]).read_bytes()[:50])
    Path(PHOTOS[7]).write_text("no image")
    for name in ("notes.txt", ".hidden.png"):
        Path("photos", name).touch()
    Path("photos/more").mkdir()
    Path(PHOTOS[0]).rename(moved := Path("photos/more/z.PNG"))
    assert gpurt("four photos gone.png --json --output out.csv") == 2
    out, err = capsys.readouterr()
    good = [*(PHOTOS[i] for i in (1, 3, 4, 5, 6, 8, 9)), str(moved)]
    assert [row["file"] for row in rows_of(Path("out.csv").read_text())] == good
    result = json.loads(out)
    assert [row["y.argmax"] for row in result["images"]] == [1, 0, 1, 2, 0, 2, 0, 0]
    assert list(result["skipped"]) == [PHOTOS[2], PHOTOS[7], "gone.png"]
    assert all(f"skipping {name}: " in err for name in result["skipped"])
    assert "notes.txt" in err


def test_images_keep_their_own_sizes_and_one_that_is_too_small_is_skipped(batches, capsys):
    Image.new("RGB", (2, 2)).save(PHOTOS[3])
    assert gpurt("sized photos") == 2
    out, err = capsys.readouterr()
    assert batches == [(3, 3, 7, 9), (1, 3, 2, 2), (6, 3, 7, 9)]
    assert [row["file"] for row in rows_of(out)] == PHOTOS[:3] + PHOTOS[4:]
    assert f"skipping {PHOTOS[3]}" in err


def test_other_inputs_serve_every_image(capsys):
    np.save("b.npy", np.array([[0, 0, 5]], np.float32))
    assert gpurt("pair --input x=photos --input b=b.npy") == 0
    assert [float(row["z.max"]) for row in rows_of(capsys.readouterr().out)][:3] == [5, 5, 6]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_and_labels_stay_text(capsys):
    names = ["=1+1.png", " @a.png", 'b\x1b[2J[red],"\n.png', os.fsdecode(b"\xff.png")]
    for name, photo in zip(names, PHOTOS, strict=False):
        Path(photo).rename(name)
    Path("bad\x1b[2J\n.png").touch()
    Path("labels.json").write_text(json.dumps(["-2+3", "\x1b]0;x\x07", "+cmd"]))
    assert gpurt("open --labels labels.json", *names, "bad\x1b[2J\n.png") == 2
    out, err = capsys.readouterr()
    assert [(row["file"], row["label"]) for row in rows_of(out)] == [
        ("'=1+1.png", "'-2+3"),
        ("' @a.png", r"\x1b]0;x\x07"),
        (r'b\x1b[2J[red],"\n.png', "'+cmd"),
        (r"\udcff.png", "'-2+3"),
    ]
    assert "\x1b" not in out + err
    assert r"skipping bad\x1b[2J\n.png" in err


def test_a_terminal_gets_a_progress_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    Path("[red]x.png").touch()
    assert gpurt("open photos [red]x.png") == 2
    out, err = capsys.readouterr()
    assert ("Images" in err, "[red]x.png" in err, len(rows_of(out))) == (True, True, 10)


REFUSALS = {
    "open empty": "no images in empty",
    "four photos --batch 2": "makes a batch 4",
    "open --batch 2": "images only",
    "open photos --std 0": "cannot be 0",
    "open photos --output gone/out.csv": "cannot write",
    "open photos --output out.txt": "or a .csv",
    "open photos --context 3": "takes no images",
    "total photos": "pass --batch 1",
    "pair photos": "say which input",
    "pair --input x=photos --input b=photos": "only one input",
    "sized photos --labels labels.txt": "no output has that many scores",
}


@pytest.mark.parametrize("line", REFUSALS)
def test_a_refusal_prints_no_rows(line, capsys):
    assert gpurt(line) == 2
    out, err = capsys.readouterr()
    assert (out, REFUSALS[line] in err) == ("", True)
