"""How each kind of op magnifies its inputs' errors, and what it adds to them.

An op needs no rule of its own: without one, its sensitivity is measured by nudging its inputs.
"""

import functools
from collections.abc import Sequence

import numpy as np

from gpurt.backends.cpu.linear import matrix_of
from gpurt.backends.cpu.reference import compute, evaluate, evaluate_in_float64
from gpurt.ir.dims import current
from gpurt.ir.graph import Op
from gpurt.ir.types import FLOAT32, FLOAT64, TensorType, computed_in, is_float
from gpurt.ops.attention import Attention
from gpurt.ops.elementwise import Call, Elementwise, Fused, Input
from gpurt.ops.linear import Linear, Weights
from gpurt.ops.matmul import MatMul
from gpurt.ops.norm import Norm
from gpurt.ops.pool import Pool
from gpurt.ops.recurrent import Recurrent
from gpurt.ops.reduce import Reduce, Softmax
from gpurt.ops.scan import Scan
from gpurt.ops.views import View
from gpurt.validation.blocks import Block, over_blocks
from gpurt.validation.rounding.estimate import (
    EPSILON,
    HALF_ROUNDING,
    HALF_TINY,
    LARGEST,
    TINY,
    Arithmetic,
    Estimate,
    distance,
    summing_error,
)
from gpurt.validation.rounding.expressions import estimate_expression

Inputs = Sequence[Estimate]
Types = Sequence[TensorType]

# Independent errors of at most u in each term move a sum by less than this many times
# u * sqrt(sum of squared terms), but for a chance below 1e-13 (Hoeffding's inequality).
DEVIATIONS = 8
_BIAS = 4  # errors that all lean one way: both factors truncated, not rounded
_NUDGES = 2
_NUDGE_MARGIN = 4
_TIMES = (Input(FLOAT32, 0), Input(FLOAT32, 1), Call(FLOAT32, "mul", (0, 1)))
_GATE = (*_TIMES, Call(FLOAT32, "sigmoid", (0,)), Call(FLOAT32, "mul", (2, 3)))
_LARGE_FACTOR = 1e4
_SMALLEST_FP16 = 2.0**-23


def estimate(op: Op, inputs: Inputs, types: Types, arithmetic: Arithmetic) -> list[Estimate]:
    """`types` are those of the inputs, as the graph declares them."""
    with np.errstate(all="ignore"):
        op, types = current(op), current(tuple(types))
        results = rule(op, inputs, types, arithmetic)
        if isinstance(op, View | Elementwise | Fused) or all(x.unspecified is None for x in inputs):
            return results
        return [
            y.unless(marks) for y, marks in zip(results, _tainted(op, inputs, types), strict=True)
        ]


def _tainted(op: Op, inputs: Inputs, types: Types) -> list[np.ndarray]:
    """The outputs that depend on an unspecified input. A NaN in its place shows which."""
    marked = [
        x.value if x.unspecified is None else np.where(x.unspecified, np.nan, x.value)
        for x in inputs
    ]
    traceable = all(
        is_float(t.dtype) for x, t in zip(inputs, types, strict=True) if x.unspecified is not None
    )
    return [
        np.isnan(y) if traceable and is_float(y.dtype) else np.ones(y.shape, bool)
        for y in _values(op, marked if traceable else [x.value for x in inputs], types)
    ]


@functools.singledispatch
def rule(op: Op, inputs: Inputs, types: Types, arithmetic: Arithmetic) -> list[Estimate]:
    floats = [is_float(x.dtype) for x in (*types, *op.infer(*types))]
    if op.only_moves or not any(floats):
        return _monotonic(op, inputs, types)
    if op.matrix_inputs == len(inputs) == 2 and all(floats):
        return [_product(op, inputs, types, arithmetic)]
    return nudged(op, inputs, types, arithmetic)


@rule.register
def _view(op: View, inputs: Inputs, types: Types, arithmetic: Arithmetic) -> list[Estimate]:
    return [inputs[0].mapped(lambda array: compute(op, array)[0])]


@rule.register
def _map(op: Elementwise, inputs: Inputs, types: Types, arithmetic: Arithmetic) -> list[Estimate]:
    return [estimate_expression(op.expression, inputs, arithmetic)]


@rule.register
def _fused(op: Fused, inputs: Inputs, types: Types, arithmetic: Arithmetic) -> list[Estimate]:
    (result,) = estimate(op.first, inputs[: op.arity], types[: op.arity], arithmetic)
    return [estimate_expression(op.epilogue, [result, *inputs[op.arity :]], arithmetic)]


