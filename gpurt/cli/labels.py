"""Reads class names, and ranks a classifier's output."""

import csv
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpurt.cli.output import note
from gpurt.errors import InputError
from gpurt.ir.graph import ValueInfo
from gpurt.ir.types import format_shape, real_values

_NUMBERED = re.compile(r"([0-9]{1,9})(?:\s*[:,;]\s*|\.?\s+)(\S.*)")
_ROUNDING = 0.25  # how far from 1 the sum of a thousand quantised probabilities may lie


def read_labels(path: Path) -> list[str]:
    """From lines, numbered or not, or from JSON: a list, an object by index or a model's config."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        labels = {".json": _from_json, ".csv": _from_csv}.get(path.suffix.lower(), _from_lines)(
            text
        )
    except OSError as error:
        raise InputError(f"cannot read the labels {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"cannot read the labels {path}: {error}; save them as UTF-8") from None
    except (ValueError, csv.Error) as error:
        raise InputError(f"cannot read the labels {path}: {error}; give one a line") from None
    if not labels:
        raise InputError(f"{path} holds no labels")
    return labels


def _from_lines(text: str) -> list[str]:
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    numbered = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    by_index = {int(match[1]): match[2] for match in numbered}
    # Otherwise the numbers belong to the names, as in "20 km/h" and "30 km/h".
    is_numbered = len(by_index) == len(lines) and min(by_index, default=0) <= 1
    return _in_order(by_index) if is_numbered else lines


def _from_csv(text: str) -> list[str]:
    rows = csv.reader(text.split("\n"))
    return _from_lines("\n".join(",".join(filter(None, row)) for row in rows))


def _from_json(text: str) -> list[str]:
    found = json.loads(text)
    if isinstance(found, dict):
        found = found.get("id2label", found)
    if isinstance(found, dict):
        found = _in_order({int(index): name for index, name in found.items()})
    if not isinstance(found, list):
        raise ValueError("it has no list of names")
    return [" ".join(map(str, name)) if isinstance(name, list) else str(name) for name in found]


def _in_order(by_index: Mapping[int, str]) -> list[str]:
    """Numbering may start at 0 or at 1."""
    first = min(by_index, default=0)
    for index in range(first, first + len(by_index)):
        if index not in by_index:
            raise ValueError(f"the numbering skips {index}")
    return [by_index[index] for index in sorted(by_index)]


def top_classes(
    infos: Sequence[ValueInfo], outputs: Mapping[str, np.ndarray], labels: Sequence[str], count: int
) -> list[dict[str, Any]]:
    """The best classes of the first output that has one score a label, for the batch's first."""
    fitting = [y for y in infos if _holds_scores(outputs[y.name].shape, len(labels))]
    if not fitting:
        listed = ", ".join(f"{name!r} is {format_shape(y.shape)}" for name, y in outputs.items())
        raise InputError(
            f"there are {len(labels)} labels, but no output has that many scores: {listed}. "
            "If the counts differ by one, add or remove a first line for the background class"
        )
    info = fitting[0]
    batch = real_values(outputs[info.name], info.quantization).reshape(-1, len(labels))
    if len(batch) > 1:
        note(f"showing the first of {len(batch)} results")
    probabilities = scores = batch[0].astype(np.float64)
    if scores.min() < 0 or scores.max() > 1 or abs(scores.sum() - 1) > _ROUNDING:
        note("the probabilities are the softmax of the model's scores")
        probabilities = np.exp(scores - scores.max())
        probabilities /= probabilities.sum()
    return [
        {"index": i, "label": labels[i], "score": scores[i], "probability": probabilities[i]}
        for i in np.argsort(-scores, kind="stable")[:count].tolist()
    ]


def _holds_scores(shape: tuple[int, ...], classes: int) -> bool:
    sizes = [size for size in shape if size != 1]
    return sizes == [classes] or (0 not in sizes and sizes == [*shape[:1], classes])
