"""The Hugging Face Hub: models named as hf://owner/repo[@revision]/file, and its cache's links."""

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

    def fetch(name: str) -> Path:
        try:
            return Path(hub.hf_hub_download(repo, name, revision=revision))
        except Exception as error:  # its HTTP library's errors come through, and vary by version
            raise ModelError(f"cannot fetch {name} from {repo}: {error}") from None

    path = fetch(file)
    for name in _external_files(path) if path.suffix == ".onnx" else ():
        fetch(posixpath.join(posixpath.dirname(file), name))
    return path


def cached_blob(folder: Path, name: str) -> Path | None:
    """The file behind `name`, if that is a link from a snapshot in the hub's cache to a blob.

    A blob lies in repo/blobs, beside repo/snapshots, or in the store that a cache's repos share.
    """
    folder = folder.resolve()
    link = folder / name
    if not (link.is_symlink() and link.parent.resolve().is_relative_to(folder)):
        return None
    blob = link.resolve()
    for repo in (above.parent for above in folder.parents if above.name == "snapshots"):
        if blob.parent in (repo / "blobs", repo.parent / "blobs" / blob.name[:2]):
            return blob
    return None


def _external_files(path: Path) -> set[str]:
    from gpurt.frontends.onnx.importer import parse_model
    from gpurt.frontends.onnx.inline_data import OWN_FILE
    from gpurt.frontends.onnx.scope import all_nodes

    graph = parse_model(path.read_bytes(), str(path)).graph
    attributes = [attribute for node in all_nodes(graph.node) for attribute in node.attribute]
    tensors = [*graph.initializer, *(t for a in attributes for t in (a.t, *a.g.initializer))]
    names = {e.value for tensor in tensors for e in tensor.external_data if e.key == "location"}
    names.discard(OWN_FILE)
    for name in names:
        if posixpath.isabs(name) or ".." in re.split(r"[/\\]", name):
            raise ModelError(f"{path.name} names the file {name!r}, which is outside its folder")
    return set(map(posixpath.normpath, names))
