"""The Hugging Face Hub: models named as hf://owner/repo[@revision]/file, and its cache's links."""

import os
import posixpath
import re
from pathlib import Path
from typing import NamedTuple

from gpurt.errors import ModelError

# pathlib folds the two slashes into one.
_SCHEME = re.compile(r"hf:/+")
_ADDRESS = re.compile(r"(?P<repo>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?(?:/+(?P<file>.*?))?/*")


class Address(NamedTuple):
    repo: str
    revision: str | None
    file: str  # or a folder, which is "" for the whole repository


def address_of(model: str | os.PathLike[str]) -> Address | None:
    """None for a path on this machine."""
    scheme = _SCHEME.match(text := model.as_posix() if isinstance(model, Path) else str(model))
    if scheme is None:
        return None
    found = _ADDRESS.fullmatch(text, scheme.end())
    if found is None:
        raise ModelError(f"{text} names no file; write it as hf://owner/repo/file")
    return Address(found["repo"], found["revision"], found["file"] or "")


def local_path(model: str | os.PathLike[str]) -> Path:
    """Any other path stays as it is."""
    address = address_of(model)
    if address and not address.file:
        raise ModelError(f"{model} names no file; write it as hf://owner/repo/file")
    return _fetch(address) if address else Path(model)


def fetch_if_present(address: Address, file: str) -> Path | None:
    """Another file of the same repository."""
    try:
        return _fetch(address._replace(file=file))
    except _AbsentError:
        return None


class _AbsentError(ModelError):
    """The repository has no such file or, without a network, the cache has none."""


def _fetch(address: Address) -> Path:
    repo, revision, file = address
    try:
        import huggingface_hub as hub
    except ImportError:
        raise ModelError(
            f"to load hf://{repo}/{file}, install gpurt with the `hub` extra"
        ) from None

    def fetch(name: str) -> Path:
        try:
            return Path(hub.hf_hub_download(repo, name, revision=revision))
        except Exception as error:  # its HTTP library's errors come through, and vary by version
            is_absent = name == file and type(error).__name__.endswith("EntryNotFoundError")
            kind = _AbsentError if is_absent else ModelError
            raise kind(f"cannot fetch {name} from {repo}: {error}") from None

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
