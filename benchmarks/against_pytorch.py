"""Times gpurt beside PyTorch on one GPU in one run, checks its outputs, and prints the ratios.

    python benchmarks/against_pytorch.py    # all models, fp16, both peers
    python benchmarks/against_pytorch.py resnet50:1 --precision fp32 --precision tf32 --no-compiled

Each workload prepares in a process of its own. When all are ready they take turns at the GPU.
"""

import argparse
import copy
import itertools
import json
import multiprocessing
import os
import statistics
import tempfile
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import cupy
import models
import torch
from torch.fx.experimental.optimization import fuse

import gpurt
from gpurt.tools.sessions import loaded_plans

REPEATS, WARM_UPS = 60, 10
DEFAULT_WORKLOADS = [
    *(f"{name}:{batch}" for batch in (1, 32) for name in models.CNNS + models.TRANSFORMERS),
    *(f"{name}:8" for name in models.OTHERS),
]


class Contender(NamedTuple):
    """Its inputs are on the device; `refill` puts them in place, and only `replay` is timed."""

    refill: Callable[[], object]
    replay: Callable[[], object]
    output: torch.Tensor


def milliseconds(contender: Contender) -> float:
    times = []
    for _ in range(WARM_UPS + REPEATS):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        contender.refill()
        start.record()
        contender.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return statistics.median(times[WARM_UPS:])


def ours(session: gpurt.Session, inputs: dict[str, torch.Tensor]) -> Contender:
    arrays = {name: cupy.from_dlpack(x) for name, x in inputs.items()}
    (plan,) = loaded_plans(session, arrays)
    (output,) = map(torch.from_dlpack, session.run(arrays).values())
    return Contender(lambda: plan.feed(arrays), plan.replay, output)


def peer(
    model: torch.nn.Module, inputs: list[torch.Tensor], precision: str, compiled: bool
) -> Contender:
    """PyTorch at its best: batch norm folded, channels last, tuned by cuDNN, in a CUDA graph."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    dtype = torch.float16 if precision == "fp16" else torch.float32
    model = copy.deepcopy(model)
    if any(isinstance(module, torch.nn.BatchNorm2d) for module in model.modules()):
        model = fuse(model)
    model = model.to("cuda", dtype, memory_format=torch.channels_last)
    given = [x.to(dtype, memory_format=torch.channels_last) if x.ndim == 4 else x for x in inputs]
    static = [x.clone() for x in given]
    run = torch.compile(model, options={"freezing": True}) if compiled else model
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            run(*static)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = run(*static)
    graph.replay()

    def refill(keep_alive: object = run) -> None:
        for target, x in zip(static, given, strict=True):
            target.copy_(x)

    return Contender(refill, graph.replay, output.clone())


def settings(precision: str) -> dict[str, Any]:
    return {"backends": ["cuda"], "precision": None if precision == "fp32" else precision}


def prepare(
    workload: str, options: argparse.Namespace
) -> tuple[dict[str, Contender], dict[str, Any]]:
    """The contenders by "precision who", and each one's error against PyTorch in true fp32."""
    name, batch = workload.split(":")
    model = models.network(name)
    path = models.export(name, int(batch), options.folder, model)
    inputs = {key: x.cuda() for key, x in models.sample_inputs(name, int(batch)).items()}
    contenders = {}
    with torch.no_grad():
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        expected = copy.deepcopy(model).cuda()(*inputs.values())
        for precision in options.precision:
            contenders[f"{precision} gpurt"] = ours(
                gpurt.Session(path, **settings(precision)), inputs
            )
            contenders[f"{precision} graph"] = peer(model, [*inputs.values()], precision, False)
        if options.compiled:
            contenders["fp16 compiled"] = peer(model, [*inputs.values()], "fp16", True)
    if options.tune:  # in a cache of its own, or every later session would be tuned too
        with (
            tempfile.TemporaryDirectory() as cache,
            mock.patch.dict(os.environ, GPURT_CACHE_DIR=cache),
        ):
            contenders["fp16 tuned"] = ours(
                gpurt.Session(path, tune=True, **settings("fp16")), inputs
            )
    errors = {
        key: (c.output.float() - expected).norm() / expected.norm() for key, c in contenders.items()
    }
    return contenders, {f"{key} error": float(error) for key, error in errors.items()}


def measure(workload: str, options: argparse.Namespace, ready: Any, turn: Any) -> dict[str, Any]:
    torch.set_num_threads(2)
    try:
        contenders, facts = prepare(workload, options)
    except Exception:  # the other workloads are still worth their results
        traceback.print_exc()
        contenders, facts = {}, {"failed": True}
    ready.wait()
    with turn:
        return facts | {key: milliseconds(contender) for key, contender in contenders.items()}


def validate(workload: str, precision: str, folder: Path) -> str:
    name, batch = workload.split(":")
    feeds = {key: x.numpy() for key, x in models.sample_inputs(name, int(batch)).items()}
    ok = gpurt.validate(models.export(name, int(batch), folder), feeds, **settings(precision)).ok
    return f"{precision} {workload} {'passes' if ok else 'FAILS'} validate"


def report(results: dict[str, dict[str, Any]], precisions: list[str]) -> None:
    print(f"\n{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; ms, median of {REPEATS}")
    for precision in precisions:
        ratios: dict[tuple[str, str], list[float]] = {}
        for workload, row in results.items():
            if row.get("failed"):
                print(f"{precision} {workload:20} FAILED")
                continue
            mine = row[f"{precision} gpurt"]
            error = row[f"{precision} gpurt error"]
            line = f"{precision} {workload:20} gpurt {mine:7.3f} (error {error:.1e})"
            for who in ("graph", "compiled"):
                if theirs := row.get(f"{precision} {who}"):
                    error = row[f"{precision} {who} error"]
                    line += f"  {who} {theirs:7.3f} (error {error:.1e}) {theirs / mine:5.2f}x"
                    ratios.setdefault((who, workload.split(":")[1]), []).append(theirs / mine)
            tuned = row.get(f"{precision} tuned")
            print(line + (f"  tuned {tuned:7.3f}" if tuned else ""))
        for (who, batch), values in ratios.items():
            mean = statistics.geometric_mean(values)
            print(f"{precision} against {who} at batch {batch}: geometric mean {mean:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=DEFAULT_WORKLOADS, metavar="MODEL:BATCH")
    parser.add_argument("--precision", action="append", choices=["fp16", "tf32", "fp32"])
    parser.add_argument("--compiled", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--tune", action="store_true", help="also time tuned fp16 plans")
    parser.add_argument("--validate", action="store_true", help="also validate every timed plan")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "gpurt-models")
    parser.add_argument("--output", type=Path, help="save the figures as JSON")
    options = parser.parse_args()
    options.precision = options.precision or ["fp16"]
    count, context = len(options.workloads), multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(count, context) as pool:
        shared = (options, manager.Barrier(count), manager.Lock())
        futures = {w: pool.submit(measure, w, *shared) for w in options.workloads}
        results = {workload: future.result() for workload, future in futures.items()}
        report(results, options.precision)
        if options.output:
            options.output.write_text(json.dumps(results, indent=1))
        plans = itertools.product(options.precision if options.validate else (), options.workloads)
        checks = [
            pool.submit(validate, workload, precision, options.folder)
            for precision, workload in plans
        ]
        for check in as_completed(checks):
            print(check.result(), flush=True)


if __name__ == "__main__":
    main()
