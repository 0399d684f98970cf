"""A small network, and copies of its kernels with a bug in them."""

import json

import numpy as np

from gpurt.backends.gpu.codegen.kernel_files import BUILT_IN
from gpurt.cli.main import main
from gpurt.profiling.results import DeviceCeilings, Profile, StepTime
from tests.support import normal, onnx_model


def network():
    """The depthwise conv and the pool write straight into the concat's output."""
    return onnx_model(
        """(float[1, 8, 13, 13] x) => (float[1, 10] y) {
            [conv] c = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
            [relu] r = Relu(c)
            [depthwise] d = Conv <group = 16, strides = [2, 2], pads = [1, 1, 1, 1]> (r, w2, b2)
            [rectify] e = Relu(d)
            [pool] p = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (r)
            [concat] both = Concat <axis = 1> (e, p)
            [mean] m = GlobalAveragePool(both)
            [flatten] f = Flatten(m)
            [dense] g = Gemm(f, w3, b3)
            [softmax] y = Softmax(g)
        }""",
        w1=normal(16, 8, 3, 3, seed=1) / np.float32(8),
        b1=(16,),
        w2=(16, 1, 3, 3),
        b2=normal(16, seed=2) / np.float32(10),
        w3=normal(32, 10, seed=3) / np.float32(16),
        b3=(10,),
    )


def planted(folder, file, sound, faulty):
    """A folder for `kernels=`, with a copy of the file in which `sound` has become `faulty`."""
    text = (BUILT_IN / "portable" / file).read_text()
    assert sound in text, f"{file} has changed; plant this bug anew"
    (folder / "portable").mkdir(parents=True, exist_ok=True)
    (folder / "portable" / file).write_text(text.replace(sound, faulty, 1))
    return folder


def run_json(capsys, *arguments):
    """A command's exit status and its object."""
    status = main([*map(str, arguments), "--json"])
    printed = capsys.readouterr()
    assert printed.out, printed.err
    return status, json.loads(printed.out)


def small_profile(name="first"):
    def row(name, op, nodes, us):
        shapes = ["float32[4]"]
        return StepTime(name, op, nodes, "cpu", "numpy", [], shapes, shapes, 1, us, us, 900, 80, 1)

    steps = [
        row(name, "conv", [name, "relu"], 10),
        row("pool", "pool", ["pool"], 200),
        row("last", "conv", ["last"], 1000),
    ]
    return Profile(name, None, {"cpu": DeviceCeilings("numpy", 10, {"fp32": 50})}, steps, 1, 2, 3)
