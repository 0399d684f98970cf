"""Fits the rates by which GEMM tiles are ranked to one device, for all models."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.special import softmax

from gpurt.backends.base import Backend
from gpurt.backends.gpu.backend import GpuBackend
from gpurt.backends.gpu.device import Capabilities
from gpurt.backends.gpu.gemm.chooser import GemmVariant, RatedFamily
from gpurt.backends.gpu.stored_rates import frozen, rates_file
from gpurt.compiler.plan import Step
from gpurt.compiler.tuning.timing import harmless_array, time_tasks
from gpurt.errors import InputError
from gpurt.ir.graph import Node, Operand
from gpurt.ir.types import FLOAT16, FLOAT32, Domain, DType
from gpurt.ops.conv import Conv
from gpurt.ops.elementwise import Call, Fused, Input
from gpurt.ops.window import Window
from gpurt.tensor.tensor import RootTensor

# Images, their side, channels, filters, the window's side, and whether a residual is added.
# They reach from one wave of tiny tiles to many of large ones, and from short sums to long ones.
_LAYERS = (
    (1, 8, 640, 640, 3, False),
    (1, 12, 1280, 320, 1, False),
    (1, 16, 320, 1280, 1, True),
    (1, 32, 96, 96, 3, False),
    (1, 36, 2560, 640, 1, True),
    (2, 32, 640, 1920, 1, False),
    (5, 32, 1024, 3072, 1, False),
    (5, 32, 2560, 1024, 1, True),
    (24, 8, 384, 384, 3, False),
    (24, 16, 192, 768, 1, True),
    (24, 16, 480, 80, 1, True),
    (16, 32, 160, 160, 3, False),
    (16, 64, 32, 192, 1, False),
    (16, 64, 192, 32, 1, True),
)
_PASSES = 2  # the second one times the tiles that the first fit brings forward
_SHARPNESS = 40  # of the soft choice, per unit of log time
_REGRET_WEIGHT, _PRIOR_WEIGHT = 6, 0.15  # beside the errors of the log times
_FORGIVEN = 0.6  # of an error that all of a layer's tiles share, which changes no choice

Timings = dict[GemmVariant, float]  # of one layer, in microseconds


class Calibration(NamedTuple):
    """Losses are shares of time, against the fastest tile that was timed on each layer."""

    family: str
    timings: int
    loss_before: float
    loss_after: float
    rates: dict[str, float]


def calibrate(backend: Backend) -> list[Calibration]:
    """Stores the rates, for the backends that are opened on this device from now on."""
    if not (isinstance(backend, GpuBackend) and backend.info.is_gpu):
        raise InputError(f"{backend.name} is not a GPU, and only a GPU's tiles are ranked by rates")
    device = replace(backend.target.device, rates=())
    steps = [_step(backend, dtype, *layer) for dtype in (FLOAT16, FLOAT32) for layer in _LAYERS]
    timed: dict[RatedFamily, dict[Step, Timings]] = defaultdict(lambda: defaultdict(dict))
    results: list[Calibration] = []
    for _ in range(_PASSES):
        rates = frozen({result.family: result.rates for result in results})
        backend.target = replace(backend.target, device=replace(device, rates=rates))
        untimed = {step: list(_untimed(step, timed)) for step in steps}
        backend.prepare([task for pairs in untimed.values() for _, task in pairs])
        for step, pairs in untimed.items():
            seconds = time_tasks(step, [task for _, task in pairs]) if pairs else []
            for (family, task), own in zip(pairs, seconds, strict=True):
                timed[family][step][task] = 1e6 * own
        results = [_fitted(x, list(layers.values()), device) for x, layers in timed.items()]
    file = rates_file()
    for result in results:
        file.put(backend, result.family, result.rates)
    file.save()
    return results


def _step(
    backend: Backend, dtype: DType, count: int, side: int, depth: int, n: int, taps: int, adds: bool
) -> Step:
    shape = (n, taps, taps, depth)
    weights = harmless_array(dtype, math.prod(shape)).reshape(shape) / (taps * taps * depth)
    x = Operand("x", dtype, (count, side, side, depth), Domain.FEATURE)
    w = Operand("w", dtype, shape, Domain.FILTER, weights)
    y = Operand("y", dtype, (count, side, side, n), Domain.FEATURE)
    conv = Conv(Window.over((side, side), (taps, taps), padding="same"))
    residual = (Input(dtype, 0), Input(dtype, 1), Call(dtype, "add", (0, 1)))
    operands = (x, w, replace(y, name="residual")) if adds else (x, w)
    node = Node(Fused(conv, 2, residual) if adds else conv, operands, (y,), ())
    *inputs, output = (
        backend.constant(z, dtype) if z.is_constant else RootTensor(backend.name, dtype, z.shape)
        for z in (*operands, y)
    )
    task = backend.best_task(node, inputs, [output])
    return Step(node, backend, inputs, [output], task, frozenset())


def _untimed(
    step: Step, timed: dict[RatedFamily, dict[Step, Timings]]
) -> Iterator[tuple[RatedFamily, GemmVariant]]:
    """The variants of the step's best family that has rates."""
    best = None
    for task in step.backend.tasks(step.node, step.inputs, step.outputs):
        if isinstance(task, GemmVariant) and isinstance(task.family, RatedFamily):
            best = best or task.family
            if task.family is best and task.tile not in {x.tile for x in timed[best][step]}:
                yield best, task


def _fitted(family: RatedFamily, layers: Sequence[Timings], device: Capabilities) -> Calibration:
    """Minimises the time lost to wrong choices, and the errors of the times' logarithms."""
    guess = family.guessed_rates(device)
    truths = [np.log(list(layer.values())) for layer in layers]

    def predicted(rates: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for layer, truth in zip(layers, truths, strict=True):
            yield np.log([family.microseconds(x.gemm, x.tile, device, rates) for x in layer]), truth

    def residuals(factors: np.ndarray) -> np.ndarray:
        parts = [_PRIOR_WEIGHT * factors]
        for own, truth in predicted(guess._make((guess * np.exp(factors)).tolist())):
            regret = softmax(-_SHARPNESS * own) @ (truth - truth.min())
            parts += [own - truth - _FORGIVEN * np.mean(own - truth), [_REGRET_WEIGHT * regret]]
        return np.concatenate(parts)

    def loss(rates: Any) -> float:
        ratios = [truth[own.argmin()] - truth.min() for own, truth in predicted(rates)]
        return float(np.expm1(np.mean(ratios)))

    factors = least_squares(residuals, np.zeros(len(guess)), bounds=(-5, 5), max_nfev=40).x
    rates = min(guess, guess._make(float(f"{x:.3g}") for x in guess * np.exp(factors)), key=loss)
    return Calibration(family.key, sum(map(len, layers)), loss(guess), loss(rates), rates._asdict())
