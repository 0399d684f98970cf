"""hf:// paths, against a stand-in for the hub's download that lays files out as it does."""

import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx
import pytest

import gpurt
from tests.support import normal, onnx_model

GRAPH = "(float[300] x) => (float[300] y) { y = Add (x, w) }"
W = normal(300)


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """The folder that is served as owner/repo, at the revision v1 or by default."""
    served = tmp_path / "served"
    (served / "onnx").mkdir(parents=True)

    def download(repo_id, filename, revision, local_dir):
        if repo_id != "owner/repo" or revision not in (None, "v1"):
            raise OSError("404")
        path = Path(local_dir or tmp_path / "snapshot", filename)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if local_dir:
            shutil.copy(served / filename, path)
        else:
            path.symlink_to((served / filename).resolve(strict=True))
        return str(path)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "cached_assets_path", lambda *names: tmp_path / "assets")
    return served


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize(
    "address", ["hf://owner/repo/onnx/m.onnx", Path("hf://owner/repo@v1/onnx/m.onnx")], ids=str
)
def test_a_model_is_fetched_with_its_weights(repo, address, external):
    model = onnx_model(GRAPH, w=W)
    onnx.save(model, repo / "onnx/m.onnx", save_as_external_data=external, location="m.onnx_data")
    assert (repo / "onnx/m.onnx_data").exists() == external
    np.testing.assert_array_equal(gpurt.Session(address, ["cpu"]).run({"x": W})["y"], 2 * W)


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://owner/repo", "hf://owner/repo/file"),
        ("hf://owner/other/m.onnx", "cannot fetch m.onnx from owner/other: 404"),
    ],
)
def test_a_bad_address_is_named(repo, address, message):
    with pytest.raises(gpurt.ModelError, match=message):
        gpurt.Session(address, ["cpu"])


def test_weights_outside_the_models_folder_are_not_fetched(repo):
    model = onnx_model(GRAPH, w=W)
    model.graph.initializer[0].external_data.add(key="location", value="../../w")
    (repo / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(gpurt.ModelError, match="outside its folder"):
        gpurt.Session("hf://owner/repo/m.onnx", ["cpu"])
