"""`install()`, and the module that runs a script after it. Each needs a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest

import gpurt

SCRIPT = """
import importlib.metadata, multiprocessing, sys
import neighbour
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
from onnxruntime.capi._pybind_state import InvalidArgument

def owner():
    return onnxruntime.InferenceSession.__module__.partition(".")[0]

if __name__ == "__main__":
    assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
    try:
        onnxruntime.InferenceSession("missing.onnx")
    except NoSuchFile:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(owner(), pool.apply(owner), *sys.argv[1:])
        sys.exit(3)
"""


def python(*arguments, folder, path=()):
    entries = os.pathsep.join(map(str, (Path(gpurt.__file__).parents[1], *path)))
    environment = os.environ | {"PYTHONPATH": entries}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.fixture
def packages_but_onnxruntime(tmp_path):
    (folder := tmp_path / "packages").mkdir()
    for entry in Path(onnxruntime.__file__).parents[1].iterdir():
        if not entry.name.startswith("onnxruntime"):
            (folder / entry.name).symlink_to(entry)
    return folder


@pytest.mark.parametrize("command", [["app/script.py"], ["-m", "script"]])
def test_a_script_and_its_workers_run_on_gpurt_with_no_edit(command, tmp_path):
    (app := tmp_path / "app").mkdir()
    (app / "script.py").write_text(SCRIPT)
    (app / "neighbour.py").touch()
    folder = app if "-m" in command else tmp_path
    done = python("-m", "gpurt.compat.onnxruntime", *command, "-m", "--help", folder=folder)
    assert (done.stdout, done.returncode) == ("gpurt gpurt -m --help\n", 3), done.stderr


def test_without_the_real_package(tmp_path, packages_but_onnxruntime):
    code = """if True:
        import importlib.metadata, importlib.util, gpurt
        assert importlib.util.find_spec("onnxruntime") is None
        gpurt.compat.onnxruntime.install()
        import onnxruntime.capi.onnxruntime_inference_collection as classes
        from onnxruntime.transformers.io_binding_helper import TypeHelper
        assert classes.InferenceSession is gpurt.compat.onnxruntime.InferenceSession
        print(importlib.metadata.version("onnxruntime"))
        print(TypeHelper.ort_type_to_numpy_type("tensor(float16)").__name__)"""
    done = python("-S", "-c", code, folder=tmp_path, path=[packages_but_onnxruntime])
    assert done.stdout.split() == [gpurt.compat.onnxruntime.__version__, "float16"], done.stderr


def test_the_real_tools_remain_and_a_late_call_is_reported(tmp_path):
    code = """if True:
        import onnxruntime as real, gpurt
        gpurt.compat.onnxruntime.install()
        gpurt.compat.onnxruntime.install()
        import onnxruntime, onnxruntime.quantization as tools
        assert onnxruntime.InferenceSession is gpurt.compat.onnxruntime.InferenceSession
        print(tools.__file__.startswith(real.__path__[0]))"""
    done = python("-c", code, folder=tmp_path)
    assert (done.stdout, done.stderr.count("imported already")) == ("True\n", 1), done.stderr


def test_a_missing_script_is_named(tmp_path):
    done = python("-m", "gpurt.compat.onnxruntime", "none.py", folder=tmp_path)
    assert (done.returncode, "there is no file 'none.py'" in done.stderr) == (2, True)
