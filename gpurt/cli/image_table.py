"""The table of `gpurt run` on many images: a row for each, and its CSV."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpurt.cli.labels import SOFTMAX_NOTE, ranked, scores_among
from gpurt.errors import InputError, printable
from gpurt.ir.graph import ValueInfo
from gpurt.ir.types import is_float

Row = dict[str, Any]

_TOP = 5
_FORMULA_STARTS = ("=", "+", "-", "@")


def summary(outputs: Mapping[str, np.ndarray]) -> Row:
    """Of one image's outputs, as real numbers."""
    row: Row = {}
    for name, y in outputs.items():
        values = y.astype(np.float64) if is_float(y.dtype) else y
        with np.errstate(all="ignore"):
            for figure in ("argmax", "min", "mean", "max"):
                row[f"{name}.{figure}"] = getattr(values, figure)().item() if y.size else None
    return row


def classes(
    infos: Sequence[ValueInfo],
    outputs: Mapping[str, np.ndarray],
    labels: Sequence[str],
    notes: set[str],
) -> Row:
    """Likewise. It adds to the `notes` for the user."""
    name = scores_among(infos, outputs, labels).name
    if outputs[name].size != len(labels):
        raise InputError(f"the output {name!r} has several rows of scores for one image")
    best, is_softmax = ranked(outputs[name], labels, _TOP)
    notes.update([SOFTMAX_NOTE] * is_softmax)
    row: Row = {}
    for rank, found in enumerate(best, 1):
        cells = {"class": found["index"], "label": found["label"]}
        cells |= {figure: float(found[figure]) for figure in ("probability", "score")}
        row |= {f"{column}{rank if rank > 1 else ''}": x for column, x in cells.items()}
    return row


def as_csv(rows: Sequence[Row]) -> str:
    """Text is always quoted, so that it stays one cell whatever the reader's separator."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(map(_inert, rows[0] if rows else ["file"]))
    writer.writerows(map(_inert, row.values()) for row in rows)
    return text.getvalue()


def _inert(cell: object) -> object:
    """So that neither a terminal nor a spreadsheet acts on it."""
    if isinstance(cell, bool):
        return int(cell)
    if not isinstance(cell, str):
        return cell
    text = printable(cell).encode(errors="backslashreplace").decode()  # a name may not be UTF-8
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
