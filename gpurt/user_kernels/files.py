"""A user's kernel file, and the program that each configuration makes of it."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gpurt.backends.gpu.codegen.dialect import NativeProgram
from gpurt.backends.gpu.codegen.kernel_files import KernelFiles
from gpurt.backends.gpu.lowerings.custom import macro_text
from gpurt.backends.gpu.native import Extent
from gpurt.backends.measurements import digest
from gpurt.errors import InputError
from gpurt.user_kernels import texts

_APIS = {".cl": "opencl", ".cu": "cuda", ".cuh": "cuda", ".comp": "vulkan", ".glsl": "vulkan"}
_ATTRIBUTE = r"__\w+__\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_KERNEL = re.compile(
    rf"\b(?:__global__|__kernel|kernel)\s+(?:(?:{_ATTRIBUTE}|void|static|inline)\s*)*(\w+)\s*\("
)
_SPECIALISED = re.compile(r"\bconstant_id\s*=\s*(\d+)\s*\)\s*const\s+(?:\w+\s+)+(\w+)\s*=")
_VERSION = re.compile(r"^[ \t]*#\s*version\b.*", re.MULTILINE)
_ATOMIC = re.compile(r"atomic|\batom_\w+\s*\(", re.IGNORECASE)
_ATOMIC_PTX = re.compile(r'"[^"\n]*\b(red|atom)\.\w')


class KernelFile:
    """`api` is None for the portable dialect, which every API compiles."""

    def __init__(self, path: Path, entry: str | None, options: Sequence[str]) -> None:
        self.path, self.options, files = path, tuple(options), set[Path]()
        self.text = texts.with_includes(path, files)
        self._stamps = {file: _stamp(file) for file in files}
        self._code = code = texts.code_of(self.text)
        is_portable = re.search(r"^KERNEL\s+\w+\s*\(", code, re.M) and not _defines(code, "KERNEL")
        self.api = None if is_portable else _APIS.get(path.suffix.lower())
        if self.api is None and not is_portable:
            raise InputError(
                f"{path} must end in .cl, .cu or .comp, or be in the portable dialect, "
                "with a line `KERNEL name(parameters) {`"
            )
        if is_portable and options:
            raise InputError("`options` are for one API's compiler, and the dialect is for all")
        self.entry = self._entry(entry)
        self.name: str = re.findall(r"\w+", self.entry.partition("<")[0])[-1]
        if self.api == "vulkan" and self.entry == "main":
            self.name = path.stem
        if self.api == "cuda":
            self.text = texts.without_host_code(self.text, self.entry)
            self._code = texts.code_of(self.text)
        self.digest = digest(self.text, self.entry, self.options)
        self.has_atomics = bool(_ATOMIC.search(self._code) or _ATOMIC_PTX.search(self.text))

    @property
    def is_stale(self) -> bool:
        return any(_stamp(file) != stamp for file, stamp in self._stamps.items())

    def mentions(self, name: str) -> bool:
        return bool(re.search(rf"\b{name}\b", f"{self._code} {self.entry}"))

    def _entry(self, given: str | None) -> str:
        if given is not None and not re.fullmatch(r"[A-Za-z_][\w:]*(<.*>)?", given, re.ASCII):
            raise InputError(
                f"`entry` is a name such as 'gemm' or 'gemm<float, 16>', not {given!r}"
            )
        if self.api is None:
            own = KernelFiles().kernel(str(self.path)).entry
            if given not in (None, own):
                raise InputError(f"the kernel of {self.path} is {own!r}, not {given!r}")
            return own
        if self.api == "vulkan":
            return given or "main"
        found = list(dict.fromkeys(_KERNEL.findall(self._code)))
        if given is None and len(found) == 1:
            return str(found[0])
        # A macro may paste a kernel's name together.
        if given is None or not ("##" in self._code or self._has_word_of(given)):
            listed = ", ".join(found) or "none that is plain to see"
            raise InputError(f"`entry` must name a kernel of {self.path}, which has {listed}")
        return given

    def _has_word_of(self, entry: str) -> bool:
        return re.findall(r"\w+", entry.partition("<")[0])[-1] in re.findall(r"\w+", self._code)

    def refuse_own_defines(self, macros: Mapping[str, Any]) -> None:
        """The dialect's files are compiled as they stand."""
        for name in macros:
            if _defines(self._code, name) and not re.search(rf"ifndef\s+{name}\b", self._code):
                raise InputError(f"{self.path} defines {name} itself; put that in `#ifndef {name}`")

    def program(self, macros: Mapping[str, Any], workgroup: Extent | None) -> NativeProgram:
        """Each name is a macro, unless the file declares it as a constant or a template's."""
        left, text = dict(macros), self.text
        constants = tuple(
            (int(number), left.pop(name))
            for number, name in _SPECIALISED.findall(self._code)
            if name in left
        )
        if any(isinstance(value, str) for _, value in constants):
            raise InputError("a specialisation constant must be given a number")
        values = {name: macro_text(value) for name, value in left.items()}
        entry, lines = self._instantiated(values), []
        for name, value in values.items():
            text = _with_value(text, name, value)
            declared = rf"\btemplate\s*<[^;{{(]*\w\s+{name}\s*[,=>]|{_constant(name)}"
            if not re.search(declared, self._code):
                lines.append(f"#define {name} {value}")
        if self.api != "vulkan":
            return NativeProgram(entry, "\n".join([*lines, text, ""]), self.options)
        if (version := _VERSION.search(texts.code_of(text))) is None:
            raise InputError(f"{self.path} has no line `#version 450`")
        if entry != "main" and not re.search(r"\bmain\s*\(", self._code):
            lines.append(f"#define {entry} main")
        lines = [version[0], "#extension GL_GOOGLE_cpp_style_line_directive : require", *lines]
        text = "\n".join([*lines, text[: version.start()] + text[version.end() :], ""])
        return NativeProgram(self.name, text, self.options, constants, workgroup)

    def _instantiated(self, values: Mapping[str, str]) -> str:
        """A template that is named without arguments gets the values that have their names."""
        entry = self.entry
        heading = rf"\btemplate\s*<([^;{{]*?)>[^;{{<>]*\b{self.name}\s*\("
        if self.api == "cuda" and "<" not in entry and (found := re.search(heading, self._code)):
            named = texts.template_parameters(found[1])
            while named and named[-1][1] and named[-1][0] not in values:
                named.pop()
            if missing := [name for name, default in named if not default and name not in values]:
                raise InputError(
                    f"{entry} is a template, and nothing gives {', '.join(missing)}; "
                    f"name its arguments, as in entry='{entry}<float, 16>'"
                )
            entry += f"<{', '.join(name if name in values else x for name, x in named)}>"
        return re.sub(r"\w+", lambda word: values.get(word[0], word[0]), entry)


def _constant(name: str) -> str:
    return rf"\b(?:const|constexpr|__constant)\s+(?:\w+\s+)+{name}\s*=\s*([\w.+-]+)\s*;"


def _with_value(text: str, name: str, value: str) -> str:
    """The file's own `#define` or constant of that name would win over a tunable."""
    definition = rf"^[ \t]*#\s*define\s+{name}(?![\w(])(?:\\\n|.)*"
    code = texts.code_of(text)
    edits = [(*x.span(1), value) for x in re.finditer(_constant(name), code)]
    for found in re.finditer(definition, code, re.MULTILINE):
        edits.append((found.start(), found.start() + len(found[0].rstrip()), ""))
    for start, end, new in sorted(edits, reverse=True):
        text = text[:start] + new + "\n" * text.count("\n", start, end) + text[end:]
    return text


def _defines(code: str, name: str) -> bool:
    return bool(re.search(rf"#\s*define\s+{name}\b", code))


def _stamp(file: Path) -> tuple[int, int] | None:
    status = file.stat() if os.access(file, os.F_OK) else None
    return status and (status.st_mtime_ns, status.st_size)
