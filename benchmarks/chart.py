"""Draws the fp16 times of against_pytorch.py as bars, in SVG. results.py saves the drawing."""

from collections.abc import Iterator, Mapping

CONTENDERS = {
    "fp16 gpurt": ("gpurt", "#1b6ca8"),
    "fp16 compiled": ("torch.compile in a CUDA graph", "#e08a1e"),
    "fp16 graph": ("PyTorch in a CUDA graph", "#b0b0b0"),
}
PANEL, LABEL, LONGEST, BAR, ROW, TOP = 320, 100, 180, 11, 42, 56  # pixels

Networks = Mapping[str, Mapping[str, float]]


def chart(batches: Mapping[int, Networks]) -> str:
    width, height = PANEL * max(len(batches), 3), TOP + ROW * max(map(len, batches.values()))
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="11">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
    ]
    for slot, (label, colour) in enumerate(CONTENDERS.values()):
        parts += _bar(BAR + 220 * slot, 8, BAR, colour, label)
    for slot, (batch, networks) in enumerate(batches.items()):
        parts += _panel(LABEL + PANEL * slot, batch, networks)
    return "\n".join([*parts, "</svg>\n"])


def _panel(x: int, batch: int, networks: Networks) -> Iterator[str]:
    yield f'<text x="{x}" y="{TOP - 10}" font-weight="bold">batch {batch}, in ms</text>'
    scale = LONGEST / max(row.get(key, 0) for row in networks.values() for key in CONTENDERS)
    for line, (name, row) in enumerate(networks.items()):
        y = TOP + ROW * line
        yield f'<text x="{x - 6}" y="{y + 2 * BAR - 2}" text-anchor="end">{name}</text>'
        for slot, (key, (_, colour)) in enumerate(CONTENDERS.items()):
            if ms := row.get(key):
                yield from _bar(x, y + BAR * slot, round(ms * scale), colour, f"{ms:.2f}")


def _bar(x: int, y: int, length: int, colour: str, label: str) -> Iterator[str]:
    yield f'<rect x="{x}" y="{y}" width="{length}" height="{BAR - 1}" fill="{colour}"/>'
    yield f'<text x="{x + length + 4}" y="{y + BAR - 2}">{label}</text>'
