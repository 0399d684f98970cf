"""Long runs and large graphs: memory must not grow, and compiling must scale linearly.

python -m benchmarks.endurance [--backend cuda] [--runs 100000] [--loads 200]
"""

import argparse
import gc
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import gpurt

FEEDS = {"x": np.linspace(-1, 1, 8 * 16 * 16, dtype=np.float32).reshape(1, 8, 16, 16)}
NODES_PER_BLOCK = 4


def residual_network(blocks: int) -> gpurt.Graph:
    b, random = gpurt.GraphBuilder(), np.random.default_rng(0)
    x = b.input("x", FEEDS["x"].shape)
    for _ in range(blocks):
        filters = b.constant(random.normal(0, 0.1, (8, 8, 3, 3)).astype(np.float32))
        y = b.elementwise("add", b.conv(x, filters, padding="same"), x)
        x = b.pool("average", b.elementwise("tanh", y), (2, 2), padding="same")
    return b.build({"y": x})


def used_megabytes(backend: str) -> np.ndarray:
    """By this process, on the host (Linux only) and on NVIDIA's GPUs."""
    gc.collect()
    host = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
    device = np.nan
    if backend.startswith("cuda"):
        query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,nounits"]
        rows = (row.split(", ") for row in subprocess.check_output(query, text=True).splitlines())
        device = sum(int(size) << 20 for pid, size in rows if pid == str(os.getpid())) or np.nan
    return np.array([host, device]) / 1e6


def growth(action: Callable[[], None], times: int, backend: str) -> str:
    for _ in range(times // 10):  # until the allocators have settled
        action()
    before = used_megabytes(backend)
    for _ in range(times):
        action()
    host, device = used_megabytes(backend) - before
    return f"host {host:+.1f} MB" + ("" if np.isnan(device) else f", device {device:+.1f} MB")


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def show_memory(backend: str, runs: int, loads: int) -> None:
    graph = residual_network(2)
    session = gpurt.Session(graph, [backend])
    expected = session.run(FEEDS)["y"].tobytes()

    def run(session: gpurt.Session = session) -> None:
        if session.run(FEEDS)["y"].tobytes() != expected:
            sys.exit("a run gave other bits than the first")

    def load() -> None:
        with gpurt.Session(graph, [backend]) as fresh:
            run(fresh)

    print(f"{runs:,} runs, all with the same bits: {growth(run, runs, backend)}")
    print(f"{loads:,} loads and closes: {growth(load, loads, backend)}")


def show_scaling(backend: str) -> None:
    for nodes in (2_000, 20_000):
        graph = residual_network(nodes // NODES_PER_BLOCK)
        took = seconds(lambda graph=graph: gpurt.Session(graph, [backend]))
        print(f"compiling {nodes:,} nodes: {took:.1f} s")


def show_start_up() -> None:
    for arguments in (["-c", "import gpurt"], ["-m", "gpurt", "--help"]):
        command = [sys.executable, *arguments]
        best = min(seconds(lambda c=command: subprocess.check_output(c)) for _ in range(3))
        print(f"python {' '.join(arguments)}: {best:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default=gpurt.devices()[0].backend)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--loads", type=int, default=200)
    options = parser.parse_args()
    show_start_up()
    show_memory(options.backend, options.runs, options.loads)
    show_scaling(options.backend)


if __name__ == "__main__":
    main()
