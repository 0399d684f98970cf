"""Runs in the `install` environments of tox, which have gpurt's core dependencies and no extra."""

import os
import shutil
import subprocess
import sys

import numpy as np
import onnx.parser
import pytest

MODEL = """<ir_version: 10, opset_import: ["": 17]>
g (float[2,2] x) => (float[2,2] y) { y = MatMul(x, x) }"""


def python(*arguments, **options):
    return subprocess.check_output([sys.executable, *arguments], text=True, **options)


@pytest.fixture(scope="module")
def sources(tmp_path_factory, pytestconfig):
    """What pip installs from, by kind. The wheel is built from the sdist."""
    root, folder = pytestconfig.rootpath, tmp_path_factory.mktemp("dist")
    python("-m", "build", "--no-isolation", "--outdir", folder, root)
    found = {"wheel": next(folder.glob("*.whl")), "sdist": next(folder.glob("*.tar.gz"))}
    if (root / ".git").exists() and shutil.which("git"):
        found["git"] = f"git+{root.as_uri()}"
    return found


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_it_runs_a_model_outside_the_checkout(sources, kind, tmp_path):
    if kind not in sources:
        pytest.skip("this is no git checkout")
    site = tmp_path / "site"
    python("-m", "pip", "install", "--no-deps", "--no-build-isolation", "-t", site, sources[kind])
    assert (site / "gpurt" / "py.typed").exists()
    assert list(site.glob("gpurt/kernels/portable/*.c"))
    assert list(site.glob("gpurt/compat/onnxruntime/_redirect/*.dist-info/METADATA"))
    assert list(site.glob("gpurt-*.dist-info/licenses/LICENSE"))

    outside = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}}
    assert python("-c", "import gpurt; print(gpurt.__file__)", **outside).startswith(str(site))
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", np.array([[1, 2], [3, 4]], np.float32))
    command = [site / "bin" / "gpurt", "run", "m.onnx", "--input=x.npy", "--output=y.npz"]
    python(*command, **outside)
    assert np.load(tmp_path / "y.npz")["y"].tolist() == [[7, 10], [15, 22]]