@rule.register
def _reduction(
    op: Reduce | Pool | Scan, inputs: Inputs, types: Types, arithmetic: Arithmetic
) -> list[Estimate]:
    (y,), terms = _monotonic(op, inputs, types), op.reduction_length(*types)
    if op.kind in ("max", "min") or not is_float(y.value.dtype):
        return [y]
    sizes = np.abs(inputs[0].value)
    if op.kind == "prod":
        # In some order its factors may leave the range, and never come back.
        (most,) = compute(op, np.where(sizes < np.inf, np.maximum(sizes, 1), 1))
        (least,) = compute(op, np.where(sizes > 0, np.minimum(sizes, 1), 1))
        y = y.widened(terms * EPSILON * np.abs(y.value) + TINY * most)
        return [y.unless((most > LARGEST) | (np.isinf(y.value) & (least < TINY)))]
    (size,) = compute(op, sizes)
    y = y.widened(_BIAS * summing_error(terms) * size + TINY)
    if np.isfinite(size).all() and size.max(initial=0) * terms < LARGEST:
        return [y]
    (size,) = compute(op, np.where(sizes < np.inf, sizes, 0))
    return [y.unless(size * (1 if op.kind == "sum" else terms) > LARGEST)]


@rule.register
def _scan(op: Scan, inputs: Inputs, types: Types, arithmetic: Arithmetic) -> list[Estimate]:
    if not is_float(types[0].dtype):
        return _monotonic(op, inputs, types)
    if op.kind != "log_sum_exp":
        return _reduction(op, inputs, types, arithmetic)
    # Each step rounds the logarithm itself.
    (y,) = _monotonic(op, inputs, types)
    unit = _BIAS * summing_error(op.reduction_length(*types))
    return [y.widened(unit * (np.abs(y.value) + 4) + arithmetic.function_error)]


@rule.register
def _norm(op: Norm, inputs: Inputs, types: Types, arithmetic: Arithmetic) -> list[Estimate]:
    """Its mean errs in proportion to the spread, and so moves small results as much as large."""
    (y,), sizes = nudged(op, inputs, types, arithmetic), np.abs(inputs[0].value)
    terms = op.reduction_length(*types)
    y = y.widened(_BIAS * summing_error(terms)) if op.centred else y
    largest = sizes.max(op.axes, keepdims=True, initial=0, where=sizes < np.inf)
    flushed = (op.epsilon < TINY) & (largest**2 * EPSILON < TINY) & (largest > 0)
    return [y.unless((4 * terms * largest**2 > LARGEST) | flushed)]


@rule.register
def _attention(
    op: Attention, inputs: Inputs, types: Types, arithmetic: Arithmetic
) -> list[Estimate]:
    """Nudges can miss what a near tie of two large scores does. Bounds cannot, but are wide."""
    extreme = any(not np.abs(x.value).max(initial=0) < _LARGE_FACTOR for x in inputs[:3])
    if not (arithmetic.worst_case or extreme):
        return nudged(op, inputs, types, arithmetic)
    q, k, v, *masks = inputs
    heads = np.arange(types[0].shape[1]) * types[1].shape[1] // types[0].shape[1]
    k, v = (x.mapped(lambda array: array[:, heads]) for x in (k, v))

    def product(a: Estimate, b: Estimate) -> Estimate:
        factors = [TensorType(FLOAT32, x.value.shape) for x in (a, b)]
        return estimate(MatMul(), [a, b], factors, arithmetic)[0]

    scores, radius = product(q, k.mapped(lambda array: array.swapaxes(2, 3)))
    assert radius is not None
    scores, radius = scores * op.scale, np.where(np.isinf(radius), np.inf, radius * abs(op.scale))
    if op.softcap:
        scores = op.softcap * np.tanh(scores / op.softcap)
        radius = radius + abs(op.softcap) * arithmetic.function_error
    hidden: np.ndarray = np.zeros((), bool)
    for mask in reversed(masks):
        if is_float(mask.value.dtype):
            scores, radius = scores + mask.value, radius + mask.spread
        else:
            scores, radius = np.where(mask.value, scores, op.fill), np.where(mask.value, radius, 0)
    if op.causal_offset is not None:
        hidden = ~np.tri(scores.shape[2], scores.shape[3], op.causal_offset, bool)
        scores = np.where(hidden, -np.inf, scores)
    masked = Estimate(scores).widened(radius)
    masked = masked.unless(np.isfinite(scores) & (np.abs(scores) > LARGEST * (1 + EPSILON)))
    (weights,) = estimate(Softmax(3), [masked], [TensorType(FLOAT32, scores.shape)], arithmetic)
    zeroed = np.isnan(weights.value) & (op.zero_rows == "undefined")
    zeroed |= np.isneginf(scores).all(3, keepdims=True) & (op.zero_rows == "masked")
    y = product(Estimate(np.where(zeroed, 0, weights.value), weights.radius), v)
    if not (finite := np.isfinite(v.value)).all():
        # A kernel may skip the keys that have no weight, or multiply their values by zero.
        y = y.unless((hidden | zeroed | (weights.value == 0)).astype(FLOAT32) @ ~finite > 0)
    return [y.mapped(lambda array: array.swapaxes(1, 2))]


