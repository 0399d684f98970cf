"""Fetches models that are named as hf://owner/repo/file, or hf://owner/repo@revision/file."""

import os
import posixpath
import re
from pathlib import Path

from gpurt.errors import ModelError

# pathlib folds the two slashes into one.
_SCHEME = re.compile(r"hf:/+")
_ADDRESS = re.compile(r"(?P<repo>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?/(?P<file>.+)")


def local_path(model: str | os.PathLike[str]) -> Path:
    """Any other path stays as it is."""
    scheme = _SCHEME.match(text := model.as_posix() if isinstance(model, Path) else str(model))
    if scheme is None:
        return Path(model)
    address = _ADDRESS.fullmatch(text, scheme.end())
    if address is None:
        raise ModelError(f"{text} names no file; write it as hf://owner/repo/file")
    try:
        import huggingface_hub as hub
    except ImportError:
        raise ModelError(f"to load {text}, install gpurt with the `hub` extra") from None
    repo, revision, file = address.groups()

    def fetch(name: str, folder: Path | None = None) -> Path:
        try:
            return Path(hub.hf_hub_download(repo, name, revision=revision, local_dir=folder))
        except Exception as error:  # its HTTP library's errors come through, and vary by version
            raise ModelError(f"cannot fetch {name} from {repo}: {error}") from None

    path = fetch(file)
    companions = _external_files(path) if path.suffix == ".onnx" else set()
    if not companions:
        return path
    # The hub's cache consists of links, which onnx refuses to follow to external data.
    folder = hub.cached_assets_path("gpurt", repo, revision or "main")
    for name in companions:
        fetch(posixpath.join(posixpath.dirname(file), name), folder)
    return fetch(file, folder)


def _external_files(path: Path) -> set[str]:
    from gpurt.frontends.onnx.importer import parse_model
    from gpurt.frontends.onnx.scope import all_nodes

    graph = parse_model(path.read_bytes(), str(path)).graph
    attributes = [attribute for node in all_nodes(graph.node) for attribute in node.attribute]
    tensors = [*graph.initializer, *(t for a in attributes for t in (a.t, *a.g.initializer))]
    names = {e.value for tensor in tensors for e in tensor.external_data if e.key == "location"}
    for name in names:
        if posixpath.isabs(name) or ".." in re.split(r"[/\\]", name):
            raise ModelError(f"{path.name} names the file {name!r}, which is outside its folder")
    return set(map(posixpath.normpath, names))
