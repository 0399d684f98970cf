"""Finds the model in an nnpackage: a folder, or a zip of one, with a metadata/MANIFEST."""

import io
import json
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath, PureWindowsPath

from gpurt.errors import ModelError, UnsupportedError

_MANIFEST = "metadata/MANIFEST"
_LARGEST_ENTRY = 2**31  # bytes, which is also the most that a flatbuffer can address


def model_in_folder(folder: Path) -> bytes:
    # A package is often unpacked into a folder of its own.
    manifests = [*folder.glob(_MANIFEST)] or [*folder.glob(f"*/{_MANIFEST}")]
    if len(manifests) != 1:
        raise ModelError(
            f"{folder} is a folder, and no nnpackage, since it has no {_MANIFEST} of its own; "
            "name a model's file, or give validate and profile a decoder's --context"
        )
    return _model(lambda name: (manifests[0].parents[1] / name).read_bytes(), str(folder))


def model_in_zip(content: bytes, package: str) -> bytes:
    """Nothing is unpacked to disk."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            entries = {_inside(entry.filename, package): entry for entry in archive.infolist()}
            manifests = [path for path in entries if path.match(_MANIFEST)]
            if len(manifests) != 1:
                raise ModelError(
                    f"{package} is a zip, and no nnpackage, since it does not hold exactly one "
                    f"{_MANIFEST}; unpack it and name a model's file"
                )

            def read(name: str) -> bytes:
                entry = entries.get(manifests[0].parents[1] / name)
                if entry is None:
                    raise ModelError(f"{package} lacks {name!r}, which its manifest names")
                if entry.file_size > _LARGEST_ENTRY:
                    raise UnsupportedError(f"{name!r} is over 2 GB; unpack {package} first")
                return archive.read(entry)

            return _model(read, package)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise ModelError(f"cannot unzip {package}: {error}; download it again") from None


def _model(read: Callable[[str], bytes], package: str) -> bytes:
    try:
        manifest = json.loads(read(_MANIFEST))
    except ValueError as error:
        raise ModelError(f"the manifest of {package} is not JSON: {error}") from None
    names = manifest.get("models") if isinstance(manifest, dict) else None
    if not (isinstance(names, list) and names and all(isinstance(x, str) for x in names)):
        raise ModelError(f'the manifest of {package} needs a list of file names under "models"')
    if len(names) > 1:
        raise UnsupportedError(
            f"{package} holds {len(names)} models; load one of them by its file: {', '.join(names)}"
        )
    return read(str(_inside(names[0], package)))


def _inside(name: str, package: str) -> PurePosixPath:
    path = PureWindowsPath(name)  # which takes both kinds of slash, and knows drives
    if path.anchor or ".." in path.parts or "\0" in name:
        raise ModelError(
            f"{package} names {name!r}, which leaves the package's folder; do not trust this file"
        )
    return PurePosixPath(*path.parts)
