"""Measures how loading scales with a model's size, what a loop costs, and what real loads cost.

    python benchmarks/scaling.py --backend cuda bert:1 resnet50:1 MODEL.onnx

Generated models are timed from the file to the first result, in CPU time, at two sizes. Each given
model is loaded in fresh processes, with its kernels in the cache and after an empty session.
Its memory is the process's anonymous memory, without the mapped file (Linux only).
"""

import argparse
import cProfile
import gc
import multiprocessing
import pstats
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import onnx
import onnx.parser

import gpurt
from gpurt.frontends.loader import load_program
from gpurt.runtime.sample_inputs import generate_inputs


def model(inputs: list[str], outputs: list[str], nodes: list[str]) -> onnx.ModelProto:
    """Inputs whose names start with c are conditions."""
    takes, gives = (
        ", ".join(f"bool {x}" if x[0] == "c" else f"float[4,16] {x}" for x in names)
        for names in (inputs, outputs)
    )
    header = '<ir_version: 9, opset_import: ["": 17]>'
    return onnx.parser.parse_model(f"{header} g ({takes}) => ({gives}) {{ {' '.join(nodes)} }}")


def softmaxes(n: int) -> list[str]:
    """A chain from x0, which does not fuse."""
    return [f"x{i + 1} = Softmax(x{i})" for i in range(n)]


def chain(n: int) -> onnx.ModelProto:
    return model(["x0"], [f"x{n}"], softmaxes(n))


