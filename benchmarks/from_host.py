"""Times models whose inputs and outputs are numpy arrays: one run, and streams of them.

    python benchmarks/models.py /tmp/models resnet50:32
    python benchmarks/from_host.py /tmp/models/resnet50-32.onnx --backends cuda opencl vulkan

The times are medians, in milliseconds a batch. The inputs take turns among a few batches, and
every way of running must give the same bits.
"""

import argparse
import functools
import statistics
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

import gpurt
from gpurt.backends.base import Precision
from gpurt.profiling.latency import device_seconds, devices_used
from gpurt.runtime.sample_inputs import generate_inputs

Arrays = dict[str, np.ndarray]
Way = Callable[[gpurt.Session, Sequence[Arrays]], Iterator[Arrays]]

BATCHES, ROUNDS, THREADS = 3, 5, 3


def in_turn(session: gpurt.Session, stream: Sequence[Arrays]) -> Iterator[Arrays]:
    return map(session.run, stream)


def streamed(session: gpurt.Session, stream: Sequence[Arrays]) -> Iterator[Arrays]:
    futures = deque[Future[Arrays]]()
    for feeds in stream:
        futures.append(session.run_async(feeds))
        while futures and futures[0].done():
            yield futures.popleft().result()
    yield from (future.result() for future in futures)


def on_threads(session: gpurt.Session, stream: Sequence[Arrays]) -> Iterator[Arrays]:
    with ThreadPoolExecutor(THREADS) as pool:
        yield from pool.map(session.run, stream)


def pinned(session: gpurt.Session, feeds: Arrays) -> Arrays:
    arrays = {name: session.empty(x.shape, x.dtype) for name, x in feeds.items()}
    for name, x in feeds.items():
        arrays[name][...] = x
    return arrays


def milliseconds(way: Way, session: gpurt.Session, batches: Sequence[Arrays], runs: int) -> float:
    stream, rounds = [batches[i % len(batches)] for i in range(runs)], []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        deque(way(session, stream), maxlen=0)
        rounds.append((time.perf_counter() - start) / runs)
    return 1e3 * statistics.median(rounds)


def measure(path: Path, backend: str, precision: Precision, runs: int) -> None:
    with gpurt.Session(path, [backend], precision) as session:
        plain = [generate_inputs(session, seed=seed) for seed in range(BATCHES)]
        direct = list(map(functools.partial(pinned, session), plain))
        expected = list(map(session.run, plain))
        ways = {
            "run": (in_turn, plain),
            "run from empty": (in_turn, direct),
            "run_async": (streamed, plain),
            "run_async from empty": (streamed, direct),
            f"run on {THREADS} threads": (on_threads, plain),
        }
        device = statistics.median(device_seconds(session, plain[0]) for _ in range(runs))
        figures = [f"device {1e3 * device:.3f}"]
        for name, (way, batches) in ways.items():
            for outputs, wanted in zip(way(session, batches * 3), expected * 3, strict=True):
                if any(outputs[y].tobytes() != wanted[y].tobytes() for y in wanted):
                    raise SystemExit(f"{path.name} on {backend}: {name} gives other results")
            figures.append(f"{name} {milliseconds(way, session, batches, runs):.3f}")
        print(f"{path.name} on {devices_used(session, plain[0])}, {precision or 'as stored'}")
        print(f"  {', '.join(figures)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--backends", nargs="+", default=["cuda"])
    parser.add_argument("--precision", choices=["fp16", "bf16", "tf32", "none"], default="fp16")
    parser.add_argument("--runs", type=int, default=60, help="in each stream")
    options = parser.parse_args()
    precision = None if options.precision == "none" else options.precision
    for path in options.models:
        for backend in options.backends:
            measure(path, backend, precision, options.runs)


if __name__ == "__main__":
    main()
