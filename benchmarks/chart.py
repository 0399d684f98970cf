"""Draws the fp16 figures that against_pytorch.py saved with --output. It needs matplotlib.

python benchmarks/chart.py figures.json docs/performance.png
"""

import json
import sys
from pathlib import Path

from matplotlib import pyplot

CONTENDERS = {
    "fp16 gpurt": ("gpurt", "#1b6ca8"),
    "fp16 compiled": ("torch.compile in a CUDA graph", "#e08a1e"),
    "fp16 graph": ("PyTorch in a CUDA graph", "#b0b0b0"),
}


def draw(results: dict[str, dict[str, float]], path: Path) -> None:
    batches = sorted({int(workload.split(":")[1]) for workload in results})
    figure, panels = pyplot.subplots(
        1, len(batches), figsize=(12, 3.6), layout="constrained", squeeze=False
    )
    for panel, batch in zip(panels[0], batches, strict=True):
        rows = {w.split(":")[0]: row for w, row in results.items() if w.endswith(f":{batch}")}
        for slot, (key, (label, colour)) in enumerate(CONTENDERS.items()):
            places = [line + 0.27 * (slot - 1) for line in range(len(rows))]
            bars = panel.barh(
                places, [row[key] for row in rows.values()], 0.27, color=colour, label=label
            )
            panel.bar_label(bars, fmt="%.2f", fontsize=7, padding=2)
        panel.set_yticks(range(len(rows)), list(rows))
        panel.set(title=f"batch {batch}", xlabel="ms; less is better")
        panel.invert_yaxis()
        panel.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *panels[0, 0].get_legend_handles_labels(),
        loc="outside upper center",
        ncols=3,
        frameon=False,
    )
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    draw(json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2]))
