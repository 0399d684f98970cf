"""Measures the wgmma GEMM's tiles on a Hopper, and fits the rates of nvidia/sm90/costs.py to them.

    python benchmarks/fit_wgmma.py measure timings.json resnet50-1.onnx bert-32.onnx    # on the GPU
    python benchmarks/fit_wgmma.py fit timings.json --hold-out densenet121-8            # anywhere

The fit starts from the committed rates, and prints new ones to paste over them.
"""

import argparse
import dataclasses
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.special import softmax

import gpurt
from gpurt.backends.gpu.device import Capabilities
from gpurt.backends.gpu.gemm.chooser import ranked
from gpurt.backends.gpu.gemm.problem import Epilogue, Gemm
from gpurt.backends.gpu.gemm.tile import Tile
from gpurt.backends.gpu.lowering import LoweringContext
from gpurt.backends.gpu.nvidia.sm90 import costs
from gpurt.backends.gpu.nvidia.sm90.gemm import WGMMA, wgmma_operands
from gpurt.compiler.plan import Step
from gpurt.compiler.tuning.timing import time_tasks
from gpurt.ops.window import Window
from gpurt.runtime.introspection import loaded_plans
from gpurt.runtime.sample_inputs import generate_inputs

VERSION = 1
SHARPNESS = 30  # of the soft choice, per unit of log time: a gap of 3% is odds of e to 1
REGRET_WEIGHT = 10  # of time lost to a wrong choice, beside the errors of the logarithms


class Layer(NamedTuple):
    gemm: Gemm
    uses: dict[str, int]  # by network
    tiles: list[Tile]
    microseconds: np.ndarray


def wgmma_steps(path: Path) -> Iterator[tuple[Gemm, Step]]:
    session = gpurt.Session(path, ["cuda"], "fp16")
    (loaded,) = loaded_plans(session, generate_inputs(session))
    for step in loaded.plan.steps:
        if step.task.kernel_files == ["cuda/wgmma_product.cu"]:
            context = LoweringContext(step.backend.target, step.node, step.inputs, step.outputs)
            yield wgmma_operands(step.node.op.head, context).gemm, step


def measure(output: Path, models: Sequence[Path], tiles_per_layer: int) -> None:
    """Times the tiles that the present rates rank first, on every distinct layer."""
    steps, uses = {}, {}
    for path in models:
        for gemm, step in wgmma_steps(path):
            steps.setdefault(gemm, step)
            uses.setdefault(gemm, Counter())[path.stem] += 1
    backend = next(iter(steps.values())).backend
    device, tiles, tasks = backend.target.device, {}, {}
    for gemm, step in steps.items():
        tiles[gemm] = ranked(WGMMA, gemm, device)[:tiles_per_layer]
        tasks[gemm] = step.backend.tasks(step.node, step.inputs, step.outputs)[: len(tiles[gemm])]
    backend.prepare([task for variants in tasks.values() for task in variants])
    layers = [
        {
            "gemm": dataclasses.asdict(gemm) | {"dtype": gemm.dtype.name},
            "uses": uses[gemm],
            "tiles": tiles[gemm],
            "microseconds": [round(1e6 * s, 3) for s in time_tasks(step, tasks[gemm])],
        }
        for gemm, step in steps.items()
    ]
    limits = {"compute_units": device.compute_units, "shared_bytes": device.shared_bytes}
    content = {"version": VERSION, "name": backend.info.name, "device": limits, "layers": layers}
    output.write_text(json.dumps(content, separators=(",", ":")) + "\n")


def layer_from(entry: dict[str, Any]) -> Layer:
    fields = entry["gemm"]
    parts = {
        "dtype": np.dtype(fields["dtype"]),
        "epilogue": Epilogue(*fields["epilogue"]),
        "window": Window(**fields["window"]),
    }
    tiles = [Tile(*tile) for tile in entry["tiles"]]
    return Layer(Gemm(**fields | parts), entry["uses"], tiles, np.array(entry["microseconds"]))


def predicted(layer: Layer, device: Capabilities, rates: costs.Rates) -> np.ndarray:
    return np.array([costs.microseconds(layer.gemm, tile, device, rates) for tile in layer.tiles])


def fitted(layers: Sequence[Layer], device: Capabilities) -> costs.Rates:
    """Minimises the squares of the time lost to wrong choices, and of the errors of log times."""

    def residuals(log_rates: np.ndarray) -> np.ndarray:
        rates, parts = costs.Rates(*np.exp(log_rates).tolist()), []
        for layer in layers:
            guess, truth = np.log(predicted(layer, device, rates)), np.log(layer.microseconds)
            regret = softmax(-SHARPNESS * guess) @ (truth - truth.min())
            parts += [guess - truth, [REGRET_WEIGHT * regret]]
        return np.concatenate(parts)

    start = np.log(costs.H100)
    # Within a factor of 20, so that a rate which these layers hardly exercise stays sane.
    result = least_squares(residuals, start, bounds=(start - 3, start + 3), max_nfev=30)
    return costs.Rates(*(float(f"{rate:.3g}") for rate in np.exp(result.x)))


def loss(layers: Sequence[Layer], network: str, device: Capabilities, rates: costs.Rates) -> float:
    """How much slower a network's GEMMs are with the chosen tiles than with the best timed."""
    chosen = best = 0.0
    for layer in layers:
        uses = layer.uses.get(network, 0)
        chosen += uses * layer.microseconds[predicted(layer, device, rates).argmin()]
        best += uses * layer.microseconds.min()
    return chosen / best - 1


def fit(timings: Path, held_out: Sequence[str]) -> None:
    content = json.loads(timings.read_bytes())
    device = Capabilities("cuda", True, max_buffer_bytes=0, sm=90, **content["device"])
    layers = list(map(layer_from, content["layers"]))
    rates = fitted([layer for layer in layers if layer.uses.keys() - held_out], device)
    print(f"{content['name']}: {sum(len(x.tiles) for x in layers)} timings, {len(layers)} layers")
    print(f"{'time lost to wrong tiles':32} committed  fitted")
    for network in sorted({network for layer in layers for network in layer.uses}):
        old, new = (loss(layers, network, device, r) for r in (costs.H100, rates))
        print(f"{network + ' (held out)' * (network in held_out):32} {old:9.1%} {new:7.1%}")
    print(rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["measure", "fit"])
    parser.add_argument("timings", type=Path)
    parser.add_argument("models", nargs="*", type=Path, help="files from models.py, to measure")
    parser.add_argument("--tiles", type=int, default=12, help="to measure for each layer")
    parser.add_argument("--hold-out", nargs="*", default=[], help="networks not to fit to")
    options = parser.parse_args()
    if options.action == "measure":
        measure(options.timings, options.models, options.tiles)
    else:
        fit(options.timings, options.hold_out)


if __name__ == "__main__":
    main()
