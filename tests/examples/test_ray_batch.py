"""What the example tells Ray, seen by a stand-in, so that no mistake here reaches a network."""

import json
import os
import subprocess
import sys

import pytest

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