@rule.register
def _softmax(op: Softmax, inputs: Inputs, types: Types, arithmetic: Arithmetic) -> list[Estimate]:
    (x,) = inputs
    (logarithm,) = compute(Softmax(op.axis, log=True), x.value)
    # Kernels subtract the largest element, or scale for exp2, and so round the exponent.
    exponent = x.widened(2 * EPSILON * (np.abs(x.value) + np.abs(logarithm))).spread
    total = np.log(np.exp(logarithm + exponent).sum(op.axis, keepdims=True))
    radius = exponent + total + arithmetic.function_error
    radius += _BIAS * summing_error(op.reduction_length(*types))
    if op.log:
        return [Estimate(logarithm).widened(radius)]
    y = np.exp(logarithm)
    return [Estimate(y).widened(np.fmin(np.exp(logarithm + radius) - y, 1) + TINY)]


@rule.register
def _cell(op: Recurrent, inputs: Inputs, types: Types, arithmetic: Arithmetic) -> list[Estimate]:
    """Its gates' functions err at every step, as if their arguments had.

    Tensor cores round the weights and the hidden state, as if the weights were rounded twice.
    """
    shares, w, *others = inputs
    if arithmetic.operand_rounding:
        w = w.widened(2 * arithmetic.operand_rounding * np.abs(w.value))
    return nudged(op, [shares.widened(arithmetic.function_error), w, *others], types, arithmetic)


@rule.register
def _linear(op: Linear, inputs: Inputs, types: Types, arithmetic: Arithmetic) -> list[Estimate]:
    """As its parts. The codes stand for exact values, which a kernel rounds as any factor."""
    (x, weights, gain), rows = op.split(inputs), types[0]
    if op.epsilon is not None and gain is not None:
        (x,) = estimate(Norm((x.value.ndim - 1,), op.epsilon, False), [x], [rows], arithmetic)
        x = estimate_expression(_TIMES, [x, gain], arithmetic)
    products = []
    for w in weights:
        matrix = matrix_of(op, Weights(*(y.value for y in w if y is not None)), x.value)
        factors = [rows, TensorType(rows.dtype, matrix.shape)]
        products += estimate(MatMul(), [x, Estimate(matrix)], factors, arithmetic)
    return [estimate_expression(_GATE, products, arithmetic)] if op.gated else products


def _values(op: Op, arrays: Sequence[np.ndarray], types: Types) -> list[np.ndarray]:
    return evaluate_in_float64(op, arrays, op.infer(*types))


def _monotonic(op: Op, inputs: Inputs, types: Types) -> list[Estimate]:
    """For ops that round nothing, and whose results rise with their inputs."""
    values = _values(op, [x.value for x in inputs], types)
    if all(x.radius is None for x in inputs):
        return [Estimate(y) for y in values]
    lows, highs = (_values(op, [x.ends()[end] for x in inputs], types) for end in (0, -1))
    return [
        Estimate(y).widened(np.fmax(distance(y, low), distance(y, high)))
        for y, low, high in zip(values, lows, highs, strict=True)
    ]


