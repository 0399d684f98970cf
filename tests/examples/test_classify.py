import os
import subprocess
import sys

import pytest

import quickstart
from gpurt import Session
from tests.support import assert_close, normal, onnxruntime_outputs


def test_it_sees_a_cat(resnet18, pytestconfig):
    command = [sys.executable, "examples/classify.py", "--folder", resnet18]
    root = pytestconfig.rootpath
    environment = {**os.environ, "PYTHONPATH": str(root)}
    printed = subprocess.check_output(command, text=True, cwd=root, env=environment).splitlines()
    assert printed[0].endswith("Egyptian cat")
    assert [line.split()[0] for line in printed[5:]] == ["device:", "latency:"]


def test_the_network_matches_onnxruntime(resnet18):
    model, feeds = resnet18 / "resnet18.onnx", {"image": normal(1, 3, 224, 224)}
    assert_close(Session(model).run(feeds), onnxruntime_outputs(model, feeds))


@pytest.mark.parametrize(
    ("cuda", "pocl", "extras"),
    [
        ("cuda", True, ["cuda"]),
        ("cuda12", True, ["cuda12"]),
        (None, False, []),
        (None, True, ["pocl"]),
    ],
)
def test_the_quick_start_picks_the_extra_for_the_driver(cuda, pocl, extras, monkeypatch):
    monkeypatch.setattr(quickstart, "cuda_extra", lambda: cuda)
    monkeypatch.setattr(quickstart, "needs_pocl", lambda: pocl)
    assert quickstart.device_extras() == extras
