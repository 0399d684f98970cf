"""What is done to a user's file before a compiler sees it. No line changes its number."""

import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gpurt.errors import InputError

_COMMENT_OR_STRING = re.compile(r"""//(?:\\\n|.)*|/\*[\s\S]*?\*/|"(?:\\.|[^"\\\n])*"|'\\?.'""")
_DIRECTIVE = re.compile(r"^[ \t]*#(?:\\\n|.)*", re.MULTILINE)
_INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
_ONCE = re.compile(r"^[ \t]*#\s*pragma\s+once.*", re.MULTILINE)
_BRANCH = re.compile(r"\s*#\s*(else|elif|endif)\b(?!.*\\$)")
_SCOPE = re.compile(r"\s*(inline\s+)?(namespace[\s\w:]*|extern\s*)")
_PROTOTYPE = re.compile(r"[^=()]*[\w*&>]\s+[*&]*(\w+)\s*\([^;]*\)\s*")
_END = re.compile(r"\s*;")
_CLASS = re.compile(r"\s*(?:struct|class)\s+(\w+)\s*(?::[^(]*)?")
_HOSTS_VARIABLE = re.compile(r"[^=(]*\b(?:std::|cu\w+_t\b|FILE\b)[^=(]*?\b(\w+)\s*(?:=[^;]*)?")
_FOR_THE_DEVICE = r"__global__|__device__|__constant__|__shared__|constexpr"


def blanked(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)


def code_of(text: str) -> str:
    """With spaces in the place of comments and strings."""
    return _COMMENT_OR_STRING.sub(lambda found: blanked(found[0]), text)


def read(path: Path) -> str:
    try:
        text = path.read_text("utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if "\0" in text:
        raise InputError(f"{path} is no text in UTF-8; it may be in UTF-16, or compiled")
    return text


def with_includes(path: Path, files: set[Path], including: tuple[Path, ...] = ()) -> str:
    """The headers beside a file go into its text, so that no cache can miss a change in one.

    `files` gains all that are read.
    """
    files.add(path)
    text, shown = read(path), json.dumps(str(path), ensure_ascii=False)
    folders = (path.parent, *(x.parent for x in including))
    text, once = _ONCE.subn("", text)
    lines, has_includes = [f"#line 1 {shown}"], False
    pairs = zip(text.split("\n"), code_of(text).split("\n"), strict=True)
    for number, (line, code) in enumerate(pairs, start=1):
        named = _INCLUDE.match(line) if "include" in code else None
        headers = (folder / named[1] for folder in folders) if named else ()
        header = next((x.resolve() for x in headers if x.is_file()), None)
        if header is None:
            lines.append(line)
        elif header not in (*including, path):  # else its guard would leave nothing of it
            lines.append(with_includes(header, files, (*including, path)))
        has_includes |= header is not None
        if header or (has_includes and _BRANCH.match(code)):  # a skipped branch's marks are lost
            lines.append(f"#line {number + 1} {shown}")
    guard = f"GPURT_ONCE_{zlib.crc32(shown.encode())}"
    return "\n".join([f"#ifndef {guard}", f"#define {guard}", *lines, "#endif"] if once else lines)


def template_parameters(listed: str) -> list[tuple[str, str]]:
    """The name and the default of each."""
    flat = listed
    for nested in (r"\([^()]*\)", r"<[^<>]*>"):
        while re.search(nested, flat):
            flat = re.sub(nested, lambda found: blanked(found[0]), flat)
    parts = re.finditer(r"[^,=]*?(\w*)\s*(?:=([^,]*))?(?:,|$)", flat)
    return [(x[1], listed[slice(*x.span(2))].strip()) for x in parts if x[1]]


class _Item(NamedTuple):
    name: str
    is_function: bool
    start: int
    end: int


def _items(code: str) -> Iterator[_Item]:
    """The functions, plain classes and hosts' variables that stand outside all others."""
    depth, start, head = 0, 0, ""
    for mark in re.finditer(r"[{};]", code):
        if depth:
            depth += {"{": 1, "}": -1, ";": 0}[mark[0]]
            names = re.findall(r"\b(?!__)(\w+)\s*\(", head) if not depth else ()
            if names and re.search(r"\)\s*(noexcept\s*)?$", head):
                yield _Item(names[0], True, start, mark.end())
            elif not depth and (found := _CLASS.fullmatch(head)) and _END.match(code, mark.end()):
                yield _Item(found[1], False, start, mark.end())
        elif mark[0] == "{":
            head = code[start : mark.start()]
            depth = 0 if _SCOPE.fullmatch(head) else 1
        else:
            head = code[start : mark.start()]
            found = _PROTOTYPE.fullmatch(head) or _HOSTS_VARIABLE.fullmatch(head)
            if found and not re.match(r"\s*(typedef|using)\b", head):
                yield _Item(found[1], found.re is _PROTOTYPE, start, mark.end())
        start = start if depth else mark.end()


def without_host_code(text: str, entry: str) -> str:
    """NVRTC refuses a launcher or a `main`. All stays that the device's code can come to name."""
    code = code_of(text)
    macros = re.findall(rf"#\s*define\s+(\w+).*(?:{_FOR_THE_DEVICE})", code)
    marks = re.compile(rf"\b(?:{'|'.join([_FOR_THE_DEVICE, *macros])})\b")
    directives = list(_DIRECTIVE.finditer(code))
    in_macros = {word for found in directives for word in re.findall(r"\w+", found[0])}
    code = _DIRECTIVE.sub(lambda found: blanked(found[0]), code)
    unmarked = [x for x in _items(code) if not marks.search(code, x.start, x.end)]
    unused = [x for x in unmarked if x.is_function or x.name not in in_macros]
    while True:
        named = set(re.findall(r"\w+", f"{entry} {_without(code, unused)}"))
        if not any(x.name in named for x in unused):
            break
        unused = [x for x in unused if x.name not in named]
    remaining = list(_without(text, unused))
    for found in directives:
        remaining[slice(*found.span())] = text[slice(*found.span())]
    return "".join(remaining)


def _without(text: str, items: list[_Item]) -> str:
    for _, _, start, end in items:
        text = text[:start] + blanked(text[start:end]) + text[end:]
    return text
