"""Runs in the `ray` environment of tox, on a cluster of its own with two workers."""

import csv
import os
import subprocess
import sys

import numpy as np
import onnx.parser
import pytest
from PIL import Image

import gpurt

BRIGHTEST_CHANNEL = """<ir_version: 10, opset_import: ["": 17]>
g (float[n,3,224,224] x) => (float[n,3] y) { y = ReduceMean<axes=[2,3], keepdims=0>(x) }"""


@pytest.fixture(scope="module")
def ray(tmp_path_factory):
    """Ray, with a new cluster that talks to nothing beyond the loopback."""
    home = tmp_path_factory.mktemp("home")
    # Without this file, Ray asks the clouds' metadata services where it runs.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # means loopback, on Linux too
        import ray  # reads the environment

        # Two CPUs are for the workers, and two for the files.
        cluster = ray.init("local", num_cpus=4, num_gpus=0, include_dashboard=False)
        patch.setenv("RAY_ADDRESS", cluster.address_info["address"])
        yield ray
        ray.shutdown()


def test_the_example_classifies_a_folder(ray, tmp_path, pytestconfig):
    onnx.save(onnx.parser.parse_model(BRIGHTEST_CHANNEL), tmp_path / "model.onnx")
    (tmp_path / "photos").mkdir()
    expected = {str(tmp_path / "photos" / f"{i}.png"): i % 3 for i in range(70)}
    for path, channel in expected.items():
        Image.new("RGB", (30, 20), ("red", "lime", "blue")[channel]).save(path)
    example = pytestconfig.rootpath / "examples" / "ray_batch.py"
    arguments = ["model.onnx", "photos", "results", "--workers=2", "--backend=cpu"]
    subprocess.check_call([sys.executable, example, *arguments], cwd=tmp_path)
    tables = [path.read_text().splitlines() for path in (tmp_path / "results").iterdir()]
    rows = [row for table in tables for row in csv.DictReader(table)]
    assert sorted((row["path"], int(row["class"])) for row in rows) == sorted(expected.items())


def test_a_session_travels_to_a_worker(ray):
    session = gpurt.Session(onnx.parser.parse_model(BRIGHTEST_CHANNEL), ["cpu"])
    feeds = {"x": np.full((1, 3, 224, 224), 2, np.float32)}
    task = ray.remote(lambda session: (os.getpid(), session.run(feeds)["y"].tolist()))
    process, outputs = ray.get(task.remote(session))
    assert outputs == [[2, 2, 2]]
    assert process != os.getpid()
