"""Times the measured schedule beside each single backend, from numpy to numpy.

    python benchmarks/scheduler.py --backend opencl --backend cpu            # the built-in networks
    python benchmarks/scheduler.py model.onnx --backend cuda --backend opencl --backend cpu

The sessions take turns, and each time is a lower quartile, since other programs only add to it.
It exits with 1 if a measured schedule is more than 5% slower than the best single backend.
"""

import argparse
import itertools
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np

import gpurt
from gpurt.inspection.description import describe, plans_of_run
from gpurt.ir.graph import Operand
from gpurt.profiling.latency import end_to_end_seconds
from gpurt.runtime.sample_inputs import generate_inputs

TOLERATED = 1.05
FEWEST_SAMPLES, FEWEST_SECONDS, RUNS_PER_TURN = 24, 3, 2


def weights(*shape: int) -> np.ndarray:
    values = np.random.default_rng(shape).standard_normal(shape, np.float32)
    return values * float(2 / np.prod(shape[1:])) ** 0.5


def convmixer(width: int = 256, blocks: int = 8, window: int = 9) -> gpurt.Graph:
    """ConvMixer-256/8, as for CIFAR-10 (Trockman and Kolter, 2022), with seeded weights."""
    b = gpurt.GraphBuilder()

    def layer(x: Operand, depth: int, size: int) -> Operand:
        w, bias = b.constant(weights(width, depth, size, size)), b.constant(weights(width) / 10)
        y = b.elementwise("gelu", b.conv(x, w, bias, padding="same", groups=x.shape[1] // depth))
        scale, shift = (b.constant(weights(width, 1, 1) / 10 + mean) for mean in (0.7, 0.0))
        return b.elementwise("add", b.elementwise("mul", y, scale), shift)  # its batch norm

    y = layer(b.input("x", (1, 3, 32, 32)), 3, 1)
    for _ in range(blocks):
        y = layer(b.elementwise("add", y, layer(y, 1, window)), width, 1)
    y = b.reshape(b.reduce("mean", y, (2, 3)), (1, -1))
    return b.build({"y": b.matmul(y, b.constant(weights(10, width).T))})


def mobilenet_v1(side: int = 224) -> gpurt.Graph:
    """With seeded weights."""
    b = gpurt.GraphBuilder()
    layers = [(32, 3, 3, 2, 1)]  # filters, their depth, window, stride, groups
    for depth in (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024):
        before = layers[-1][0]
        layers += [
            (before, 1, 3, 2 if 64 < depth != before else 1, before),
            (depth, before, 1, 1, 1),
        ]
    y = b.input("x", (1, 3, side, side))
    for filters, depth, window, stride, groups in layers:
        w, bias = b.constant(weights(filters, depth, window, window)), weights(filters) / 10
        y = b.conv(y, w, b.constant(bias), strides=(stride,) * 2, padding="same", groups=groups)
        y = b.elementwise("relu", y)
    y = b.reshape(b.reduce("mean", y, (2, 3)), (1, -1))
    return b.build({"y": b.matmul(y, b.constant(weights(1000, 1024).T))})


def compare(name: str, model: Path | gpurt.Graph, backends: list[str]) -> bool:
    sessions = {backend: gpurt.Session(model, [backend]) for backend in backends}
    measured = sessions["measured"] = gpurt.Session(model, backends, scheduler="measured")
    feeds = generate_inputs(measured, {}, {}, 0)
    expected = sessions[backends[-1]].run(feeds)
    for output, array in measured.run(feeds).items():
        error = np.linalg.norm(array.astype(float) - expected[output])
        assert error <= 2e-2 * np.linalg.norm(expected[output].astype(float)), output
    samples: dict[str, list[float]] = {key: [] for key in sessions}
    deadline = time.perf_counter() + FEWEST_SECONDS
    # In every order, because a session runs faster after one that has the same kernels.
    for order in itertools.cycle(itertools.permutations(sessions.items())):
        if len(samples["measured"]) >= FEWEST_SAMPLES and time.perf_counter() > deadline:
            break
        for key, session in order:
            session.run(feeds)
            samples[key] += [end_to_end_seconds(session, feeds) for _ in range(RUNS_PER_TURN)]
    ms = {key: 1e3 * float(np.quantile(times, 0.25)) for key, times in samples.items()}
    ratio = ms["measured"] / min(ms[backend] for backend in backends)
    steps = describe(plans_of_run(measured, feeds))["steps"]
    shares = Counter(step["backend"] for step in steps if step["variant"] != "transfer")
    times = ", ".join(f"{key} {value:.3f}" for key, value in ms.items())
    print(f"{name}: {times} ms; {ratio:.2f}x the best single; steps {dict(shares)}", flush=True)
    return ratio <= TOLERATED


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--backend", action="append", required=True)
    options = parser.parse_args()
    print(*(f"{info.backend}: {info.name}" for info in gpurt.devices()), sep="\n")
    models = {path.name: path for path in options.models} or {
        "ConvMixer-256/8": convmixer(),
        "MobileNetV1": mobilenet_v1(),
    }
    results = [compare(name, model, options.backend) for name, model in models.items()]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
