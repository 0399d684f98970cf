"""Reads kernel files: the built-in ones, or those of a folder that shadows them."""

import glob
import json
import logging
import posixpath
import re
from pathlib import Path
from typing import NamedTuple

from gpurt.errors import DeviceError, InputError

_PACKAGE = Path(__file__).resolve().parents[3]
# A wheel holds the kernels inside the package; a checkout has them beside it.
BUILT_IN = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"

log = logging.getLogger("gpurt")

_SUFFIXES = (".c", ".h", ".cl", ".cu", ".cuh", ".comp", ".glsl")
_INCLUDE = re.compile(r'\s*#\s*include\s+"([^"]+)"')
_SIGNATURE = re.compile(r"^KERNEL\s+(\w+)\s*\(([^)]*)\)\s*\{", re.MULTILINE)
_COMMENT = re.compile(r"//.*|/\*[\s\S]*?\*/")


class Kernel(NamedTuple):
    """A file split at its signature, with its includes in place."""

    entry: str
    parameters: list[tuple[str, str]]  # (kind, name)
    before: str
    body: str
    identifiers: frozenset[str]

    def has_pointer(self, tensor: str) -> bool:
        """Whether it uses the tensor's bare name, and not only its accessors."""
        macros = " ".join(re.findall(r"^\s*#\s*define(?:\\\n|.)*", self.before, re.MULTILINE))
        body = re.sub(r"^#line.*", "", _COMMENT.sub("", self.body), flags=re.MULTILINE)
        return bool(
            re.search(rf"(?<![\w.]){tensor}\b", body) or re.search(rf"\b{tensor}\s*\[", macros)
        )


class KernelFiles:
    def __init__(self, shadow: Path | None = None) -> None:
        if shadow is not None and not shadow.is_dir():
            raise InputError(f"the kernel folder {shadow} does not exist")
        if shadow is not None:
            _check_used(shadow)
        self._shadow = shadow
        self._texts: dict[str, str] = {}
        self._kernels: dict[str, Kernel] = {}

    def kernel(self, name: str) -> Kernel:
        if name not in self._kernels:
            text = self.text(name)
            found = _SIGNATURE.search(text)
            if found is None:
                raise DeviceError(
                    f"{self.path(name)} has no line `KERNEL name(parameters) {{`; "
                    "for plain OpenCL C, CUDA C++ or GLSL, use gpurt.Kernel"
                )
            declared = [part.split() for part in _COMMENT.sub("", found[2]).split(",")]
            if any(len(words) != 2 for words in declared):
                raise DeviceError(f"{self.path(name)}: write each parameter as `KIND name`")
            body = "\n" * found[0].count("\n") + text[found.end() :]  # keeps the line numbers
            self._kernels[name] = Kernel(
                found[1],
                [(kind, parameter) for kind, parameter in declared],
                text[: found.start()],
                body,
                frozenset(re.findall(r"\w+", _COMMENT.sub("", text))),
            )
        return self._kernels[name]

    def lost_options(self, name: str) -> list[tuple[str, str]]:
        """The built-in kernel's optional parameters that the file which shadows it lacks."""
        if self.path(name) == BUILT_IN / name or not (BUILT_IN / name).is_file():
            return []
        declared = {parameter for _, parameter in self.kernel(name).parameters}
        return [
            (kind, parameter)
            for kind, parameter in KernelFiles().kernel(name).parameters
            if kind.startswith("OPTIONAL") and parameter not in declared
        ]

    def text(self, name: str) -> str:
        """With includes expanded, and #line marks that make errors name the right file."""
        if name not in self._texts:
            self._texts[name] = self._expand(name, including=())
        return self._texts[name]

    def path(self, name: str) -> Path:
        """A custom op's kernel is named by its absolute path."""
        if self._shadow is not None and (self._shadow / name).is_file():
            return self._shadow / name
        return BUILT_IN / name

    def _expand(self, name: str, including: tuple[str, ...]) -> str:
        path = self.path(name)
        if name in including:
            raise DeviceError(f"{path} includes itself")
        try:
            lines = path.read_text("utf-8-sig").splitlines()
        except (OSError, UnicodeDecodeError) as error:
            raise DeviceError(f"cannot read the kernel file {name}: {error}") from None
        built_in = path.is_relative_to(BUILT_IN)
        shown = json.dumps(f"kernels/{name}" if built_in else str(path), ensure_ascii=False)
        expanded = [f"#line 1 {shown}"]
        for number, line in enumerate(lines, start=1):
            if include := _INCLUDE.match(line):
                included = posixpath.normpath(posixpath.join(posixpath.dirname(name), include[1]))
                if (
                    not self.path(included).is_file()
                    and self.path(shared := f"portable/{include[1]}").is_file()
                ):
                    included = shared
                expanded += [
                    self._expand(included, (*including, name)),
                    f"#line {number + 1} {shown}",
                ]
            else:
                expanded.append(line)
        return "\n".join(expanded) + "\n"


def _check_used(shadow: Path) -> None:
    """Otherwise the built-in kernel would run, and its user would think that theirs had."""
    files = [x for x in sorted(shadow.rglob("*")) if x.suffix in _SUFFIXES and x.is_file()]
    texts = (file.read_text("utf-8-sig", errors="replace") for file in files)
    included = {posixpath.basename(name) for text in texts for name in _INCLUDE.findall(text)}
    for file in files:
        homes = sorted(BUILT_IN.glob(f"*/{glob.escape(file.name)}"))
        places = [shadow / home.relative_to(BUILT_IN) for home in homes]
        if places and file.parent == shadow and not any(place.exists() for place in places):
            raise InputError(f"{file} shadows nothing there; move it to {places[-1]}")
        if file not in places and file.name not in included:
            hint = f"; to replace a kernel, move it to {places[-1]}" if places else ""
            log.warning("%s shadows no kernel file, and none includes it%s", file, hint)
