"""Circle, nnpackage, and files that are damaged or hostile."""

import io
import json
import shutil
import zipfile

import numpy as np
import pytest

import gpurt
from tests.support import assert_close, normal
from tests.tflite_support import (
    Graph,
    Op,
    Tensor,
    feeds_of,
    invoke,
    model_of,
    one_op,
    options,
    packed,
    reference_interpreter,
    tflite_file,
    weights,
)

circle = pytest.importorskip("circle_schema").circle

CONV = one_op(
    "CONV_2D",
    [
        Tensor((1, 5, 5, 3), np.uint8, 0.1, 7),
        weights((4, 3, 3, 3), np.uint8, scale=0.01, zero_point=120),
        weights((4,), np.int32, values=(-999, 999), scale=0.001),
    ],
    Tensor((), np.uint8, 0.5, 128),
    options("Conv2D", strideH=1, strideW=1),
)
CONTENT, FEEDS = tflite_file(CONV), feeds_of(CONV)


def as_circle(content):
    model = circle.Model.ModelT.InitFromObj(circle.Model.Model.GetRootAs(content))
    model.version = 0
    return model


def package(manifest=None, name="model.circle"):
    manifest = (
        json.dumps({"major-version": "1", "models": [name]}) if manifest is None else manifest
    )
    return {
        "metadata/MANIFEST": manifest.encode(),
        "model.circle": packed(as_circle(CONTENT), b"CIR0"),
    }


def zipped(files, folder=""):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(folder + name, content)
    return stream.getvalue()


def written(files, folder):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def test_every_container_gives_the_same_result(tmp_path):
    expected = invoke(reference_interpreter(CONTENT), FEEDS)
    folder = written(package(), tmp_path / "outer" / "net")
    with_mark = package("\ufeff" + json.dumps({"models": ["./model.circle"]}))
    for model in (
        package()["model.circle"],
        written({"misnamed.onnx": CONTENT}, tmp_path) / "misnamed.onnx",
        folder,
        folder.parent,
        shutil.make_archive(tmp_path / "archive", "zip", folder.parent),
        zipped(package()),
        zipped(with_mark, "net/"),
        zipped(package() | {"__MACOSX/metadata/._MANIFEST": b"\0"}),
    ):
        assert_close(gpurt.Session(model, ["cpu"]).run(FEEDS), expected)


@pytest.mark.parametrize("op_type", ["INSTANCE_NORM", "RMS_NORM"])
def test_circle_norms(op_type, backend):
    x, gain, bias = normal(2, 4, 5, 3), weights((3,)), weights((3,), seed=1)
    inputs = [Tensor(x.shape), gain, bias][: 3 if op_type == "INSTANCE_NORM" else 2]
    model, table = as_circle(tflite_file(one_op("ADD", inputs))), "InstanceNormOptions"
    if op_type == "INSTANCE_NORM":
        centred = x - x.mean((1, 2), keepdims=True)
        expected = centred / np.sqrt(x.var((1, 2), keepdims=True) + 0.5) * gain.data + bias.data
    else:
        table, expected = (
            "RmsNormOptions",
            x / np.sqrt((x * x).mean(3, keepdims=True) + 0.5) * gain.data,
        )
    (code,), (op,) = model.operatorCodes, model.subgraphs[0].operators
    code.builtinCode = getattr(circle.BuiltinOperator.BuiltinOperator, op_type)
    code.deprecatedBuiltinCode = code.builtinCode
    op.builtinOptionsType = getattr(circle.BuiltinOptions.BuiltinOptions, table)
    op.builtinOptions = getattr(getattr(circle, table), f"{table}T")()
    op.builtinOptions.epsilon = 0.5
    (y,) = gpurt.Session(packed(model, b"CIR0"), [backend]).run({"t0": x}).values()
    assert_close({"y": y}, {"y": expected})


@pytest.mark.parametrize("name", ["../model.circle", "/model.circle", "a\\..\\..\\b", "C:/model"])
def test_a_name_that_leaves_the_package_is_refused(name, tmp_path):
    for model in (
        zipped(package() | {name: b""}),
        zipped(package(name=name)),
        written(package(name=name), tmp_path / "net"),
    ):
        with pytest.raises(gpurt.ModelError, match="leaves the package's folder"):
            gpurt.Session(model, ["cpu"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped({"model.tflite": CONTENT}), "no nnpackage"),
        (zipped(package("{")), "is not JSON"),
        (zipped(package("[]")), "needs a list of file names"),
        (zipped(package(name="other")), "lacks 'other'"),
        (zipped(package(name="metadata/MANIFEST")), "holds no TFLite or Circle model"),
        (zipped(package('{"models": ["a", "b"]}')), "holds 2 models"),
        (zipped(package())[:-30], "cannot unzip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_package_names_its_fault(content, message):
    with pytest.raises(gpurt.Error, match=message):
        gpurt.Session(content, ["cpu"])


def test_a_file_cut_anywhere_is_refused():
    for length in range(8, len(CONTENT) - 8, 3):
        with pytest.raises(gpurt.ModelError, match="damaged or cut short"):
            gpurt.Session(CONTENT[:length], ["cpu"])


@pytest.mark.parametrize(
    ("part", "field", "value", "message"),
    [
        ("operator", "inputs", [0, 99, 2], "refers to tensor 99, and has 4"),
        ("operator", "inputs", [0, -2, 2], "refers to tensor -2"),
        ("operator", "inputs", [3, 1, 2], "uses 't3' before anything defines it"),
        ("operator", "inputs", [0], "CONV_2D node 't3': input 1 is missing"),
        ("operator", "outputs", [0], "defines 't0' twice"),
        ("operator", "opcodeIndex", 5, "refers to operator code 5"),
        ("operator", "builtinOptions", None, "the option padding is missing"),
        ("filter", "buffer", 77, "refers to buffer 77"),
        ("filter", "shape", [4, 3, 3, 4], "is 4x3x3x4, but has data for 108 elements"),
        ("filter", "shape", [-4, 3, 3, 3], "has a negative size"),
        ("filter", "type", 5, "holds STRING"),
        ("code", "builtinCode", 999, "builtin number 999: 't3'"),
    ],
)
def test_a_bad_field_is_named(part, field, value, message):
    model = model_of(CONV)
    (graph,), (code,) = model.subgraphs, model.operatorCodes
    parts = {"operator": graph.operators[0], "filter": graph.tensors[1], "code": code}
    setattr(parts[part], field, value)
    with pytest.raises(gpurt.Error, match=message):
        gpurt.Session(packed(model), ["cpu"])


def test_unknown_operators_are_listed_together():
    x, y, z = Tensor((2,)), Tensor((2,)), Tensor((2,))
    graph = Graph([x], [Op("edgetpu-custom-op", [x], [y]), Op("SKIP_GRAM", [y], [z])], [z])
    with pytest.raises(gpurt.UnsupportedError, match="edgetpu-custom-op: 't1'\n  SKIP_GRAM: 't2'"):
        gpurt.Session(tflite_file(graph), ["cpu"])


def test_a_quantised_operator_without_an_exact_form_is_refused():
    graph = one_op("SIN", [Tensor((2,), np.int8, 0.1)])
    with pytest.raises(gpurt.UnsupportedError, match="not supported for quantised int8"):
        gpurt.Session(tflite_file(graph), ["cpu"])
