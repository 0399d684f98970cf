"""Each is refused by the command line, quickly, with one message, and under a cap on memory."""

import io
import json
import pickle
import struct
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
from onnx.parser import parse_function

from gpurt.ir.limits import MAX_NESTING, MAX_RANK
from tests.support import onnx_model

# One process takes all the files, because starting one costs more than refusing a file does.
CAPPED_RUNS = """
import contextlib, io, json, resource, signal, sys
from gpurt.cli.main import main
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
for path in sys.argv[1:]:
    signal.alarm(120)
    with contextlib.redirect_stderr(io.StringIO()) as errors:
        status = main(["run", path, "--backend", "cpu"])
    print(json.dumps([status, errors.getvalue()]))
"""


def model(body="y = Add(x, w)", shape="4", **initializers):
    graph = f"(float[{shape}] x) => (float[] y) {{ {body} }}"
    return onnx_model(graph, **{"w": (4,)} | initializers)


def torch_archive():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({}))
    return content.getvalue()


def with_weight_shape(*dims):
    made = model()
    made.graph.initializer[0].dims[:] = dims
    return made


def with_external_weight(location):
    made = model()
    onnx.external_data_helper.set_external_data(made.graph.initializer[0], location)
    made.graph.initializer[0].ClearField("raw_data")
    return made


def nested(depth):
    body = "y0 = Relu(x)"
    for level in range(depth):
        then = f"then_branch = t () => (float[] y{level}) {{ {body} }}"
        otherwise = "else_branch = e () => (float[] z) { z = Neg(x) }"
        body = f"y{level + 1} = If<{then}, {otherwise}>(c)"
    return model(f"{body} y = Identity(y{depth})", c=np.array(True))


def calling(depth, times):
    made = model("y = com.microsoft.F0(x)")
    for level in range(depth):
        callee = f"com.microsoft.F{level + 1}" if level + 1 < depth else "Relu"
        body = " ".join(f"t{i + 1} = {callee}(t{i})" for i in range(times))
        header = '<domain: "com.microsoft", opset_import: ["": 17, "com.microsoft": 1]>'
        made.functions.append(parse_function(f"{header} F{level} (t0) => (t{times}) {{ {body} }}"))
    return made


HUGE = 10**5
FILES = {
    "missing": (None, "No such file or directory; check the path"),
    "empty": (b"", "is empty"),
    "cut": (model().SerializeToString()[:40], "cut short; download or export it again"),
    "text": (b"hello\n", "is not an ONNX"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
    "web page": (b"\n<!DOCTYPE html>", "is a web page"),
    "torch": (torch_archive(), "PyTorch file; export the model with torch.onnx.export"),
    "old torch": (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "torch.onnx.export"),
    "safetensors": (struct.pack("<Q", 8) + b'{"w":{}}', "safetensors file"),
    "cycle": (model("a = Relu(y) y = Relu(a)"), "cycle through the node"),
    "undefined": (model("y = Relu(nothing)"), "'nothing', which nothing defines"),
    "unsupported": (
        model("a = Frob(x) b = Frob(a) y = com.microsoft.Twiddle(b)"),
        "Frob: 'a', 'b'\n  com.microsoft.Twiddle: 'y'",
    ),
    "short data": (with_weight_shape(2**30), "contradicts its shape, 1073741824"),
    "negative size": (with_weight_shape(-1), "cannot have the shape -1"),
    "huge weight": (with_weight_shape(2**40), "exceeds the limit of 64 GiB"),
    "missing data": (with_external_weight("gone.data"), "gone.data"),
    "data outside": (with_external_weight("../outside.data"), "within the model's folder"),
    "linked outside": (with_external_weight("link.data"), "within the model's folder"),
    "cut data": (with_external_weight("cut.data"), "'w' needs its external data as a whole"),
    "huge input": (model(shape=f"{HUGE},{HUGE},4"), "the input 'x' of 100000x100000x4"),
    "huge result": (model("y = Expand(x, s)", s=[HUGE, HUGE, 4]), "limit of 64 GiB"),
    "huge but empty": (model("y = Expand(x, s)", s=[0, 2**59, 4]), "limit of 64 GiB"),
    "too big for memory": (model("y = Expand(x, s)", s=[10**9, 4]), "out of memory"),
    "huge constant": (model("y = ConstantOfShape(s)", s=[10**9]), "limit of 2 GiB"),
    "huge sum": (model("y = Add(p, q)", p=(HUGE, 1), q=(HUGE,)), "limit of 2 GiB"),
    "huge range": (model("y = Range(a, b, c)", a=0, b=10**9, c=1), "limit of 2 GiB"),
    "high rank": (model("y = Reshape(x, s)", s=[1] * MAX_RANK + [4]), "has 17 axes"),
    "deep nesting": (nested(MAX_NESTING + 1), f"more than {MAX_NESTING} deep"),
    "deep calls": (calling(500, 1), "more than 48 deep"),
    "doubling calls": (calling(40, 2), "more than 100,000 times"),
    "wrong attribute": (model("y = Softmax<axis=0.5>(x)"), "'axis' must be of type int"),
    "wrong type": (model("t = Cast<to=9>(x) y = Softmax(t)"), "Softmax node 'y'"),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bad") / "models"
    folder.mkdir()
    (folder.parent / "outside.data").write_bytes(bytes(16))
    (folder / "link.data").symlink_to(folder.parent / "outside.data")
    (folder / "cut.data").write_bytes(bytes(8))
    paths = [folder / f"{number}.onnx" for number in range(len(FILES))]
    for path, (content, _) in zip(paths, FILES.values(), strict=True):
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
    printed = subprocess.check_output([sys.executable, "-c", CAPPED_RUNS, *paths], text=True)
    return dict(zip(FILES, map(json.loads, printed.splitlines()), strict=True))


@pytest.mark.parametrize("name", FILES)
def test_it_is_refused(results, name):
    status, message = results[name]
    assert status == 2
    assert FILES[name][1] in message
    assert message.count("error: ") == 1
