"""Checks `torch.compile(model, backend="gpurt")` at fp16, and times it.

    python benchmarks/torch_backend.py [--batch 8] [torchvision:NAME timm:NAME transformers:bert]

Each model prepares in a process of its own, with empty caches, and Inductor in another. When all
are ready they take turns at the device. A call's time is the host's, and excludes the device's.
"""

import argparse
import functools
import multiprocessing
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any
from unittest import mock

import models
import torch
from torch.utils._pytree import tree_leaves

import gpurt
from gpurt.runtime.feeds import checked_feeds
from gpurt.runtime.introspection import loaded_plans

MODELS = ["torchvision:resnet50", "timm:vit_small_patch16_224", "transformers:bert"]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
IN_A_ROW = 10
CACHES = ("GPURT_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")


def prepared(request: str, batch: int, folder: str) -> tuple[torch.nn.Module, list[torch.Tensor]]:
    os.environ.update({name: tempfile.mkdtemp(dir=folder) for name in CACHES})
    torch.set_num_threads(2)
    torch.set_grad_enabled(False)
    library, _, name = request.partition(":")
    if library == "timm":
        import timm

        torch.manual_seed(0)
        model = timm.create_model(name).eval()
    else:
        model = models.network(name)
    inputs = models.sample_inputs(name, batch).values()
    return (
        (model.model if library == "transformers" else model).to(DEVICE, torch.float16),
        [x.to(DEVICE, torch.float16 if x.is_floating_point() else None) for x in inputs],
    )


def finish() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def seconds_to_result(call: Callable[[], object]) -> float:
    finish()
    start = time.perf_counter()
    call()
    finish()
    return time.perf_counter() - start


def host_seconds(call: Callable[[], object]) -> float:
    finish()
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def device_timer(session: gpurt.Session, feeds: dict[str, Any]) -> Callable[[], float]:
    (loaded,), arrays = loaded_plans(session, feeds), checked_feeds(session._program, feeds)

    def seconds() -> float:
        loaded.feed(arrays)
        return loaded.plan.steps[0].backend.time(loaded.replay)

    return seconds


def median_microseconds(timers: list[Callable[[], float]], rounds: int) -> list[float]:
    """They alternate, so that a drifting clock affects all alike, and each runs as in a loop."""
    times: list[list[float]] = [[] for _ in timers]
    for _ in range(rounds):
        for timer, own in zip(timers, times, strict=True):
            own += [timer() for _ in range(2 * IN_A_ROW)][IN_A_ROW:]
    return [1e6 * statistics.median(own) for own in times]


def error(actual: Any, expected: Any) -> float:
    pairs = zip(tree_leaves(actual), tree_leaves(expected), strict=True)
    return max(float((a.double() - e).norm() / e.double().norm()) for a, e in pairs)


def inductor(request: str, options: argparse.Namespace) -> float:
    model, inputs = prepared(request, options.batch, options.folder)
    return seconds_to_result(lambda: torch.compile(model)(*inputs))


def ours(request: str, options: argparse.Namespace, ready: Any, turn: Any) -> tuple[str, float]:
    try:
        model, inputs = prepared(request, options.batch, options.folder)
        graphs = []

        def noting_backend(graph: Any, examples: Any) -> Callable[..., Any]:
            run = torch._dynamo.lookup_backend("gpurt")(graph, examples)
            graphs.append(functools.partial(run, *examples))
            return run

        fast = torch.compile(model, backend=noting_backend)
        first = seconds_to_result(lambda: fast(*inputs))
        turn_of = gpurt.Session._in_turn
        with mock.patch.object(
            gpurt.Session, "_in_turn", autospec=True, side_effect=turn_of
        ) as run:
            result = fast(*inputs)
        (graph,), session = graphs, run.call_args.args[0]
        feeds = {x.name: given for x, given in zip(session.inputs, inputs, strict=True)}
        path = f"{tempfile.mkdtemp(dir=options.folder)}/model.onnx"
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(model, tuple(inputs), path, dynamo=True, verbose=False)
        file, whole = gpurt.Session(path), gpurt.compat.torch.compile(model, inputs)
        file_feeds = {x.name: given for x, given in zip(file.inputs, inputs, strict=True)}
        devices = [device_timer(session, feeds), device_timer(file, file_feeds)]
        eager = model(*inputs)
    finally:
        ready.release()
    arrays = dict(checked_feeds(file._program, file_feeds))
    calls = [lambda: file.run(arrays), graph, lambda: fast(*inputs), lambda: whole(*inputs)]
    calls.append(lambda: [*map(torch.from_dlpack, file.run(file_feeds).values())])
    with turn:
        device, exported = median_microseconds(devices, options.rounds)
        timers = [functools.partial(host_seconds, call) for call in calls]
        own, *others = median_microseconds(timers, options.rounds)
        torch.backends.cudnn.allow_tf32 = False
        exact = model.float()(*(x.float() if x.is_floating_point() else x for x in inputs))
    over = [us - own for us in others]
    backend = next(iter(session._open_runner().compiler.backends.values()))
    return (
        f"{request}, batch {options.batch}, {len(graph.args)} arguments, on {backend.info.name}\n"
        f"  error against PyTorch's fp16 {error(result, eager):.1e}, and its fp32 "
        f"{error(result, exact):.1e}; PyTorch's fp16 against its fp32 {error(eager, exact):.1e}\n"
        f"  device {device:.1f} us, the exported file {exported:.1f} us: {device / exported:.3f}\n"
        f"  the file's Session on its own arrays {own:.1f} us, and on torch's {over[3]:+.1f} us\n"
        f"  the backend {over[0]:+.1f} us, and with Dynamo {over[1]:+.1f} us; "
        f"gpurt.compat.torch.compile {over[2]:+.1f} us"
    ), first


def main(options: argparse.Namespace) -> None:
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")
    context, count = multiprocessing.get_context("spawn"), len(options.models)
    with context.Manager() as manager, context.Pool(count) as pool, context.Pool(count) as peers:
        ready, turn = manager.Semaphore(0), manager.Lock()
        deadline = time.monotonic() + options.patience
        with turn:
            results = [pool.apply_async(ours, (x, options, ready, turn)) for x in options.models]
            compared = options.models if options.patience else []
            others = {x: peers.apply_async(inductor, (x, options)) for x in compared}
            for _ in results:
                ready.acquire()
            for other in others.values():
                other.wait(max(deadline - time.monotonic(), 0))
            peers.terminate()
        for request, result in zip(options.models, results, strict=True):
            report, first = result.get()
            if other := others.get(request):
                peer = f"; Inductor {other.get():.1f} s" if other.ready() else "; Inductor not yet"
            print(f"{report}\n  first result {first:.1f} s{peer if other else ''}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument(
        "--patience", type=float, default=90, help="seconds to wait for Inductor; 0 leaves it out"
    )
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        main(parser.parse_args(namespace=argparse.Namespace(folder=scratch)))
