"""What surrounds the kernels on CUDA: copies, a call's overhead, loading time and memory.

python benchmarks/cuda_costs.py resnet50-1.onnx resnet50-32.onnx    # files from models.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

import gpurt
from gpurt.runtime.introspection import loaded_plans
from gpurt.runtime.loaded_plan import LoadedPlan
from gpurt.runtime.sample_inputs import generate_inputs

CALLS, ROUNDS = 100, 15


def device_seconds(work: Callable[[], object], repeats: int = 20) -> float:
    """Of one among many calls in a row."""
    times = []
    for _ in range(5):
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        work()
        start.record()
        for _ in range(repeats):
            work()
        end.record()
        end.synchronize()
        times.append(cupy.cuda.get_elapsed_time(start, end) * 1e-3 / repeats)
    return statistics.median(times)


def loaded(session: gpurt.Session) -> tuple[LoadedPlan, dict[str, Any]]:
    feeds = {name: cupy.asarray(x) for name, x in generate_inputs(session).items()}
    (plan,) = loaded_plans(session, feeds)
    return plan, feeds


def bandwidth() -> None:
    source, target = cupy.ones(1 << 26, "float32"), cupy.empty(1 << 26, "float32")
    ceiling = 2 * source.nbytes / device_seconds(lambda: cupy.copyto(target, source))
    print(f"device copy: {ceiling / 1e12:.2f} TB/s, read plus written")
    for dtype in ("float32", "float16"):
        for name in ("NCHW to NHWC", "NHWC to NCHW", "concat"):
            b = gpurt.GraphBuilder()
            if name == "concat":
                y = b.concat([b.input(f"x{i}", (64, 56, 56, 128), dtype) for i in range(2)], 3)
            elif name == "NCHW to NHWC":
                y = b.transpose(b.input("x", (64, 256, 56, 56), dtype), (0, 2, 3, 1))
            else:
                y = b.transpose(b.input("x", (64, 56, 56, 256), dtype), (0, 3, 1, 2))
            with gpurt.Session(b.build({"y": y}), ["cuda"]) as session:
                rate = 2 * y.nbytes / device_seconds(loaded(session)[0].replay)
            print(f"{name} {dtype}: {rate / 1e12:.2f} TB/s, {rate / ceiling:.0%} of the copy")


def host_seconds(work: Callable[[], object]) -> float:
    cupy.cuda.runtime.deviceSynchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        work()
    cupy.cuda.runtime.deviceSynchronize()
    return (time.perf_counter() - start) / CALLS


def calls_and_memory(path: str) -> None:
    with gpurt.Session(path, ["cuda"], precision="fp16") as session:
        plan, feeds = loaded(session)
        # On its own leftovers, a replay would draw less power and so run at a higher clock.
        lent = {x.root: feeds[name] for name, x in plan.plan.inputs.items()}
        # In turns, because the clock falls as the device heats up.
        rounds = [
            (host_seconds(lambda: plan.replay(lent)), host_seconds(lambda: session.run(feeds)))
            for _ in range(ROUNDS)
        ]
        replay = statistics.median(bare for bare, _ in rounds)
        extra = statistics.median(run - bare for bare, run in rounds)
        memory = plan.plan.memory
    print(
        f"{path}: replay {replay * 1e6:.1f} us, session.run {extra * 1e6:+.1f} us; arena "
        f"{memory.arena_bytes / 1e6:.1f} MB, {memory.arena_bytes / memory.peak_live_bytes:.2f}x "
        f"the peak of live bytes in order ({plan.plan.executor} executor)"
    )


def first_result(path: str) -> None:
    """Runs in a process of its own."""
    import onnx  # noqa: F401 (imports are not timed)

    import gpurt.frontends.onnx.importer
    import gpurt.runtime.session

    start = time.perf_counter()
    session = gpurt.Session(path, ["cuda"], precision="fp16")
    session.run({x.name: np.ones(x.shape, x.dtype) for x in session.inputs})
    print(f"{time.perf_counter() - start:.2f} s")


def loading(path: str) -> None:
    with tempfile.TemporaryDirectory() as cache:
        for state in ("empty", "warm"):
            print(f"{path}: first result with the cache {state}: ", end="", flush=True)
            environment = os.environ | {"GPURT_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
            subprocess.run([sys.executable, __file__, "--first", path], env=environment, check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--first"]:
        first_result(sys.argv[2])
    else:
        print(gpurt.devices()[0].name)
        bandwidth()
        for model in sys.argv[1:]:
            calls_and_memory(model)
        for model in sys.argv[1:2]:
            loading(model)
