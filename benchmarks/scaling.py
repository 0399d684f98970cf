"""Measures how loading scales with a model's size, and what loading real models costs.

    python benchmarks/scaling.py --backend cuda /tmp/models/bert-1.onnx

Generated models are timed from the file to the first result, in CPU time, at two sizes. Each given
model is loaded in fresh processes, with its kernels in the cache and after an empty session.
Its memory is the process's anonymous memory, without the mapped file (Linux only).
"""

import argparse
import gc
import multiprocessing
import re
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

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


def anonymous_bytes() -> int:
    sizes = re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * sum(map(int, sizes))


def load(path: Path, backend: str, precision: str | None, watch: bool) -> tuple[float, int]:
    """The seconds that loading takes and, with `watch`, the most memory that it adds."""
    empty = gpurt.Session(chain(1), [backend], precision)
    empty.run(generate_inputs(empty, {}, {}, 0))
    samples, done = [anonymous_bytes()], threading.Event()

    def sample() -> None:
        while watch and not done.wait(0.001):
            samples.append(anonymous_bytes())

    threading.Thread(target=sample, daemon=True).start()
    start = time.perf_counter()
    session = gpurt.Session(path, [backend], precision)
    seconds = time.perf_counter() - start
    if watch:
        session.run(generate_inputs(session, {}, {}, 0))
    done.set()
    return seconds, max(samples) - samples[0]


def in_a_fresh_process(*arguments: object) -> tuple[float, int]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(load, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", type=Path, help="with fixed shapes")
    parser.add_argument("--backend", default="cuda")
    parser.add_argument("--precision", default="fp16", choices=["fp32", "tf32", "fp16"])
    parser.add_argument("--only-models", action="store_true", help="skip the generated ones")
    args = parser.parse_args()
    precision = None if args.precision == "fp32" else args.precision
    for family, n in {} if args.only_models else FAMILIES.items():
        # The first of these compiles the kernels.
        small = min(seconds_to_result(family(n), args.backend) for _ in range(3))
        large = seconds_to_result(family(10 * n), args.backend)
        times = f"{n}: {small:.3f} s, {10 * n}: {large:.3f} s"
        print(f"{family.__name__:14} {times}, {large / small:.1f}x", flush=True)
    for path in args.models:
        weights = sum(x.nbytes for x in set(load_program(path).constants.values()))
        seconds = min(in_a_fresh_process(path, args.backend, precision, False)[0] for _ in range(2))
        peak = in_a_fresh_process(path, args.backend, precision, True)[1]
        print(
            f"{path.name}: a warm load takes {seconds:.2f} s, and {peak / 1e6:.0f} MB at its peak, "
            f"{peak / weights:.2f}x the weights"
        )


if __name__ == "__main__":
    main()
