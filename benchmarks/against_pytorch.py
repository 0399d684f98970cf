"""Times gpurt beside PyTorch on one GPU in one run, checks its outputs, and prints the ratios.

    python benchmarks/against_pytorch.py    # all models, fp16, both peers
    python benchmarks/against_pytorch.py resnet50:1 --precision fp32 --precision tf32 --no-compiled

Each workload prepares in a process of its own. When all are ready they take turns at the GPU.
"""

import argparse
import contextlib
import copy
import json
import multiprocessing
import statistics
import tempfile
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple

import cupy
import models
import torch
from torch.fx.experimental.optimization import fuse
from turns import own_cache, tuning_in_turn

import gpurt
from gpurt.runtime.introspection import loaded_plans

REPEATS, ROUNDS = 60, 3
WARM_UP_SECONDS = 0.05  # an idle device's clock takes that long to rise
DEFAULT_WORKLOADS = [
    *(f"{name}:{batch}" for batch in (1, 32) for name in models.CNNS + models.TRANSFORMERS),
    *(f"{name}:8" for name in models.OTHERS),
]


class Contender(NamedTuple):
    """Its inputs are on the device; `refill` puts them in place, and only `replay` is timed."""

    refill: Callable[[], object]
    replay: Callable[[], object]
    output: torch.Tensor


def samples(contender: Contender) -> list[float]:
    warm = time.perf_counter() + WARM_UP_SECONDS
    times: list[float] = []
    while len(times) < REPEATS // ROUNDS:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        contender.refill()
        start.record()
        contender.replay()
        end.record()
        end.synchronize()
        if time.perf_counter() > warm:
            times.append(start.elapsed_time(end))
    return times


def milliseconds(*contenders: Contender) -> list[float]:
    """In turns, because the clock falls as the device heats up."""
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(ROUNDS):
        for own, contender in zip(times, contenders, strict=True):
            own += samples(contender)
    return list(map(statistics.median, times))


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
    if any(isinstance(module, models.BATCH_NORMS) for module in model.modules()):
        model = fuse(model)
    layout = torch.channels_last_3d if inputs[0].ndim == 5 else torch.channels_last
    model = model.to("cuda", dtype, memory_format=layout)
    given = [x.to(dtype) if x.is_floating_point() else x for x in inputs]
    given = [x.contiguous(memory_format=layout) if x.ndim > 3 else x for x in given]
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


def own_tunings(workload: str, options: argparse.Namespace) -> Any:
    return own_cache(f"{options.tunings}/{workload}")


class Workload:
    """Its contenders, by "precision who"."""

    def __init__(self, workload: str, options: argparse.Namespace) -> None:
        name, batch = workload.split(":")
        model = models.network(name)
        self.path = models.export(name, int(batch), options.folder, model)
        self.inputs = {key: x.cuda() for key, x in models.sample_inputs(name, int(batch)).items()}
        self.contenders = {}
        arguments = [*self.inputs.values()]
        with torch.no_grad():
            torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
            self.in_true_fp32 = copy.deepcopy(model).cuda()(*arguments)
            for precision in options.precision:
                session = gpurt.Session(self.path, **settings(precision))
                self.contenders[f"{precision} gpurt"] = ours(session, self.inputs)
                self.contenders[f"{precision} graph"] = peer(model, arguments, precision, False)
            if options.compiled:
                self.contenders["fp16 compiled"] = peer(model, arguments, "fp16", True)

    def tune(self, turn: Any) -> None:
        with tuning_in_turn(turn):
            session = gpurt.Session(self.path, tune=True, **settings("fp16"))
        self.contenders["fp16 tuned"] = ours(session, self.inputs)

    def figures(self) -> dict[str, Any]:
        figures = dict(zip(self.contenders, milliseconds(*self.contenders.values()), strict=True))
        for key, contender in self.contenders.items():
            difference = contender.output.float() - self.in_true_fp32
            figures[f"{key} error"] = float(difference.norm() / self.in_true_fp32.norm())
        return figures


def measure(name: str, options: argparse.Namespace, ready: Any, turn: Any) -> dict[str, Any]:
    torch.set_num_threads(2)
    barriers_ahead = 2
    try:
        workload = Workload(name, options)
        ready.wait()
        barriers_ahead -= 1
        if options.tune:
            with own_tunings(name, options):
                workload.tune(turn)
    except Exception:  # the other workloads are still worth their results
        traceback.print_exc()
        for _ in range(barriers_ahead):
            ready.wait()
        return {"failed": True}
    ready.wait()
    with turn:
        return workload.figures()


def validate(workload: str, contender: str, options: argparse.Namespace) -> str:
    (name, batch), (precision, who) = workload.split(":"), contender.split()
    feeds = {key: x.numpy() for key, x in models.sample_inputs(name, int(batch)).items()}
    path = models.export(name, int(batch), options.folder)
    with own_tunings(workload, options) if who == "tuned" else contextlib.nullcontext():
        return f"{contender} {workload}: {gpurt.validate(path, feeds, **settings(precision))}"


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
    with (
        tempfile.TemporaryDirectory() as options.tunings,
        context.Manager() as manager,
        ProcessPoolExecutor(count, context) as pool,
    ):
        shared = (options, manager.Barrier(count), manager.Lock())
        futures = {w: pool.submit(measure, w, *shared) for w in options.workloads}
        results = {workload: future.result() for workload, future in futures.items()}
        report(results, options.precision)
        if options.output:
            options.output.write_text(json.dumps(results, indent=1))
        plans = [
            (workload, contender)
            for workload in sorted(results, key=lambda w: -results[w].get("fp16 gpurt", 0))
            for contender in results[workload]
            if options.validate and contender.endswith(("gpurt", "tuned"))
        ]
        checks = [pool.submit(validate, *plan, options) for plan in plans]
        for check in as_completed(checks):
            print(check.result(), flush=True)


if __name__ == "__main__":
    main()
