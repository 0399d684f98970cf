"""Checks PyTorch's exports of well-known networks against onnxruntime, on one backend alone.

python benchmarks/exports.py [--backend cuda] [--jobs 4] [NETWORK:EXPORTER:TYPE ...]

An fp32 file must come within 1e-4 of onnxruntime, which runs it on the CPU. onnxruntime computes
an fp16 file mostly in fp32, so there the limit is twice the error of PyTorch's own fp16.
"""

import argparse
import functools
import itertools
import multiprocessing
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from models import OTHERS, TRANSFORMERS, network, sample_inputs

import gpurt

NETWORKS = (*TRANSFORMERS, "gpt2", *OTHERS)
ALL = [":".join(c) for c in itertools.product(NETWORKS, ("dynamo", "script"), ("fp32", "fp16"))]
BATCH, NEW_TOKENS, CACHED_TOKENS = 2, 3, 20


class Gpt2(torch.nn.Module):
    """With its cache as flat inputs and outputs."""

    def __init__(self) -> None:
        import transformers

        super().__init__()
        self.model = transformers.GPT2LMHeadModel(transformers.GPT2Config())
        self.new_cache = transformers.DynamicCache

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, *past: torch.Tensor) -> tuple:
        cache = self.new_cache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        result = self.model(ids, attention_mask=mask, past_key_values=cache, use_cache=True)
        present = (x for layer in cache.layers for x in (layer.keys, layer.values))
        return (result.logits, *present)


def network_and_inputs(name: str) -> tuple[torch.nn.Module, list[torch.Tensor]]:
    if name != "gpt2":
        inputs = list(sample_inputs(name, BATCH).values())
        if name == "bert":
            inputs[1][0, -9:] = 0
        return network(name), inputs
    torch.manual_seed(0)
    mask = torch.ones(BATCH, CACHED_TOKENS + NEW_TOKENS, dtype=torch.int64)
    mask[0, :4] = 0
    past = [torch.randn(BATCH, 12, CACHED_TOKENS, 64) for _ in range(24)]
    return Gpt2().eval(), [torch.randint(50000, (BATCH, NEW_TOKENS)), mask, *past]


def error(actual: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """Of the worst output: the norm of the difference over the norm of what is expected."""
    pairs = [(a.astype(float), e.astype(float)) for a, e in zip(actual, expected, strict=True)]
    return float(np.max([np.linalg.norm(a - e) / np.linalg.norm(e) for a, e in pairs]))


def torch_outputs(model: torch.nn.Module, inputs: list[torch.Tensor]) -> list[np.ndarray]:
    with torch.no_grad():
        outputs = model(*inputs)
    return [y.cpu().numpy() for y in (outputs if isinstance(outputs, tuple) else [outputs])]


def check(backend: str, request: str) -> bool:
    name, exporter, kind = request.split(":")
    torch.set_num_threads(1)
    model, inputs = network_and_inputs(name)
    device = "cuda" if torch.cuda.is_available() else "cpu"  # fp16 is very slow on a CPU
    model, inputs = model.to(device), [x.to(device) for x in inputs]
    if kind == "fp16":
        model, inputs = model.half(), [x.half() if x.is_floating_point() else x for x in inputs]
        if exporter == "script" and name in ("bert", "gpt2"):
            # It gives fused attention an fp32 mask, which makes a file that no runtime loads.
            model.model.set_attn_implementation("eager")
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, "model.onnx")
        torch.onnx.export(model, tuple(inputs), path, dynamo=exporter == "dynamo", verbose=False)
        session = gpurt.Session(path, [backend])
        arrays = [x.cpu().numpy() for x in inputs]
        feeds = {info.name: x for info, x in zip(session.inputs, arrays, strict=True)}
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        expected = onnxruntime.InferenceSession(path, options).run(None, feeds)
    ours = error(list(session.run(feeds).values()), expected)
    limit = 1e-4 if kind == "fp32" else 2 * error(torch_outputs(model, inputs), expected)
    verdict = "ok" if ours <= limit else "MISMATCH"
    print(f"{request:30} error {ours:.1e}, limit {limit:.1e}: {verdict}", flush=True)
    return ours <= limit


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("requests", nargs="*", default=ALL)
    parser.add_argument("--backend", default="cuda")
    parser.add_argument("--jobs", type=int, default=4)
    options = parser.parse_args()
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        results = pool.map(functools.partial(check, options.backend), options.requests, 1)
    sys.exit(not all(results))
