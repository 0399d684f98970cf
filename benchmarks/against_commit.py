"""Times this tree beside an earlier one, in turns, so that a drifting clock affects both alike.

    git worktree add /tmp/released dfeff49
    python benchmarks/against_commit.py /tmp/released MODEL.onnx... [--backend vulkan]

Each tree runs each model in a process of its own. Times are medians, in milliseconds at fp16: on
the device, and from numpy to numpy. Ratios are this tree's time over the earlier one's.
"""

import argparse
import functools
import importlib
import multiprocessing
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).parent.parent
WARM_UPS, REPEATS = 3, 10


@functools.cache
def loaded(tree: Path, model: Path, backend: str) -> tuple[Any, Any, dict[str, np.ndarray]]:
    """The tree's module that times runs, a session, and its inputs."""
    sys.path.insert(0, str(tree))
    gpurt = importlib.import_module("gpurt")
    if not Path(str(gpurt.__file__)).is_relative_to(tree):
        raise SystemExit(f"{tree} holds no gpurt")
    package = "tools" if (tree / "gpurt/tools/latency.py").exists() else "profiling"
    session, random = gpurt.Session(model, [backend], "fp16"), np.random.default_rng(0)
    feeds = {
        x.name: random.standard_normal(x.shape).astype(x.dtype)
        if x.dtype.kind == "f"
        else np.ones(x.shape, x.dtype)
        for x in session.inputs
    }
    return importlib.import_module(f"gpurt.{package}.latency"), session, feeds


def prepare(tree: Path, model: Path, backend: str) -> str:
    latency, session, feeds = loaded(tree, model, backend)
    session.run(feeds)
    return str(latency.devices_used(session, feeds))


def milliseconds(tree: Path, model: Path, backend: str) -> list[float]:
    latency, session, feeds = loaded(tree, model, backend)
    measures = (latency.device_seconds, latency.end_to_end_seconds)
    times = [[x(session, feeds) for _ in range(WARM_UPS + REPEATS)] for x in measures]
    return [1e3 * statistics.median(own[WARM_UPS:]) for own in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("earlier", type=Path, help="a checkout of the earlier commit")
    parser.add_argument("models", nargs="+", type=Path, help="of fixed shapes")
    parser.add_argument("--backend", default="cuda")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    trees, context = (
        (options.earlier.resolve(), HERE.resolve()),
        multiprocessing.get_context("spawn"),
    )
    pairs = {
        model: [(ProcessPoolExecutor(1, context), (x, model, options.backend)) for x in trees]
        for model in options.models
    }
    preparing = [pool.submit(prepare, *job) for pair in pairs.values() for pool, job in pair]
    print("On", ", ".join({future.result() for future in preparing}))
    for model, pair in pairs.items():
        rounds = [
            [pool.submit(milliseconds, *job).result() for pool, job in pair]
            for _ in range(options.rounds)
        ]
        figures = [f"{a:.3f} to {b:.3f} ({b / a:.3f}x)" for a, b in np.median(rounds, 0).T]
        print(f"{model.name}: device {figures[0]}, from numpy {figures[1]}", flush=True)


if __name__ == "__main__":
    main()
