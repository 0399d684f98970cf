"""The hub's cache, and hf:// paths against a stand-in for the download that fills it."""

import hashlib
import os
from pathlib import Path

import huggingface_hub
import huggingface_hub.errors
import numpy as np
import onnx
import pytest

import gpurt
from tests.generation import exports
from tests.support import normal, onnx_model

GRAPH = "(float[300] x) => (float[300] y) { y = Add (x, w) }"
W = normal(300)
DATA = bytes(8) + W.tobytes()


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))
    return path


def cached(cache, name, content, shared=False):
    """Stores a file as the hub does. With `shared`, its blob links to the store of all repos."""
    repo, digest = cache / "models--owner--repo", hashlib.sha256(content).hexdigest()
    blob = repo / "blobs" / digest
    stored = cache / "blobs" / digest[:2] / digest if shared else blob
    stored.parent.mkdir(parents=True, exist_ok=True)
    stored.write_bytes(content)
    return link(repo / "snapshots/abc" / name, link(blob, stored) if shared else blob)


def with_weights_at(location):
    model = onnx_model(GRAPH, w=W)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, 8, W.nbytes)
    model.graph.initializer[0].ClearField("raw_data")
    return model.SerializeToString()


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """The folder that is served as owner/repo, at the revision v1 or by default."""
    served = tmp_path / "served"
    (served / "onnx").mkdir(parents=True)

    def download(repo_id, filename, revision):
        if repo_id != "owner/repo" or revision not in (None, "v1"):
            raise OSError("404")
        if not (served / filename).exists():
            raise huggingface_hub.errors.EntryNotFoundError("404")
        return str(cached(tmp_path, filename, (served / filename).read_bytes()))

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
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


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(("folder", "location"), [("", "w"), ("onnx/", "w"), ("a/b/", "data/w")])
def test_a_path_into_the_cache_loads(tmp_path, monkeypatch, folder, location, shared):
    path = cached(tmp_path, f"{folder}m.onnx", with_weights_at(location), shared)
    cached(tmp_path, folder + location, DATA, shared)
    monkeypatch.chdir(path.parent)
    for spelling in (path, "m.onnx", link(tmp_path / "latest", path.parent) / "m.onnx"):
        np.testing.assert_array_equal(gpurt.Session(spelling, ["cpu"]).run({"x": W})["y"], 2 * W)


@pytest.mark.parametrize(
    ("location", "links"),
    [
        ("w", {"snapshots/abc/w": "../private/w"}),
        ("w", {"snapshots/abc/w": "blobs/0", "blobs/0": "../private/w"}),
        ("w", {"snapshots/abc/w": "../models--other--repo/blobs/w"}),
        ("w", {"snapshots/abc/w": "blobs/missing"}),
        ("w", {"snapshots/abc/w": "snapshots/abc/w"}),
        ("d/w", {"snapshots/abc/d": "../private"}),
        ("../other/w", {"snapshots/other/w": "blobs/w"}),
    ],
)
def test_other_links_in_the_cache_are_refused(tmp_path, location, links):
    path = cached(tmp_path, "m.onnx", with_weights_at(location))
    repo = path.parents[2]
    for folder in (tmp_path / "private", tmp_path / "models--other--repo/blobs", repo / "blobs"):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "w").write_bytes(DATA)
    for name, target in links.items():
        link(repo / name, repo / target)
    with pytest.raises(gpurt.ModelError, match="within the model's folder"):
        gpurt.Session(path, ["cpu"])


def test_a_generator_finds_a_repositorys_graphs_and_configs(repo, tmp_path):
    for path in exports.export(tmp_path, "t5").iterdir():
        path.rename(repo / ("onnx" if path.suffix == ".onnx" else "") / path.name)
    own, fetched = (gpurt.Generator(x, backends=["cpu"]) for x in (repo, "hf://owner/repo"))
    assert list(fetched.text("Hi", max_new_tokens=2)) == list(own.text("Hi", max_new_tokens=2))
