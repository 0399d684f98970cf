"""Reads class names, in the order of their indices if the file has any."""

import contextlib
import csv
import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from gpurt.cli.output import note
from gpurt.errors import InputError

_INDEX = re.compile(r"([0-9]{1,9})(?:[.,]0+)?")
_INDEX_FIRST = re.compile(r"([0-9]{1,9})(?:\s*:\s*|\.?\s+)(\S.*)")
_INDEX_LAST = re.compile(r"(.*[^\s:=])(?:\s*[:=]\s*|\s+)([0-9]{1,9})")
_TITLES = "id|idx|index|name|label|class|category|display|description"
_HEADER = re.compile(rf"\W*(({_TITLES})(e?s)?[\W_]*)+", re.IGNORECASE)
_NAME_TITLE = re.compile("name|label|description", re.IGNORECASE)


def read_labels(path: Path) -> list[str]:
    """From lines or a table, or from JSON: a list, an object or a model's config."""
    try:
        text, suffix = path.read_text(encoding="utf-8-sig"), path.suffix.lower()
        labels = _from_json(text) if suffix == ".json" else _from_text(text, suffix)
    except OSError as error:
        raise InputError(f"cannot read the labels {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"cannot read the labels {path}: {error}; save them as UTF-8") from None
    except (ValueError, csv.Error, RecursionError) as error:
        raise InputError(f"cannot read the labels {path}: {error}; give one a line") from None
    if not labels:
        raise InputError(f"{path} holds no labels")
    return labels


def _from_text(text: str, suffix: str) -> list[str]:
    lines = [line for line in text.split("\n") if line.strip()]
    filled = [f"{line}\n" for line in lines if line.strip(" \t,;")]
    for delimiter in "\t;,":
        with contextlib.suppress(csv.Error):  # then it is no table
            rows = list(csv.reader(filled, delimiter=delimiter))
            if labels := _from_table(rows, " " if delimiter == "\t" else delimiter):
                return labels
    if suffix in (".csv", ".tsv"):
        lines = [",".join(filter(None, row)) for row in csv.reader(filled)]
    lines = [line.strip() for line in lines]
    has_header = len(lines) > 1 and _HEADER.fullmatch(lines[0])
    if labels := _from_numbered_lines(lines[1:] if has_header else lines):
        return labels
    if has_header and suffix in (".csv", ".tsv"):
        note(f"the labels' first line, {lines[0]!r}, is taken as a header")
        return lines[1:]
    return lines


def _from_table(rows: Sequence[Sequence[str]], joint: str) -> list[str] | None:
    """None if no column numbers the rows. A title and a header may stand above them."""
    cells, columns, problem = [_trimmed(row) for row in rows], [], None
    # A name may hold the delimiter unquoted, so the last column is not always the same one.
    for column in (*range(max(map(len, cells), default=0)), -1):
        found = [
            _INDEX.fullmatch(row[column].strip()) if len(row) > max(column, 1) else None
            for row in cells
        ]
        indices = [int(match[1]) for match in found if match]
        start = next((i for i, match in enumerate(found) if match), 0)
        if not indices or min(indices) > 1 or 2 * len(indices) <= len(rows) - start:
            continue
        if start and (len(indices) < 2 or len(cells[start - 1]) < 2):
            start = 0  # what stands above is no header, but more names
            if 2 * len(indices) <= len(rows):
                continue
        try:
            if missing := [
                row for row, at in zip(cells[start:], found[start:], strict=True) if not at
            ]:
                raise ValueError(f"{joint.join(missing[0])!r} has no index, unlike the others")
            columns.append((column, start, _order_of(indices)))
        except ValueError as error:
            problem = problem or error
    if not columns:
        if problem:
            raise problem
        return None
    _, start, order = columns[0]
    if any(other[1:] != (start, order) for other in columns):
        raise ValueError("it has two columns of indices, which disagree")
    header, numbered = cells[start - 1] if start else [], [column for column, _, _ in columns]
    return [joint.join(_name_cells(cells[start + i], header, numbered)).strip() for i in order]


def _name_cells(row: Sequence[str], header: Sequence[str], numbered: list[int]) -> Sequence[str]:
    """Those that the header calls names, or else all but the indices."""
    indices = {column % len(row) for column in numbered}
    rest = [i for i, cell in enumerate(row) if cell and i not in indices]
    titled = [i for i in rest if len(row) <= len(header) and _NAME_TITLE.search(header[i])]
    return [row[i] for i in titled or rest] or row[-1:]


def _trimmed(row: Sequence[str]) -> Sequence[str]:
    """Without the empty cells with which a spreadsheet ends a row."""
    return row[: max((i + 1 for i, cell in enumerate(row) if cell.strip()), default=0)]


def _from_numbered_lines(lines: Sequence[str]) -> list[str] | None:
    """None if the numbers belong to the names, as in "20 km/h", or "digit 1" and "digit 0"."""
    first = {int(m[1]): m[2] for line in lines if (m := _INDEX_FIRST.fullmatch(line))}
    if len(first) == len(lines) and min(first, default=0) <= 1:
        return _in_order(first)
    last = {int(m[2]): m[1] for line in lines if (m := _INDEX_LAST.fullmatch(line))}
    is_numbered = len(last) == len(lines) > 1 and min(last) <= 1
    return _in_order(last) if is_numbered and 2 * len({*last.values()}) > len(lines) + 1 else None


def _from_json(text: str) -> list[str]:
    found = json.loads(text)
    if isinstance(found, dict):
        found = found.get("id2label", found.get("label2id", found))
    if isinstance(found, dict):
        if all(isinstance(index, int) for index in found.values()) and not all(
            map(str.isdecimal, found)
        ):
            names = list(found)
            return [names[i] for i in _order_of(list(found.values()))]
        found = _in_order({int(index): name for index, name in found.items()})
    if not isinstance(found, list):
        raise ValueError("it has no list of names")
    entries = [[x[key] for key in sorted(x)] if isinstance(x, dict) else x for x in found]
    rows = [list(map(str, x)) if isinstance(x, list) else [str(x)] for x in entries]
    return _from_table(rows, " ") or list(map(" ".join, rows))


def _in_order(by_index: dict[int, str]) -> list[str]:
    names = list(by_index.values())
    return [names[i] for i in _order_of(list(by_index))]


def _order_of(indices: Sequence[int]) -> list[int]:
    """The rows by their indices. Numbering may start at 0 or at 1."""
    counts, first = Counter(indices), min(indices, default=0)
    for index in range(first, first + len(indices)):
        if counts[index] != 1:
            fault = f"has {index} twice" if counts[index] else f"skips {index}"
            raise ValueError(f"the numbering {fault}")
    return sorted(range(len(indices)), key=indices.__getitem__)
