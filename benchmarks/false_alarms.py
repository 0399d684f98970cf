"""Validates generated graphs, whose kernels and rewrites are sound: any failure is a false alarm.

python -m benchmarks.false_alarms --graphs 1000 --backend cpu --jobs 16
"""

import argparse
import functools
import logging
import multiprocessing
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import gpurt
from tests.differential.models import generate
from tests.random_graphs import RandomGraph

ALARM = "false alarms"


def outcome(seed: int, backend: str) -> tuple[str, str]:
    """Three graphs in four are the rewrites' patterns, with their data at the ends of the range."""
    options: dict[str, Any] = {"backends": list(dict.fromkeys([backend, "cpu"]))}
    if seed % 4 == 3:
        drawn: Any = RandomGraph(seed)  # type: ignore[no-untyped-call]
        model, feeds = drawn.graph, drawn.feeds
        options["precision"] = (None, "fp16", "tf32")[seed % 3]
    else:
        model, feeds = generate(seed - seed // 4)  # type: ignore[no-untyped-call]
    try:
        validation = gpurt.validate(model, feeds, **options)
    except gpurt.ModelError:  # some near misses are malformed; tests.differential judges refusals
        return "that are refused", ""
    faults = [x.fault for x in (*validation.steps, *validation.rewrites) if x.fault]
    if validation.ok:
        return "passed", ""
    # These two verdicts are about the model and its data, and numpy has the same values.
    if faults and all(fault.kind == "fp16 overflow" for fault in faults):
        return "whose values are beyond fp16", ""
    if not faults and all(y.fault is None or y.fault.kind == "NaN" for y in validation.outputs):
        return "that make NaN of finite inputs", ""
    return ALARM, f"seed {seed}: {validation}"


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.false_alarms", description=__doc__)
    parser.add_argument("--graphs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="the first graph's")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    options = parser.parse_args()
    seeds, counts = range(options.seed, options.seed + options.graphs), Counter({ALARM: 0})
    with ProcessPoolExecutor(
        options.jobs, multiprocessing.get_context("spawn"), logging.disable
    ) as pool:
        for kind, verdict in pool.map(functools.partial(outcome, backend=options.backend), seeds):
            counts[kind] += 1
            if verdict:
                print(verdict, flush=True)
            if counts.total() % 100 == 0 or counts.total() == len(seeds):
                shown = ", ".join(f"{count} {kind}" for kind, count in counts.items())
                print(f"{counts.total()} graphs on {options.backend}: {shown}", flush=True)
    return int(counts[ALARM] > 0)


if __name__ == "__main__":
    sys.exit(main())
