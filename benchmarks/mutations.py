"""Makes mutants: a file with one small, mechanical change to one line."""

import ast
import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple


class Mutant(NamedTuple):
    file: str
    line: int  # from 1
    kind: str
    before: str  # the lines that it changes
    after: str
    id: str  # it outlasts edits to other lines

    def applied(self, text: str) -> str:
        lines = text.split("\n")
        end = self.line + self.before.count("\n")
        return "\n".join([*lines[: self.line - 1], self.after, *lines[end:]])

    def __str__(self) -> str:
        old, new = (" ".join(x.split()) for x in (self.before, self.after))
        return f"{self.id} {self.file}:{self.line} ({self.kind})\n  - {old}\n  + {new}"


_ATOM = r"[\w.]+(?:\((?:[^()]|\([^()]*\))*\)|\[[^\[\]]*\])*|\((?:[^()]|\([^()]*\))*\)"
_CONDITION = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_CHANGES = [
    *(
        ("comparison", f" {old} ", f" {new} ")
        for pair in (("<", "<="), (">", ">="), ("==", "!="))
        for old, new in (pair, pair[::-1])
    ),
    *(
        ("operator", f" {re.escape(old)} ", f" {new} ")
        for pair in (("+", "-"), ("*", "/"), ("&&", "||"), ("<<", ">>"), ("&", "|"), ("+=", "-="))
        for old, new in (pair, pair[::-1])
    ),
    ("operator", r"\b(f?)min(f?)\(", r"\1max\2("),
    ("operator", r"\b(f?)max(f?)\(", r"\1min\2("),
    ("operator", r"\bCEIL_DIVIDE\(", "DIVIDE("),
    ("operator", r"\bMODULO\(", "DIVIDE("),
    ("constant", r"(?<![\w.])(\d+)(u?)(?![\w.])", lambda x: f"{int(x[1]) + 1}{x[2]}"),
    ("constant", r"(?<![\w.])(\d+\.\d+)f", lambda x: f"{float(x[1]) + 1}f"),
    ("constant", r"-INFINITY", "0.0f"),
    ("barrier", r"\b(BARRIER|__syncthreads|__syncwarp)\(\);", ";"),
    ("guard", rf"\bif {_CONDITION} (return|continue);", ";"),
    ("guard", rf"(?<!#)\bif {_CONDITION}(?! (return|continue)\b)", "if (true)"),
    ("guard", rf" && (?:{_ATOM}) [<>]=? (?:{_ATOM})(?=[ )])(?! [-+*/])", ""),
    ("guard", rf"\b(?:min|max)\(((?:[^(),]|{_CONDITION})+), (?:[^(),]|{_CONDITION})+\)", r"(\1)"),
    ("term", rf" [-+] (?:{_ATOM})(?: \* (?:{_ATOM}))*(?![\w(\[]| [*/%])", ""),
    ("type", r"(?<!\()\bint (\w+) = ([^,;{}]+);", r"int \1 = wrap_int16(\2);"),
    (
        "type",
        r"\bfloat (\w+) = ([^,;{}]*[a-z]{2}[^,;{}]*);",
        r"float \1 = float_from_bits(bits_from_float(\2) & 0xffffe000u);",
    ),
]
# Directives, enumerations, sizes of arrays and assertions: no code that computes.
_NOT_CODE = re.compile(
    r"\s*(#(?!define)|#define \w+ \d+\s*$|SHARED |static_assert|template|KERNEL)"
)


_ARRAYS = re.compile(
    r"\s*(const )?(\w+_type|float|u?int|bool|Chunk|Corner|SUM) \w+\[[^=]*(= \{.*)?;\s*"
)


def _is_idle(kind: str, code: str, found: re.Match[str]) -> bool:
    """Within an instruction's text, a larger array, or a small number in 16 bits."""
    before = code[: found.start()]
    is_size = before.count("[") > before.count("]") and _ARRAYS.fullmatch(code)
    is_number = kind == "type" and found[2].isdigit() and int(found[2]) < 1 << 15
    return bool(before.count('"') % 2 or (kind == "constant" and is_size) or is_number)


def kernel_mutants(file: str, text: str) -> list[Mutant]:
    def changes() -> Iterator[tuple[int, str, str, str]]:
        for number, line in enumerate(text.split("\n"), start=1):
            code = line.partition("//")[0]
            for kind, pattern, new in () if _NOT_CODE.match(code) else _CHANGES:
                for found in re.finditer(pattern, code):
                    if _is_idle(kind, code, found):
                        continue
                    part = new(found) if callable(new) else found.expand(new)
                    yield number, kind, line, line[: found.start()] + part + line[found.end() :]

    return _named(file, changes())


_SWAPS = {
    ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt, ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq, ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.FloorDiv,
    ast.Div: ast.Mult,
}  # fmt: skip


def _variants(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    match node:
        case ast.Compare(left, [op], others) if type(op) in _SWAPS:
            yield "comparison", ast.Compare(left, [_SWAPS[type(op)]()], others)
        case ast.BinOp(left, op, right) if type(op) in _SWAPS:
            yield "operator", ast.BinOp(left, _SWAPS[type(op)](), right)
            yield "term", left
        case ast.BoolOp(op, values):
            for i in range(len(values)):
                rest = values[:i] + values[i + 1 :]
                yield "guard", ast.BoolOp(op, rest) if len(rest) > 1 else rest[0]
        case ast.Constant(int(n) | float(n)):
            yield "constant", ast.Constant(not n if isinstance(n, bool) else n + 1)


def python_mutants(file: str, text: str) -> list[Mutant]:
    lines = text.split("\n")

    def changes() -> Iterator[tuple[int, str, str, str]]:
        for node in ast.walk(ast.parse(text)):
            found = [(node, *variant) for variant in _variants(node)]
            if isinstance(node, ast.If) and isinstance(node.body[0], ast.Return | ast.Break):
                found.append((node.test, "guard", ast.Constant(False)))
            for old, kind, new in found:
                own = lines[old.lineno - 1 : old.end_lineno]
                head, tail = own[0][: old.col_offset], own[-1][old.end_col_offset :]
                yield old.lineno, kind, "\n".join(own), f"{head}({ast.unparse(new)}){tail}"

    return _named(file, sorted(changes()))


def _named(file: str, changes: Iterator[tuple[int, str, str, str]] | Sequence) -> list[Mutant]:
    seen, mutants = Counter[str](), []
    for line, kind, before, after in changes:
        key = " ".join([file, *before.split(), *after.split()])
        seen[key] += 1
        digest = hashlib.sha256(f"{key} {seen[key]}".encode()).hexdigest()
        mutants.append(Mutant(file, line, kind, before, after, digest[:8]))
    return mutants


def sampled(mutants: Sequence[Mutant], count: int, seed: int) -> list[Mutant]:
    """Two of every file, and then any. Edits to the files change little of the choice."""

    def rank(mutant: Mutant) -> str:
        return hashlib.sha256(f"{seed} {mutant.id}".encode()).hexdigest()

    ranked, taken = sorted(mutants, key=rank), Counter[str]()

    def is_spare(mutant: Mutant) -> bool:
        taken[mutant.file] += 1
        return taken[mutant.file] > 2

    return sorted(ranked, key=is_spare)[:count]
