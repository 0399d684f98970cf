"""Decides, for each element that differs from onnxruntime's, whether arithmetic accounts for it.

The model's own nodes are evaluated in float64, and then again with coarse rounding, with overflow
and with underflow. An element may differ only as far as those move it.
"""

import functools
from unittest import mock

import numpy as np
from onnx.reference import ReferenceEvaluator

from gpurt.backends.cpu.reference import evaluate, evaluate_in_float64
from gpurt.compiler.bind import bind
from gpurt.compiler.rewrites.simplify import simplify
from gpurt.frontends.loader import load_program
from gpurt.frontends.onnx import importer
from gpurt.ops.attention import Attention
from gpurt.ops.builder import Constants
from gpurt.ops.reduce import Reduce, Softmax

_SAMPLES = 24
_BITS = {2: 9, 4: 20, 8: 48}  # that coarse rounding keeps, by the size of the float
_MARGIN = 4  # over the samples' spread


def same(actual, expected, slack=0.0):
    """By element. NaN equals NaN, and an infinity only itself."""
    rtol = 2.0 ** -_BITS[actual.itemsize] if actual.dtype.kind == "f" else 0
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    near = np.isfinite(expected) & (np.abs(actual - expected) <= slack + rtol * np.abs(expected))
    return near | (actual == expected) | (np.isnan(actual) & np.isnan(expected))


def _sums(op):
    if isinstance(op, Reduce):
        return op.kind in ("sum", "mean")
    return op.name in ("matmul", "conv", "norm") or getattr(op, "kind", "") == "average"


def _exactly(node, inputs):
    (y,) = evaluate_in_float64(node.op, inputs, [node.output.type])
    return y


def _rounding(random, node, inputs):
    """Equal results stay equal, as masked scores do. A sum's terms each have an error."""
    if node.op.only_moves or node.output.dtype.kind != "f":
        return _exactly(node, inputs)
    step = 2.0 ** -_BITS[node.output.dtype.itemsize]

    def noise(x):
        return random.uniform(-step, step, x.shape)

    y = _exactly(node, [x + x * noise(x) if _sums(node.op) else x for x in inputs])
    y = np.where(np.isfinite(y), y, _exactly(node, inputs))
    if _sums(node.op):  # adding like terms in fp32 errs the same way each time
        terms = node.op.reduction_length(*(x.type for x in node.inputs))
        y = y * (1 + random.uniform(-1, 1) * terms * 2.0**-26)
    if isinstance(node.op, Softmax):
        return y + noise(y) * (1 if node.op.log else y)
    grid = random.uniform(1, 2)
    if random.random() < 0.25:  # the type's own grid may part two values that a coarser one joins
        grid, step = 1, float(np.finfo(node.output.dtype).eps) / 2
    fraction, exponent = np.frexp(y * grid)
    return np.ldexp(np.round(fraction / step) * step, exponent) / grid


def _overflowing(marker, node, inputs, headroom=1):
    """Puts `marker` where a result, or some order of a sum's terms, passes its type's range."""
    y = _exactly(node, inputs)
    if y.dtype.kind != "f":
        return y
    largest, bound = np.finfo(node.output.dtype).max, np.abs(y)
    sizes = [np.where(np.isfinite(x), np.abs(x, dtype=float), 0) for x in inputs]
    if isinstance(node.op, Attention):
        q, k, v = (x.max() for x in sizes[:3])
        bound = np.full(y.shape, max(q * k * inputs[0].shape[3], v * inputs[2].shape[2]))
        largest = np.finfo(np.float32).max
    elif node.op.name == "norm":
        bound = np.broadcast_to(np.square(sizes[0]).sum(node.op.axes, keepdims=True), y.shape)
    elif _sums(node.op):
        is_mean = getattr(node.op, "kind", "") in ("mean", "average")
        terms = node.op.reduction_length(node.inputs[0].type) if is_mean else 1
        bound = _exactly(node, sizes) * terms
    return np.where(np.isfinite(bound) & (bound > largest / headroom), np.copysign(marker, y), y)


def _underflowing(node, inputs):
    def flushed(x, operand):
        return x * (np.abs(x) >= np.finfo(operand.dtype).tiny) if x.dtype.kind == "f" else x

    return flushed(_exactly(node, list(map(flushed, inputs, node.inputs))), node.output)


class Explainer:
    def __init__(self, model, feeds):
        self.model, self.feeds, self.constants = model, feeds, Constants(evaluate)
        with mock.patch.object(importer, "fuse_qdq", lambda nodes, *_: [(x, x) for x in nodes]):
            self.written = self._bound()
        self.rewritten = simplify(self._bound(), self.constants)

    def _bound(self):
        types = {name: (x.dtype, x.shape) for name, x in self.feeds.items()}
        return bind(load_program(self.model), self.constants, types).graph

    def _output(self, graph, name, compute):
        values = {x: self.feeds[key] for key, x in graph.inputs.items()}
        for node in graph.nodes:
            values[node.output] = compute(node, [values.get(x, x.value) for x in node.inputs])
        y = graph.outputs[name]
        return np.asarray(values.get(y, y.value), np.float64)

    def reasons(self, name, actual, expected):
        """Each reason, and the elements of the output `name` that it accounts for."""
        written = functools.partial(self._output, self.written, name)
        exact, random = written(_exactly), np.random.default_rng(0)
        slack = np.zeros(exact.shape)
        for _ in range(_SAMPLES):
            sample = written(functools.partial(_rounding, random))
            move = np.where(same(sample, exact), 0, np.abs(sample - exact))
            slack = np.maximum(slack, _MARGIN * np.where(np.isnan(move), np.inf, move))
            yield "rounding", np.isinf(slack) | same(actual, expected, 2 * slack)
        if actual.dtype.kind == "f":  # at the end of the range, a last place may round to infinity
            top = np.finfo(actual.dtype).max
            ours, theirs = (same(np.clip(y, -top, top), exact) for y in (actual, expected))
            yield "rounding", ours & theirs

        def moved(graph, *computes):
            return np.any([~same(self._output(graph, name, f), exact, slack) for f in computes], 0)

        overflows = [functools.partial(_overflowing, marker) for marker in (np.nan, np.inf)]
        yield "overflow in the model's own nodes", moved(self.written, *overflows)
        yield "underflow in the model's own nodes", moved(self.written, _underflowing)
        # Without this condition, a wrong rewrite would be its own excuse.
        equivalent = ~moved(self.rewritten, _exactly)
        yield (
            "overflow or underflow in a rewrite that is right in float64",
            equivalent & moved(self.rewritten, *overflows, _underflowing),
        )
        nearly = moved(self.written, functools.partial(_overflowing, np.nan, headroom=16))
        yield (
            "onnxruntime overflows inside an operator",
            nearly & ~np.isfinite(expected) & same(actual, exact, slack),
        )
        (reference,) = ReferenceEvaluator(self.model).run([name], self.feeds)
        yield (
            "onnxruntime differs from both ONNX's reference and float64",
            same(actual, np.asarray(reference), 2 * slack) & same(actual, exact, slack),
        )
