"""Generation by the host's clock, with the seeded decoders of decoders.py.

    python -m benchmarks.generation FOLDER                          # all of it
    python -m benchmarks.generation FOLDER --models 1b:4 --backends cuda --parts tokens profile

| part | what is measured, each in a process of its own |
|---|---|
| tokens | a token after each context, its share of the bandwidth, and a prompt of 2,048 |
| load | from the file to the first token with the kernels cached, and the memory that it takes |
| script | a loop written for onnxruntime, which feeds each `present` back in device arrays |
| torch | `torch.compile` with a static cache in a CUDA graph, for the fp16 models |
| profile | where a token's and a prompt's time goes, by op; only on request |
"""

import argparse
import json
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import gpurt
from benchmarks import decoders
from benchmarks.scaling import anonymous_bytes

Figures = dict[str, float]
PROMPT = 2048


class Job:
    """One part, for one model on one backend."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.backend = options, options.backends[0]
        name, bits = options.models[0].split(":")
        self.shape, self.figures = decoders.SHAPES[name], Figures()
        self.folder = decoders.export(options.folder, name, int(bits))
        self.file_bytes = sum(x.stat().st_size for x in self.folder.glob("model.onnx*"))
        self.itemsize = 4 if bits == "32" else 2
        most = self.shape.context - options.tokens
        self.contexts = list(dict.fromkeys(min(n, most) for n in options.contexts))
        self.prompt_length = min(PROMPT, most)
        self._random = np.random.default_rng(0)

    def prompt(self, length: int) -> np.ndarray:
        """A new one, which no cache holds."""
        return self._random.integers(0, self.shape.vocabulary, length)

    def cache_bytes(self, length: int) -> int:
        s = self.shape
        return 2 * s.layers * s.kv_heads * s.head * length * self.itemsize

    def report(self, what: str, value: float, remark: str = "") -> None:
        self.figures[what] = value
        label = f"{self.options.models[0]} {self.backend} {self.options.part}"
        print(f"{label:22} {what:30} {value:9.3f}  {remark}", flush=True)

    def report_token(self, context: int, seconds: float, remark: str = "") -> None:
        """A token reads the cache and all the weights, but one row of the embedding."""
        table = self.shape.vocabulary * self.shape.width * self.itemsize
        read = self.file_bytes - table + self.cache_bytes(context)
        share = read / seconds / (self.options.bandwidth * 1e12)
        rates = f"{1 / seconds:.0f} tokens/s, {share:.0%} of {self.options.bandwidth} TB/s"
        self.report(f"ms a token after {context}", 1e3 * seconds, f"{rates}{remark}")


def median_seconds(work: Callable[[], object], rounds: int = 5) -> float:
    """After one call that is not timed."""
    times = []
    for _ in range(1 + rounds):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])


def tokens(job: Job) -> None:
    generator, count = gpurt.Generator(job.folder, backends=[job.backend]), job.options.tokens

    def timed(context: int, **sampling: Any) -> tuple[float, str]:
        """The mean from the first token to the last, so that no wait is left out."""
        rounds = []
        for _ in range(3):
            stream = generator.tokens(job.prompt(context), count, **sampling)
            rounds.append(np.diff([time.perf_counter() for _ in stream]))
        gaps = sorted(rounds, key=np.mean)[1]
        return gaps.mean(), f"; median {1e3 * np.median(gaps):.3f}, worst {1e3 * gaps.max():.2f}"

    for context in job.contexts:
        job.report_token(context, *timed(context))
    length = job.prompt_length
    seconds = median_seconds(lambda: list(generator.tokens(job.prompt(length), 1)))
    job.report(f"ms a prompt of {length}", 1e3 * seconds)
    for sampling in ({}, {"top_k": 50}, {"top_p": 0.9}) if job.options.sampling else ():
        seconds, remark = timed(job.contexts[0], temperature=0.8, **sampling)
        job.report(f"ms sampled {sampling}", 1e3 * seconds, remark[2:])


def profile(job: Job) -> None:
    for phase, context in (*(("token", n) for n in job.contexts), ("prompt", job.prompt_length)):
        result = gpurt.profile(job.folder, context=context, phase=phase, backends=[job.backend])
        groups: dict[tuple[str, ...], list[float]] = {}
        for step in result.steps:
            groups.setdefault((step.op, step.variant, *step.inputs[:2]), []).append(step.us)
        job.report(f"ms on device, {phase} {context}", result.device_us / 1e3)
        for key, times in sorted(groups.items(), key=lambda x: -sum(x[1]))[:14]:
            print(f"  {sum(times):8.1f} us = {len(times):3} x {np.mean(times):7.1f}", *key)


def used_device_bytes() -> int:
    """Of the first CUDA device, which counts what the other APIs hold too."""
    try:
        import cupy

        free, total = cupy.cuda.runtime.memGetInfo()
    except (ImportError, RuntimeError):
        return 0
    return total - free


def load(job: Job) -> None:
    b = gpurt.GraphBuilder()
    graph = b.build({"y": b.elementwise("relu", b.input("x", (1,)))})
    empty = gpurt.Session(graph, [job.backend])
    empty.run({"x": np.zeros(1, np.float32)})
    device, host, is_done = used_device_bytes(), [anonymous_bytes()], threading.Event()

    def watch() -> None:
        while not is_done.wait(0.02):
            host.append(anonymous_bytes())

    threading.Thread(target=watch, daemon=True).start()
    began = time.perf_counter()
    generator = gpurt.Generator(job.folder, backends=[job.backend])
    for position, context in enumerate(job.contexts):
        stream = generator.tokens(job.prompt(context), job.options.tokens)
        next(stream)
        if not position:
            job.report("s to the first token", time.perf_counter() - began)
        list(stream)
        if grown := used_device_bytes() - device:
            cache = job.cache_bytes(context + job.options.tokens)
            remark = f"{grown / 1e6:.0f} MB, of which {cache / 1e6:.0f} are the cache"
            job.report(f"device / file after {context}", (grown - cache) / job.file_bytes, remark)
    is_done.set()
    if host[0]:
        peak = max(host) - host[0]
        job.report("peak host / file", peak / job.file_bytes, f"{peak / 1e6:.0f} MB")


def script(job: Job) -> None:
    import gpurt.compat.onnxruntime as ort

    device = "cuda" if job.backend.startswith("cuda") else "cpu"
    providers = [f"{device.upper()}ExecutionProvider"]
    session = ort.InferenceSession(str(job.folder / "model.onnx"), providers=providers)
    pasts = [x.name for x in session.get_inputs() if x.name.startswith("past")]
    empty = np.zeros((1, job.shape.kv_heads, 0, job.shape.head), f"f{job.itemsize}")
    context, times = job.contexts[0], []
    for _ in range(2):  # the first compiles
        caches = [ort.OrtValue.ortvalue_from_numpy(empty, device, 0) for _ in pasts]
        ids, times = job.prompt(context)[None], []
        for total in range(context, context + job.options.tokens):
            binding = session.io_binding()
            binding.bind_cpu_input("input_ids", ids)
            binding.bind_cpu_input("attention_mask", np.ones((1, total), np.int64))
            for name, cache in zip(pasts, caches, strict=True):
                binding.bind_ortvalue_input(name, cache)
            for y in session.get_outputs():
                binding.bind_output(y.name, device)
            session.run_with_iobinding(binding)
            logits, *caches = binding.get_outputs()
            ids = logits.numpy()[:, -1:].argmax(-1)
            times.append(time.perf_counter())
    job.report_token(context, float(np.diff(times).mean()))


def torch(job: Job) -> None:
    from benchmarks.torch_decoder import Decoder

    peer, count = Decoder(job.shape), job.options.tokens
    for context in job.contexts:
        generate = peer.generator(context, count)
        job.report_token(context, median_seconds(generate, 3) / count)
    for name, run in peer.prompts(job.prompt_length).items():
        job.report(f"ms a prompt of {job.prompt_length}, {name}", 1e3 * median_seconds(run))


PARTS = {part.__name__: part for part in (tokens, load, script, torch, profile)}


def applies(part: str, model: str, backend: str, first_backend: str) -> bool:
    is_for_all = part not in ("script", "torch")
    return (is_for_all or backend == first_backend) and (part != "torch" or model.endswith(":16"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="for the models, which are written once")
    parser.add_argument("--models", nargs="+", default=["1b:16", "1b:4", "8b:16", "8b:4"])
    parser.add_argument("--backends", nargs="+", default=["cuda", "vulkan", "opencl"])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS)[:4])
    parser.add_argument("--contexts", nargs="+", type=int, default=[128, 4096])
    parser.add_argument("--tokens", type=int, default=96, help="to generate in each round")
    parser.add_argument("--sampling", action="store_true", help="time sampled tokens too")
    parser.add_argument("--bandwidth", type=float, default=2.95, help="the device's, in TB/s")
    parser.add_argument("--output", type=Path, help="a file to add a line of JSON to, for each job")
    parser.add_argument("--part", help=argparse.SUPPRESS)  # then this process does one job
    options = parser.parse_args()
    if options.part:
        PARTS[options.part](job := Job(options))
        if options.output:
            about = {"model": options.models[0], "backend": job.backend, "part": options.part}
            with options.output.open("a") as file:
                print(json.dumps(about | job.figures), file=file)
        return
    began = time.perf_counter()
    with ProcessPoolExecutor() as pool:
        models = [model.split(":") for model in options.models]
        for written in [pool.submit(decoders.export, options.folder, x, int(n)) for x, n in models]:
            written.result()
    for model in options.models:
        for backend in options.backends:
            for part in options.parts:
                if applies(part, model, backend, options.backends[0]):
                    own = ["--models", model, "--backends", backend, "--part", part]
                    command = [sys.executable, "-m", "benchmarks.generation", *sys.argv[1:], *own]
                    status = subprocess.run(command, check=False).returncode
                    outcome = f"failed with status {status}" if status else "done"
                    print(f"  {outcome} at {time.perf_counter() - began:.0f} s", flush=True)


if __name__ == "__main__":
    main()
