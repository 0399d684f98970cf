"""What the example tells Ray, seen by a stand-in, so that no mistake here reaches a network."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from examples.ray_batch import Classifier
from tests.support import onnx_model

STAND_IN = """
import json, os, pathlib
settings = {name: value for name, value in os.environ.items() if name.startswith("RAY_")}

def init(address, **options):
    config = pathlib.Path.home() / "ray_bootstrap_config.yaml"
    print(json.dumps([address, options, settings, config.exists() and config.read_text()]))
    raise SystemExit
"""


@pytest.fixture
def told(tmp_path, pytestconfig):
    def run(**settings):
        (tmp_path / "ray.py").write_text(STAND_IN)
        path = os.pathsep.join(map(str, (tmp_path, pytestconfig.rootpath)))
        example = pytestconfig.rootpath / "examples" / "ray_batch.py"
        command = [sys.executable, example, "model.onnx", "photos", "results"]
        env = {"HOME": str(tmp_path), "PYTHONPATH": path, **settings}
        return json.loads(subprocess.check_output(command, env=env))

    return run


@pytest.mark.parametrize("settings", [{}, {"RAY_ADDRESS": "local"}])
def test_its_own_cluster_stays_on_this_machine(told, settings):
    assert told(**settings) == [
        "local",
        {"include_dashboard": False, "resources": {"TPU": 0}},
        {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", **settings},
        "provider: {type: local}\n",
    ]


def test_a_named_cluster_is_joined_as_it_is(told):
    assert told(RAY_ADDRESS="auto") == ["auto", {}, {"RAY_ADDRESS": "auto"}, False]


@pytest.mark.parametrize("size", ["n", 1, 4])
def test_a_worker_classifies_a_batch_in_parts(size, backend):
    graph = f"(float[{size},3,224,224] x) => (float[] y) {{ y = GlobalAveragePool(x) }}"
    classifier = Classifier(onnx_model(graph).SerializeToString(), [backend])
    classes = np.random.default_rng(0).integers(0, 3, 35)
    colours = 255 * np.eye(3, dtype=np.uint8)[classes]
    images = np.broadcast_to(colours[:, None, None], (35, 224, 224, 3))
    assert classifier({"image": images, "path": classes})["class"].tolist() == classes.tolist()
