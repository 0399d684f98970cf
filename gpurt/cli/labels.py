"""Ranks a classifier's output."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpurt.cli.output import note
from gpurt.errors import InputError
from gpurt.ir.graph import ValueInfo
from gpurt.ir.types import format_shape, real_values

SOFTMAX_NOTE = "the probabilities are the softmax of the model's scores"

_ROUNDING = 0.25  # how far from 1 the sum of a thousand quantised probabilities may lie


def top_classes(
    infos: Sequence[ValueInfo], outputs: Mapping[str, np.ndarray], labels: Sequence[str], count: int
) -> list[dict[str, Any]]:
    """The best classes of the batch's first."""
    info = scores_among(infos, outputs, labels)
    batch = real_values(outputs[info.name], info.quantization).reshape(-1, len(labels))
    if len(batch) > 1:
        note(f"showing the first of {len(batch)} results")
    best, is_softmax = ranked(batch[0], labels, count)
    if is_softmax:
        note(SOFTMAX_NOTE)
    return best


def scores_among(
    infos: Sequence[ValueInfo], outputs: Mapping[str, np.ndarray], labels: Sequence[str]
) -> ValueInfo:
    """The first output that has one score a label."""
    fitting = [y for y in infos if _holds_scores(outputs[y.name].shape, len(labels))]
    if not fitting:
        listed = ", ".join(f"{name!r} is {format_shape(y.shape)}" for name, y in outputs.items())
        advice = ""
        if any(_holds_scores(y.shape, len(labels) - 1) for y in outputs.values()):
            advice = f". If the first, {labels[0]!r}, is a header or a background class, remove it"
        elif any(_holds_scores(y.shape, len(labels) + 1) for y in outputs.values()):
            advice = ". If the model has a background class, add a first line for it"
        raise InputError(
            f"there are {len(labels)} labels, but no output has that many scores: {listed}{advice}"
        )
    return fitting[0]


def ranked(
    scores: np.ndarray, labels: Sequence[str], count: int
) -> tuple[list[dict[str, Any]], bool]:
    """The best classes, and whether their probabilities took a softmax."""
    probabilities = scores = scores.reshape(-1).astype(np.float64)
    is_softmax = bool(scores.min() < 0 or scores.max() > 1 or abs(scores.sum() - 1) > _ROUNDING)
    if is_softmax:
        with np.errstate(invalid="ignore"):  # an infinite score gives NaN
            probabilities = np.exp(scores - scores.max())
        probabilities /= probabilities.sum()
    return [
        {"index": i, "label": labels[i], "score": scores[i], "probability": probabilities[i]}
        for i in np.argsort(-scores, kind="stable")[:count].tolist()
    ], is_softmax


def _holds_scores(shape: tuple[int, ...], classes: int) -> bool:
    sizes = [size for size in shape if size != 1]
    return sizes == [classes] or (0 not in sizes and sizes == [*shape[:1], classes])
