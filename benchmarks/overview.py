"""Draws the README's chart: gpurt's speed over its fastest peer's. results.py saves the drawing."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any

from benchmarks.chart import Networks

WIN, LOSS = "#1b6ca8", "#c0392b"
COLUMN, LABEL, DOUBLING, ROW = 350, 205, 17, 15  # pixels

Ratios = dict[str, float]
Table = Sequence[Sequence[str]]


def overview(batches: Mapping[int, Networks], results: Mapping[str, Any]) -> str:
    columns = [
        {"Fixed shapes": _fixed(batches)},
        {"Fixed shapes, other kinds": _kinds(results["kinds"]["rows"])},
        {
            "Changing shapes, with max_shapes": _changing(results["dynamic-shapes"]["rows"]),
            "Generation": _generation(results["generation"]["rows"]),
        },
    ]
    lines = max(sum(len(ratios) + 2 for ratios in panels.values()) for panels in columns)
    width, height = COLUMN * len(columns), ROW * (lines + 1)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="11">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
    ]
    for slot, panels in enumerate(columns):
        y = ROW
        for title, ratios in panels.items():
            parts += _panel(LABEL + 20 + COLUMN * slot, y, title, ratios)
            y += ROW * (len(ratios) + 2)
    return "\n".join([*parts, "</svg>\n"])


def _panel(x: int, top: int, title: str, ratios: Ratios) -> Iterator[str]:
    """Bars start at 1x, on a logarithmic scale."""
    yield f'<text x="{x}" y="{top + 4}" text-anchor="middle" font-weight="bold">{title}</text>'
    yield f'<path d="M{x} {top + ROW - 3}v{ROW * len(ratios) + 2}" stroke="#555"/>'
    for line, (name, ratio) in enumerate(ratios.items(), 1):
        y, colour = top + ROW * line, WIN if ratio >= 1 else LOSS
        left, right = sorted((x, x + round(DOUBLING * math.log2(ratio))))
        label = f"{ratio:.2f}x" if ratio < 10 else f"{ratio:.0f}x"
        yield f'<text x="{x - 12}" y="{y + 9}" text-anchor="end">{escape(name)}</text>'
        yield f'<rect x="{left}" y="{y}" width="{right - left}" height="11" fill="{colour}"/>'
        yield f'<text x="{right + 3}" y="{y + 9}" fill="{colour}">{label}</text>'


def _figure(cell: str) -> float:
    """The first in the cell. Any other is a worst case, or a slower peer's."""
    return float(re.findall(r"[\d.]+", cell)[0])


def _fixed(batches: Mapping[int, Networks]) -> Ratios:
    return {
        f"{name}, batch {batch}": min(row["fp16 graph"], row["fp16 compiled"]) / row["fp16 gpurt"]
        for batch in (1, 32)
        for name, row in batches[batch].items()
    }


def _kinds(table: Table) -> Ratios:
    return {row[0]: _figure(row[-1]) for row in table[1:]}


def _changing(table: Table) -> Ratios:
    (ours,) = (row for row in table if row[0] == "CUDA, `max_shapes`")
    peers = [row for row in table if "torch" in row[0].lower()]
    return {
        f"{table[0][new].partition(',')[0]}, {kind} shape": min(_figure(row[i]) for row in peers)
        / _figure(ours[i])
        for new in (1, 3)
        for i, kind in enumerate(("new", "seen"), new)
    }


def _generation(table: Table) -> Ratios:
    rows = {tuple(row[:3]): row for row in table[1:]}
    return {
        f"{shape}, {heading}": _figure(peer[i]) / _figure(rows[shape, weights, "CUDA"][i])
        for (shape, weights, who), peer in rows.items()
        if who == "`torch.compile`"
        for i, heading in enumerate(table[0])
        if heading.startswith(("token", "prompt"))
    }