def _product(op: Op, inputs: Inputs, types: Types, arithmetic: Arithmetic) -> Estimate:
    """The error goes by the size of the terms, so it holds however much they cancel."""
    a, b = inputs
    floor = HALF_TINY**2 if arithmetic.operand_rounding == HALF_ROUNDING else 0.0
    (y,) = compute(op, a.value, b.value)
    (squares,) = compute(op, np.square(a.value) + floor, np.square(b.value) + floor)
    terms = op.reduction_length(*types)
    unit = arithmetic.operand_rounding + summing_error(terms)
    radius = np.empty_like(y)

    def bound(block: Block) -> None:
        radius[block] = (
            unit * (_BIAS * np.abs(y[block]) + DEVIATIONS * np.sqrt(squares[block])) + TINY
        )

    over_blocks(bound, y)
    if a.radius is not None:
        radius += compute(op, a.radius, np.abs(b.value) + b.spread)[0]
    if b.radius is not None:
        radius += compute(op, np.abs(a.value), b.radius)[0]
    result = Estimate(y).widened(radius)
    if squares.max(initial=0) * terms < LARGEST**2:
        return result
    # A partial sum may overflow, and an infinity may meet a factor that was flushed to zero.
    least = _SMALLEST_FP16 if arithmetic.operand_rounding else TINY
    sizes = [np.abs(x.value) for x in inputs]
    (most,) = compute(op, *(np.where(size < np.inf, size, 0) for size in sizes))
    doubtful = most > LARGEST
    for side, (size, x) in enumerate(zip(sizes, inputs, strict=True)):
        if (infinite := np.isinf(sizes[1 - side])).any():
            vanishes = (size - x.spread < least) & (size + x.spread > 0)
            pair = [marks.astype(FLOAT32) for marks in (vanishes, infinite)][:: 1 - 2 * side]
            doubtful |= compute(op, *pair)[0] > 0
    return result.unless(doubtful)


def nudged(op: Op, inputs: Inputs, types: Types, arithmetic: Arithmetic) -> list[Estimate]:
    values = _values(op, [x.value for x in inputs], types)
    in_fp32 = [x.value.astype(_at_least_fp32(t).dtype) for x, t in zip(inputs, types, strict=True)]
    trials = [evaluate(op, in_fp32, [_at_least_fp32(t) for t in op.infer(*types)])]
    if any(x.radius is not None for x in inputs):
        trials += [_values(op, [x.ends()[end] for x in inputs], types) for end in (0, -1)]
    roundings = [arithmetic.operand_rounding] * op.matrix_inputs + [0.0] * len(inputs)
    random, nudges = np.random.default_rng(0), []
    for _ in range(_NUDGES if any(y.dtype == FLOAT64 for y in values) else 0):
        shifted = [_nudge(x, u + EPSILON, random) for x, u in zip(inputs, roundings, strict=False)]
        nudges.append(_values(op, shifted, types))

    own = arithmetic.function_error + _BIAS * summing_error(op.reduction_length(*types))
    own += _BIAS * arithmetic.operand_rounding
    estimates = []
    for position, y in enumerate(values):
        # Decisions on exact inputs, such as a sort's, must go as they do in fp32 or in float64.
        seen = trials + nudges if y.dtype == FLOAT64 else trials
        moved = functools.reduce(np.fmax, (distance(y, trial[position]) for trial in seen))
        if y.dtype == FLOAT64:
            moved = _NUDGE_MARGIN * around(moved) + own * (np.abs(y) + typical(y)) + TINY
        result = Estimate(y).widened(moved)
        for trial in seen if y.dtype == FLOAT64 else ():  # rounding decides whether it is finite
            result = result.unless(np.isfinite(trial[position]) != np.isfinite(y))
        estimates.append(result)
    return estimates


def _at_least_fp32(type_: TensorType) -> TensorType:
    return type_._replace(dtype=computed_in(type_.dtype))


def _nudge(x: Estimate, relative: float, random: np.random.Generator) -> np.ndarray:
    if not is_float(x.value.dtype):
        return x.value
    signs = random.integers(0, 2, x.value.shape, np.int8) * 2 - 1
    return np.asarray(x.value + signs * x.widened(relative * np.abs(x.value)).spread)


def around(moved: np.ndarray) -> np.ndarray:
    """A few nudges can cancel in one element by chance, but not in its whole row."""
    finite = np.where(np.isfinite(moved), moved, 0.0)
    in_row = finite.max(-1, keepdims=True, initial=0) if moved.ndim else finite
    return np.asarray(in_row + typical(finite))


def typical(x: np.ndarray) -> float:
    """The mean size, without the outliers that masks are made of."""
    sizes = np.abs(x[np.isfinite(x) & (x != 0)])
    return min(float(sizes.mean()), 16 * float(np.median(sizes))) if sizes.size else 0.0