def branches(n: int) -> onnx.ModelProto:
    nodes = [f"a{i} = Softmax(x) b{i} = Softmax(a{i})" for i in range(n // 2)]
    return model(["x"], ["y"], [*nodes, f"y = Sum({', '.join(f'b{i}' for i in range(n // 2))})"])


def inputs(n: int) -> onnx.ModelProto:
    nodes = [f"s{i} = Add(x{i}, in{i}) x{i + 1} = Softmax(s{i})" for i in range(n)]
    return model(["x0", *(f"in{i}" for i in range(n))], [f"x{n}"], nodes)


def outputs(n: int) -> onnx.ModelProto:
    return model(["x0"], [f"x{i + 1}" for i in range(n)], softmaxes(n))


def branch(i: int) -> str:
    then = f"then_branch = t () => (float[4,16] t{i}) {{ t{i} = Softmax(x{i}) }}"
    otherwise = f"else_branch = e () => (float[4,16] e{i}) {{ e{i} = LogSoftmax(x{i}) }}"
    return f"x{i + 1} = If<{then}, {otherwise}>(c{i})"


def ifs_on_inputs(n: int) -> onnx.ModelProto:
    return model(["x0", *(f"c{i}" for i in range(n))], [f"x{n}"], list(map(branch, range(n))))


def ifs_on_data(n: int) -> onnx.ModelProto:
    nodes = [
        f"m{i} = ReduceMax<keepdims=0>(x{i}) k{i} = Constant<value = float {{0.0}}>() "
        f"c{i} = Greater(m{i}, k{i}) {branch(i)}"
        for i in range(n)
    ]
    return model(["x0"], [f"x{i + 1}" for i in range(n)], nodes)


FAMILIES: dict[Callable[[int], onnx.ModelProto], int] = {
    chain: 500,
    branches: 500,
    inputs: 500,
    outputs: 500,
    ifs_on_inputs: 50,
    ifs_on_data: 50,
}


def seconds_to_result(made: onnx.ModelProto, backend: str) -> float:
    feeds = {
        x.name: np.array(True) if x.name[0] == "c" else np.ones((4, 16), np.float32)
        for x in made.graph.input
    }
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(made, path := Path(folder, "model.onnx"))
        gc.collect()
        start = time.process_time()
        with gpurt.Session(path, [backend]) as session:
            session.run(feeds)
            return time.process_time() - start


def report_families(backend: str) -> None:
    for family, n in FAMILIES.items():
        models = family(n), family(10 * n)
        # In turns, so that both meet the same noise. The first turn compiles the kernels.
        turns = [[seconds_to_result(made, backend) for made in models] for _ in range(3)]
        small, large = np.min(turns, axis=0)
        times = f"{n}: {small:.3f} s, {10 * n}: {large:.3f} s"
        print(f"{family.__name__:14} {times}, {large / small:.1f}x", flush=True)


LOOP = """<ir_version: 9, opset_import: ["": 17]>
g (int64 trips, float[1000,256] rows, float[64,256] first) => (float[64,256] last) {
    last = Loop(trips, , first) <body = b (int64 i, bool go, float[64,256] state)
        => (bool on, float[64,256] next) {
        zero = Constant<value_ints=[0]>() one = Constant<value_ints=[1]>()
        start = Unsqueeze(i, zero) end = Add(start, one) row = Slice(rows, start, end)
        sum = Add(state, row) next = Softmax(sum) on = Identity(go) }> }"""


def report_loop(name: str, trips: int) -> None:
    """Of a loop that slices 1 MB by its counter, and carries 66 kB."""
    with gpurt.Session(onnx.parser.parse_model(LOOP), [name]) as session:
        feeds = generate_inputs(session, {"trips": np.array(trips)})
        session.run(feeds)
        start = time.perf_counter()
        session.run(feeds)
        seconds, segments = time.perf_counter() - start, session._open_runner().segments
        backend = segments.compiler.backends[name]
        with (
            mock.patch.object(backend, "read_bytes", wraps=backend.read_bytes) as read,
            mock.patch.object(backend, "write_bytes", wraps=backend.write_bytes) as write,
        ):
            session.run(feeds)
    down = sum(call.args[2] for call in read.call_args_list)
    up = sum(call.args[2].size for call in write.call_args_list)
    print(
        f"a loop of {trips} trips: {segments.plans_built} plans, {1e6 * seconds / trips:.0f} us a",
        f"trip, {up / 1e3:,.0f} kB to the device and {down / 1e3:,.0f} kB from it",
        flush=True,
    )


def anonymous_bytes() -> int:
    sizes = re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", Path("/proc/self/status").read_text())
    # gVisor tells it only for each mapping, which is slower to read.
    sizes = sizes or re.findall(r"Anonymous:\s*(\d+)", Path("/proc/self/smaps").read_text())
    return 1024 * sum(map(int, sizes))


class Load(NamedTuple):
    empty: float  # seconds, which include opening the device
    loaded: float
    first_result: float
    peak: int  # bytes over the empty session's


def load(path: Path, backend: str, precision: str | None, watch: str) -> Load:
    """`watch` is "memory", "calls" or "", since either slows the load down."""
    start = time.perf_counter()
    empty = gpurt.Session(chain(1), [backend], precision)
    empty.run(generate_inputs(empty))
    opened = time.perf_counter() - start
    samples, done, profile = [anonymous_bytes()], threading.Event(), cProfile.Profile()

    def sample() -> None:
        while watch == "memory" and not done.wait(0.001):
            samples.append(anonymous_bytes())

    threading.Thread(target=sample, daemon=True).start()
    if watch == "calls":
        profile.enable()
    start = time.perf_counter()
    session = gpurt.Session(path, [backend], precision)
    loaded = time.perf_counter() - start
    session.run(generate_inputs(session))
    first_result = time.perf_counter() - start
    done.set()
    if watch == "calls":
        pstats.Stats(profile).strip_dirs().sort_stats("cumulative").print_stats(50)
    return Load(opened, loaded, first_result, max(samples) - samples[0])


def report_model(path: Path, backend: str, precision: str | None, profile: bool) -> None:
    def in_a_fresh_process(watch: str = "") -> Load:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(load, path, backend, precision, watch).result()

    weights = sum(x.nbytes for x in set(load_program(path).constants.values()))
    in_a_fresh_process()  # compiles the kernels
    warm = Load(*np.median([in_a_fresh_process() for _ in range(3)], axis=0))
    peak = in_a_fresh_process("memory").peak
    print(
        f"{path.name}: a warm load takes {warm.loaded:.2f} s, or {warm.first_result:.2f} s with",
        f"the first result, after {warm.empty:.2f} s for the empty session;",
        f"{peak / 1e6:.0f} MB at its peak, {peak / weights:.2f}x the weights",
        flush=True,
    )
    if profile:
        in_a_fresh_process("calls")


def path_of(request: str, folder: Path) -> Path:
    """A network is exported in another process, which alone needs PyTorch."""
    if not re.fullmatch(r"\w+:\d+", request):
        return Path(request)
    path = folder / f"{request.replace(':', '-')}.onnx"
    if not path.exists():
        export = [sys.executable, Path(__file__).with_name("models.py"), folder, request]
        subprocess.run(export, check=True, stdout=subprocess.DEVNULL)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", help="files, or NETWORK:BATCH as models.py takes")
    parser.add_argument("--backend", default="cuda")
    parser.add_argument("--precision", default="fp16", choices=["fp32", "tf32", "fp16"])
    parser.add_argument("--only-models", action="store_true", help="skip the generated ones")
    parser.add_argument("--profile", action="store_true", help="list a load's slowest calls")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "gpurt-models")
    args = parser.parse_args()
    precision = None if args.precision == "fp32" else args.precision
    for request in args.models:
        report_model(path_of(request, args.folder), args.backend, precision, args.profile)
    if not args.only_models:
        for trips in (100, 1000):
            report_loop(args.backend, trips)
        report_families(args.backend)


if __name__ == "__main__":
    main()
