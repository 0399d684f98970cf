import numpy as np
import pytest

from gpurt import InputError
from gpurt.cli.label_files import read_labels
from gpurt.cli.labels import top_classes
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
        ("l.csv", 'café,1\n"tench, Tinca",0\n3 wheeler,2\n'),
        ("l.txt", "3 wheeler,3\ncafé,2\ntench, Tinca,1\n"),
        ("l.txt", "3 wheeler: 2\ncafé: 1\ntench, Tinca: 0\n"),
        ("l.txt", "café 1\ntench, Tinca 0\n3 wheeler 2\n"),
        ("l.txt", "id name\n1 café\n0 tench, Tinca\n2 3 wheeler\n"),
        ("l.csv", "sep=;\nClasses;\n;\nName;Nr\ncafé;1,0\ntench, Tinca;0,0\n3 wheeler;2,0\n"),
        ("l.csv", 'index,name\n1,café\n0,"tench, Tinca"\n2,3 wheeler\n'),
        ("l.csv", ',name,id\n0,"tench, Tinca",1\n1,café,2\n2,3 wheeler,3\n'),
        ("l.csv", 'Class name\n"tench, Tinca"\ncafé\n3 wheeler\n'),
        ("l.json", '{"café": 1, "tench, Tinca": 0, "3 wheeler": 2}'),
        ("l.json", '[["café", 1], ["tench, Tinca", 0], ["3 wheeler", 2]]'),
        ("l.csv", 'id,mid,display_name\n1,/m/b,café\n0,/m/a,"tench, Tinca"\n2,/m/c,3 wheeler'),
        ("l.JSON", '["tench, Tinca", "café", "3 wheeler"]'),
        ("config.json", '{"id2label": {"1": "café", "0": "tench, Tinca", "2": "3 wheeler"}}'),
    ],
)
def test_labels_as_people_save_them(name, text, tmp_path):
    (tmp_path / name).write_bytes(text.encode())
    assert read_labels(tmp_path / name) == NAMES


@pytest.mark.parametrize(
    "names", [["0", "1", "2"], ["20 km/h", "30 km/h"], ["digit 1", "digit 0"], ["label", "tag"]]
)
def test_numbers_that_are_names_stay(names, tmp_path):
    (tmp_path / "l.txt").write_text("\n".join(names))
    assert read_labels(tmp_path / "l.txt") == names


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n", "holds no labels"),
        (b"caf\xe9", "save them as UTF-8"),
        (b"0 a\n2 b", "skips 1"),
        (b"a,0\nb,2", "skips 1"),
        (b"a,1\nb,0\nc,1", "has 1 twice"),
        (b"a,1\nb,0\nc,", "'c' has no index"),
        (b"0,a,1\n1,b,0", "two columns of indices"),
    ],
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


def test_punctuation_can_be_a_label(tmp_path):
    (tmp_path / "l.txt").write_text('a\n,\n"\n;\n1\n')
    assert read_labels(tmp_path / "l.txt") == [*'a,";1']


def test_a_placeholder_is_no_header(tmp_path):
    (tmp_path / "l.csv").write_text("???\nperson\n")
    assert read_labels(tmp_path / "l.csv") == ["???", "person"]


def test_one_label_too_many_points_to_the_first():
    with pytest.raises(InputError, match=r"If the first, 'tench, Tinca', is a header"):
        top_classes([ValueInfo("y", UINT8, (1, 2))], {"y": np.zeros((1, 2), UINT8)}, NAMES, 5)
