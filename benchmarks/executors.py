"""Times each model under the three executors, and shows which one is the default.

    python benchmarks/models.py /tmp/models inception_v3:1
    python benchmarks/executors.py /tmp/models/inception_v3-1.onnx --precision fp16

Times are by the device's clock, with the inputs on the device. The executors take turns.
"""

import argparse
import statistics
from pathlib import Path

import numpy as np

import gpurt
from gpurt.inspection.description import describe, plans_of_run
from gpurt.profiling.latency import device_seconds, devices_used
from gpurt.runtime.executors import EXECUTORS
from gpurt.runtime.sample_inputs import generate_inputs


def compare(path: Path, backend: str, precision: str | None, runs: int) -> None:
    default = gpurt.Session(path, [backend], precision)
    feeds = generate_inputs(default, {}, {}, 0)
    sessions = {
        name: gpurt.Session(path, [backend], precision, executor=name) for name in EXECUTORS
    }
    expected = sessions["linear"].run(feeds)
    samples: dict[str, list[float]] = {name: [] for name in sessions}
    for _ in range(runs):
        for name, session in sessions.items():
            samples[name].append(device_seconds(session, feeds))
    chosen = describe(plans_of_run(default, feeds))["executors"]
    print(f"{path.name} on {devices_used(default, feeds)}, {precision or 'as stored'}")
    for name, session in sessions.items():
        for output, array in session.run(feeds).items():
            np.testing.assert_array_equal(array, expected[output])
        plan = describe(plans_of_run(session, feeds))
        seconds, linear = (statistics.median(samples[key]) for key in (name, "linear"))
        print(
            f"  {name:9}{seconds * 1e3:9.3f} ms, {linear / seconds:.2f}x linear's speed, "
            f"arena {plan['arena_bytes'] / plan['peak_live_bytes']:.2f}x the peak"
            + (" (default)" if name in chosen else ""),
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--backend", default="cuda")
    parser.add_argument("--precision", choices=["fp16", "tf32"])
    parser.add_argument("--runs", type=int, default=60)
    options = parser.parse_args()
    for path in options.models:
        compare(path, options.backend, options.precision, options.runs)


if __name__ == "__main__":
    main()
