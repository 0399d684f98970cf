"""Writes the figures of results.json into the performance page, the README and their charts.

    python -m benchmarks.results                    # after editing results.json
    python -m benchmarks.results figures.json       # first takes against_pytorch.py's --output

A page marks a table's place with `<!-- results: NAME -->` and `<!-- end -->`. Each section of
results.json has its `command`, `hardware` and `commit`, and may have `notes`. Its `rows` are a
table's cells, with the header first, or else against_pytorch.py's figures by workload.
"""

import argparse
import json
import re
import statistics
import subprocess
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.chart import chart
from benchmarks.overview import overview

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "benchmarks/results.json"
PAGES = (ROOT / "docs/reference/performance.md", ROOT / "README.md")
CHART = ROOT / "docs/reference/performance.svg"
OVERVIEW = ROOT / "docs/reference/overview.svg"
NETWORKS = {
    "resnet50": "ResNet-50",
    "mobilenet_v2": "MobileNetV2",
    "inception_v3": "Inception-v3",
    "vit_b_16": "ViT-B/16",
    "bert": "BERT-base",
    "convnext_tiny": "ConvNeXt-T",
    "efficientnet_b0": "EfficientNet-B0",
    "densenet121": "DenseNet-121",
}
# The sections that against_pytorch.py fills, with the peer that each is compared with.
PEERS = {"fp16": "compiled", "tf32": "graph", "fp32": "graph"}
_PLACE = re.compile(r"(<!-- results: ([\w-]+) -->\n).*?(?=<!-- end -->)", re.DOTALL)

Section = dict[str, Any]


def table(rows: Sequence[Sequence[object]]) -> str:
    header, *lines = ("| " + " | ".join(map(str, row)) + " |" for row in rows)
    return "\n".join([header, "|---" * len(rows[0]) + "|", *lines])


def by_batch(section: Section) -> dict[int, dict[str, dict[str, float]]]:
    batches: dict[int, dict[str, dict[str, float]]] = {}
    for workload, row in section["rows"].items():
        name, batch = workload.split(":")
        batches.setdefault(int(batch), {})[NETWORKS[name]] = row
    return batches


def against_pytorch(precision: str, section: Section) -> list[str]:
    peer, first = PEERS[precision], next(iter(section["rows"].values()))
    ours, theirs = f"{precision} gpurt", f"{precision} {peer}"
    times = [
        key for who in ("tuned", "graph", "compiled") if (key := f"{precision} {who}") in first
    ]
    errors = [key for key in (f"{ours} error", f"{theirs} error") if key in first]
    header = ["network", "batch", ours, *times, f"against {peer}", *errors]
    rows, means = [[key.removeprefix(f"{precision} ") for key in header]], []
    for batch, networks in by_batch(section).items():
        for name, row in networks.items():
            cells = [f"**{row[ours]:.3f}**", *(f"{row[key]:.3f}" for key in times)]
            cells += [f"{row[theirs] / row[ours]:.2f}x", *(f"{row[key]:.1e}" for key in errors)]
            rows.append([name, str(batch), *cells])
        mean = statistics.geometric_mean(row[theirs] / row[ours] for row in networks.values())
        means.append(f"{mean:.2f}x at batch {batch}")
    return [table(rows), _wrapped(f'Against "{peer}", the geometric mean is {", ".join(means)}.')]


def headline(section: Section) -> str:
    batches = by_batch(section)
    rows = [["network", "gpurt, batch 1", "`torch.compile`", "gpurt, batch 32", "`torch.compile`"]]
    for name in batches[1]:
        rows.append([name])
        for row in (batches[1][name], batches[32][name]):
            rows[-1] += [f"**{row['fp16 gpurt']:.2f}**", f"{row['fp16 compiled']:.2f}"]
    return table(rows)


def block(name: str, results: dict[str, Section]) -> str:
    if name == "headline":
        return headline(results["fp16"])
    section = results[name]
    command = f"```bash\n{section['command']}\n```"
    if not section["rows"]:
        return "No figures are recorded."
    figures = against_pytorch(name, section) if name in PEERS else [table(section["rows"])]
    origin = _wrapped(f"Hardware: {section['hardware']}. Commit: {section['commit']}. Command:")
    return "\n\n".join([*figures, *map(_wrapped, section.get("notes", ())), origin, command])


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 100, break_on_hyphens=False)


def generated(results: dict[str, Section]) -> dict[Path, str]:
    def filled(place: re.Match[str]) -> str:
        return f"{place[1]}\n{block(place[2], results)}\n\n"

    pages = {page: _PLACE.sub(filled, page.read_text("utf-8")) for page in PAGES}
    batches = by_batch(results["fp16"])
    return pages | {CHART: chart(batches), OVERVIEW: overview(batches, results)}


def take(results: dict[str, Section], figures: dict[str, dict[str, float]], commit: str) -> None:
    """Replaces the section of each precision that was measured, notes and all."""
    for precision, peer in PEERS.items():
        rows = {
            workload: {
                key: float(f"{x:.5g}") for key, x in row.items() if key.startswith(precision)
            }
            for workload, row in figures.items()
        }
        if not any(f"{precision} gpurt" in row for row in rows.values()):
            continue
        workloads = dict.fromkeys([*results[precision]["rows"], *rows])
        if missing := [w for w in workloads if f"{precision} {peer}" not in rows.get(w, ())]:
            raise SystemExit(f'the figures lack "{precision} {peer}" for {", ".join(missing)}')
        tuned = " --tune" * any(f"{precision} tuned" in row for row in rows.values())
        command = f"python benchmarks/against_pytorch.py --precision {precision}{tuned}"
        for note in results[precision].get("notes", ()):
            print(f"{precision}: dropped the note {note!r}")
        results[precision] |= {"command": command, "commit": commit, "rows": rows, "notes": []}


def as_json(value: Any, depth: int = 0) -> str:
    """With a table's row on one line, for editing."""
    if depth == 3 or not value or isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, dict):
        ends, items = "{}", [f"{json.dumps(k)}: {as_json(x, depth + 1)}" for k, x in value.items()]
    else:
        ends, items = "[]", [as_json(x, depth + 1) for x in value]
    return "\n".join([ends[0], textwrap.indent(",\n".join(items), "  "), ends[1]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="?", type=Path, help="from against_pytorch.py --output")
    parser.add_argument("--commit", default="HEAD", help="at which those were measured")
    options = parser.parse_args()
    results = json.loads(RESULTS.read_bytes())
    if options.figures:
        git = ["git", "rev-parse", "--short", options.commit]
        commit = subprocess.check_output(git, cwd=ROOT, text=True).strip()
        take(results, json.loads(options.figures.read_bytes()), commit)
    for path, text in {**generated(results), RESULTS: as_json(results) + "\n"}.items():
        path.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
