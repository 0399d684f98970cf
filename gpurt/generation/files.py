"""Finds a model's files by name, in a folder or on the Hugging Face Hub."""

import json
import os
import posixpath
from pathlib import Path
from typing import Any

from gpurt.errors import ModelError
from gpurt.frontends import hub


class Files:
    """Exports keep their configs beside the graphs, or one level above an `onnx` folder."""

    def __init__(self, source: str | os.PathLike[str]) -> None:
        if not isinstance(source, str | os.PathLike):
            raise ModelError(
                "a generator's source is an ONNX file, a folder or hf://owner/repo, "
                f"got a {type(source).__name__}"
            )
        self.source, self._address = str(source), hub.address_of(source)
        if self._address:
            path, is_file = self._address.file, self._address.file.endswith(".onnx")
        elif Path(source).exists():
            path, is_file = Path(source).absolute().as_posix(), not Path(source).is_dir()
        else:
            raise ModelError(f"there is no file or folder {source}; check the path")
        folder, self.chosen = posixpath.split(path) if is_file else (path, "")
        self._folders = [folder]
        if posixpath.basename(folder) == "onnx":
            self._folders.append(posixpath.dirname(folder))
        elif not is_file:
            self._folders.append(posixpath.join(folder, "onnx"))

    def find(self, *names: str) -> Path | None:
        """The first of these that exists."""
        for path in (posixpath.join(folder, name) for name in names for folder in self._folders):
            found = hub.fetch_if_present(self._address, path) if self._address else Path(path)
            if found and found.is_file():
                return found
        return None

    def text(self, name: str) -> str | None:
        path = self.find(name)
        try:
            return path.read_text("utf-8-sig") if path else None
        except (OSError, UnicodeError) as error:
            raise ModelError(f"cannot read {path} as UTF-8 text: {error}") from None

    def json(self, name: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        text = self.text(name)
        try:
            content = {} if text is None else json.loads(text)
        except ValueError as error:
            raise ModelError(f"{name} of {self.source} is not JSON: {error}") from None
        if not isinstance(content, dict):
            raise ModelError(f"{name} of {self.source} holds no JSON object")
        return content
