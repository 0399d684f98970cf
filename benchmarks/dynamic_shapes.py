"""What changing shapes cost at fp16, over 200 random requests to BERT-base and to ResNet-50.

python benchmarks/dynamic_shapes.py --backend cuda --backend vulkan --peers

Each request is waited for. On CUDA its arrays are on the device, and elsewhere they are numpy's.
"""

import argparse
import dataclasses
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cupy
import models
import numpy as np
import torch

import gpurt
from gpurt.frontends.loader import load_program
from gpurt.ops.program import Program
from gpurt.runtime.introspection import loaded_plans

REQUESTS, REPEATS = 200, 40
LARGEST = {"bert": (8, 256), "resnet50": (1, 3, 640, 640)}
SMALLEST = {"bert": (1, 8), "resnet50": (1, 3, 160, 160)}

Feeds = dict[str, Any]


def requests(name: str) -> list[Feeds]:
    """No two have the same shape."""
    random, shapes = np.random.default_rng(0), {}
    while len(shapes) < REQUESTS:
        shapes[tuple(random.integers(SMALLEST[name], LARGEST[name], endpoint=True))] = None
    if name != "bert":
        return [{"x": random.standard_normal(shape, np.float32)} for shape in shapes]
    ids = (random.integers(1000, 30000, shape) for shape in shapes)
    return [{"input_ids": x, "attention_mask": np.ones_like(x)} for x in ids]


def latencies(run: Callable[[Feeds], object], stream: Sequence[Feeds]) -> str:
    """New: each request, the first time. Repeated: at once again. Seen: the whole stream again."""

    def timed(feeds: Feeds) -> float:
        start = time.perf_counter()
        run(feeds)
        cupy.cuda.runtime.deviceSynchronize()
        return 1e3 * (time.perf_counter() - start)

    cupy.cuda.runtime.deviceSynchronize()  # the first call creates a context
    new, repeated = zip(*((timed(feeds), timed(feeds)) for feeds in stream), strict=True)
    rows = {"new": new, "repeated": repeated, "seen": list(map(timed, stream))}
    return ", ".join(f"{key} {np.median(ms):.3f} ({max(ms):.2f})" for key, ms in rows.items())


def against_own_plans(
    session: gpurt.Session, program: Program, backend: str, stream: Sequence[Feeds]
) -> str:
    """The device's time with a class's plan, over that with a plan for the shape alone."""
    ratios, errors = [], []
    for feeds in stream:
        inputs = [dataclasses.replace(x, shape=feeds[x.name].shape) for x in program.inputs]
        with gpurt.Session(dataclasses.replace(program, inputs=inputs), [backend], "fp16") as own:
            ours, theirs = (x.run(feeds)["y"] for x in (session, own))
            errors.append(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))
            plans = [loaded_plans(x, feeds)[0] for x in (session, own)]
            times: list[list[float]] = [[], []]
            for _ in range(REPEATS):
                for plan, samples in zip(plans, times, strict=True):
                    plan.feed(feeds)
                    samples.append(plan.plan.backends[backend].time(plan.replay))
            ratios.append(statistics.median(times[0]) / statistics.median(times[1]))
    listed = " ".join(f"{ratio:.2f}" for ratio in ratios)
    return f"{statistics.geometric_mean(ratios):.3f}x ({listed}); differ by {np.max(errors):.1e}"


def measure(name: str, path: Path, backend: str, options: argparse.Namespace) -> None:
    stream, program = requests(name), load_program(path)
    given = stream
    if backend == "cuda":
        given = [{key: cupy.asarray(x) for key, x in feeds.items()} for feeds in stream]
    start = time.perf_counter()
    largest = dict.fromkeys(stream[0], LARGEST[name])
    with gpurt.Session(program, [backend], "fp16", max_shapes=largest) as session:
        segments, seconds = session._open_runner().segments, time.perf_counter() - start
        title, at_load = f"{name} on {backend}", segments.plans_built
        print(f"{title}: {segments.compiler.backends[backend].info.name}")
        print(f"{title}, max_shapes: {at_load} plans in {seconds:.1f} s")
        print(f"{title}, max_shapes: {latencies(session.run, given)}")
        print(f"{title}, max_shapes: {segments.plans_built - at_load} plans in runs", flush=True)
        if options.own_plans:
            ratio = against_own_plans(session, program, backend, stream[: options.own_plans])
            print(f"{title}, against own plans: {ratio}", flush=True)
    if options.lazy:
        with gpurt.Session(program, [backend], "fp16") as session:
            print(f"{title}, no max_shapes: {latencies(session.run, given)}")
            print(f"{title}, no max_shapes: {session._open_runner().segments.plans_built} plans")


@torch.no_grad()
def measure_peers(name: str) -> None:
    model = models.network(name).to("cuda", torch.float16, memory_format=torch.channels_last)
    stream = [{k: torch.from_numpy(x).cuda() for k, x in feeds.items()} for feeds in requests(name)]
    if name != "bert":
        stream = [
            {"x": x["x"].to(torch.float16, memory_format=torch.channels_last)} for x in stream
        ]
    compiled = torch.compile(model, dynamic=True)
    for feeds in {len(next(iter(x.values()))) == 1: x for x in stream}.values():
        compiled(**feeds)  # at load, as with max_shapes. A batch of 1 is compiled apart
    # Eager goes first, so the compiled model finds cuDNN's plans for these shapes already made.
    for who, run in (("eager", model), ("compiled", compiled)):
        print(f"{name}, PyTorch {who}: {latencies(lambda x, f=run: f(**x), stream)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(LARGEST))
    parser.add_argument("--backend", action="append", default=[])
    parser.add_argument("--own-plans", type=int, default=12, help="shapes to compare with them")
    parser.add_argument("--lazy", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--peers", action="store_true", help="also time PyTorch")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "gpurt-models")
    options = parser.parse_args()
    print("ms: the median, and the worst in brackets")
    for name in options.networks:
        for backend in options.backend or ([] if options.peers else ["cuda"]):
            measure(name, models.export(name, 0, options.folder), backend, options)
        if options.peers:
            measure_peers(name)


if __name__ == "__main__":
    main()
