import numpy as np
import pytest

from gpurt import InputError
from gpurt.cli.labels import read_labels, top_classes
from gpurt.ir.graph import ValueInfo
from gpurt.ir.types import UINT8, Quantization

NAMES = ["tench, Tinca", "café", "3 wheeler"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("l.txt", "tench, Tinca\ncafé\n3 wheeler"),
        ("l.txt", "\ufefftench, Tinca \r\ncafé\r\n3 wheeler\r\n\r\n"),
        ("l.txt", "tench, Tinca\rcafé\r3 wheeler\r"),
        ("l.txt", "   0  tench, Tinca\n   1  café\n   2  3 wheeler\n"),
        ("l.txt", "0:tench, Tinca\n2:3 wheeler\n1:café\n"),
        ("l.txt", "1. tench, Tinca\n2. café\n3. 3 wheeler\n"),
        ("l.tsv", "0\ttench, Tinca\n1\tcafé\n2\t3 wheeler\n"),
        ("l.csv", '0,"tench, Tinca"\n1,café\n2,3 wheeler\n'),
        ("l.csv", '"0","tench, Tinca",\r\n"1","café",\r\n"2","3 wheeler",\r\n,,\r\n'),
        ("l.JSON", '["tench, Tinca", "café", "3 wheeler"]'),
        ("config.json", '{"id2label": {"1": "café", "0": "tench, Tinca", "2": "3 wheeler"}}'),
    ],
)
def test_labels_as_people_save_them(name, text, tmp_path):
    (tmp_path / name).write_bytes(text.encode())
    assert read_labels(tmp_path / name) == NAMES


@pytest.mark.parametrize("names", [["0", "1", "2"], ["20 km/h", "30 km/h"]])
def test_numbers_that_are_names_stay(names, tmp_path):
    (tmp_path / "l.txt").write_text("\n".join(names))
    assert read_labels(tmp_path / "l.txt") == names


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"\n", "holds no labels"), (b"caf\xe9", "save them as UTF-8"), (b"0 a\n2 b", "skips 1")],
)
def test_unusable_labels_are_refused(content, message, tmp_path):
    (tmp_path / "l.txt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_labels(tmp_path / "l.txt")


def test_quantised_scores_are_shown_as_real_numbers():
    info = ValueInfo("y", UINT8, (1, 3), Quantization((1 / 128,), (10,)))
    best = top_classes([info], {"y": np.array([[42, 106, 10]], UINT8)}, NAMES, 2)
    assert [(c["label"], c["score"], c["probability"]) for c in best] == [
        ("café", 0.75, 0.75),
        ("tench, Tinca", 0.25, 0.25),
    ]


def test_a_missing_background_class_is_not_guessed():
    with pytest.raises(InputError, match=r"3 labels, but .* 'y' is 1x4.* background"):
        top_classes([ValueInfo("y", UINT8, (1, 4))], {"y": np.zeros((1, 4), UINT8)}, NAMES, 5)
