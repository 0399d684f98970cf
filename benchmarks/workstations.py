"""Times networks on the paths that workstations run: Vulkan, OpenCL and older NVIDIA GPUs.

    python benchmarks/workstations.py [MODEL:BATCH ...] [--paths vulkan sm_89] [--tune] [--validate]

A path such as sm_89 runs that GPU's plan and PTX on this one. Each network and path prepares in a
process of its own. When all are ready they take turns at the GPU.
"""

import argparse
import multiprocessing
import statistics
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from older_gpus import OLDER_GPUS, imitate
from turns import own_cache, tuning_in_turn

import gpurt
from gpurt.runtime.introspection import loaded_plans
from gpurt.runtime.sample_inputs import generate_inputs

WORKLOADS = ["resnet50:1", "resnet50:32", "mobilenet_v2:32", "vit_b_16:32", "bert:32"]
WORKLOADS += ["long_encoder:1"]
PATHS = ["cuda", "sm_89", "vulkan", "opencl"]
REPEATS, WARM_UPS = 50, 10


def exported(workload: str, folder: Path) -> Path:
    name, batch = workload.split(":")
    if not (path := folder / f"{name}-{batch}.onnx").exists():
        import models

        models.export(name, int(batch), folder)
    return path


def milliseconds(sessions: list[gpurt.Session], feeds: dict[str, Any]) -> list[float]:
    """On the device, interleaved."""
    plans = [plan for session in sessions for plan in loaded_plans(session, feeds)]
    times: list[list[float]] = [[] for _ in plans]
    for _ in range(WARM_UPS + REPEATS):
        for own, plan in zip(times, plans, strict=True):
            plan.feed(feeds)
            own.append(1e3 * plan.plan.steps[0].backend.time(plan.replay))
    return [statistics.median(own[WARM_UPS:]) for own in times]


def measure(file: Path, path: str, options: argparse.Namespace, ready: Any, turn: Any) -> None:
    label, barriers_ahead = f"{file.stem:18} {path:7}", 3
    settings = {"backends": ["cuda" if path in OLDER_GPUS else path], "precision": "fp16"}
    try:
        if path in OLDER_GPUS:
            imitate(path)
        sessions = [gpurt.Session(file, **settings)]
        feeds = generate_inputs(sessions[0])
        sessions[0].run(feeds)
        barriers_ahead -= 1
        ready.wait()
        if options.tune:
            with tempfile.TemporaryDirectory() as cache, own_cache(cache), tuning_in_turn(turn):
                sessions.append(gpurt.Session(file, tune=True, **settings))
        barriers_ahead -= 1
        ready.wait()
        with turn:
            plain, *tuned = milliseconds(sessions, feeds)
        device = loaded_plans(sessions[0], feeds)[0].plan.steps[0].backend.info.name
        gain = "".join(f", tuned {x:.3f} ({x / plain:.3f}x)" for x in tuned)
        print(f"{label} {plain:.3f} ms{gain}, on {device}", flush=True)
        barriers_ahead -= 1
        ready.wait()
        if options.validate:
            result = gpurt.validate(file, feeds, quick=options.quick, **settings)
            print(f"{label} {result}", flush=True)
    except Exception:  # the others are still worth their results
        print(f"{label} FAILED\n{traceback.format_exc()}", flush=True)
        for _ in range(barriers_ahead):
            ready.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, metavar="MODEL:BATCH")
    choices = ["cuda", "vulkan", "opencl", *OLDER_GPUS]
    parser.add_argument("--paths", nargs="+", default=PATHS, choices=choices)
    parser.add_argument("--tune", action="store_true", help="also time tuned plans")
    parser.add_argument("--validate", action="store_true", help="also validate the untuned plans")
    parser.add_argument("--quick", action="store_true", help="validate without the input families")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "gpurt-models")
    options = parser.parse_args()
    count, context = (
        len(options.workloads) * len(options.paths),
        multiprocessing.get_context("spawn"),
    )
    with context.Manager() as manager, ProcessPoolExecutor(count, context) as pool:
        files = list(pool.map(exported, options.workloads, [options.folder] * count))
        shared = (options, manager.Barrier(count), manager.Lock())
        for future in [pool.submit(measure, x, y, *shared) for x in files for y in options.paths]:
            future.result()


if __name__ == "__main__":
    main()
