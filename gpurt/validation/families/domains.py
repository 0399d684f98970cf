"""Each op's domain: the families that break its kernels, and the values that it is not meant for.

An op without a rule gets the general families in its floats. Its integers may be indices or
counts, and so stay as they are.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from gpurt.ir.dims import current
from gpurt.ir.graph import Node, Op
from gpurt.ir.types import TensorType, is_float
from gpurt.ops.attention import Attention
from gpurt.ops.conv import Conv
from gpurt.ops.elementwise import Elementwise, Fused
from gpurt.ops.fixed_softmax import FixedSoftmax
from gpurt.ops.indexing import Gather, Scatter
from gpurt.ops.linear import Linear
from gpurt.ops.matmul import MatMul
from gpurt.ops.movement import Movement
from gpurt.ops.ordering import ArgReduce, Sort
from gpurt.ops.pool import Pool
from gpurt.ops.recurrent import Recurrent
from gpurt.ops.reduce import Reduce, Softmax
from gpurt.ops.sampling import RoiAlign
from gpurt.ops.scan import Scan
from gpurt.ops.selection import Suppress
from gpurt.validation.families.values import (
    FIXED,
    GENERAL,
    INDICES,
    MASKS,
    NOT_FINITE,
    OFFSETS,
    RANDOM,
    RANGE_ENDS,
    SORTED,
    InputDomain,
)

Types = Sequence[TensorType]

_ANY = (*GENERAL, "mixed magnitudes", *RANGE_ENDS)
_MOVED = InputDomain((RANDOM, "mixed magnitudes", "integer ends", *NOT_FINITE))
_SIDE = InputDomain((RANDOM, "large magnitudes", "tiny values", "integer ends", *NOT_FINITE))
_FACTOR = (RANDOM, "large offsets", "large magnitudes", "tiny values", "integer ends")
_SCORES_OFFSET = 300  # exp of it, and of its negative, is beyond fp32


def domains_of(op: Op, types: Types) -> list[InputDomain]:
    """One for each input."""
    return rule(current(op), current(tuple(types)))


def with_bad_indices(node: Node, values: Sequence[np.ndarray]) -> list[np.ndarray]:
    """For a sanitizer: the first index lies before its axis, and the last one beyond it."""
    spoiled = list(values)
    for position, domain in enumerate(domains_of(node.op, node.input_types)):
        x = values[position]
        if domain.sizes and x.size and not node.inputs[position].is_constant:
            sizes, limits = np.array(domain.sizes), np.iinfo(x.dtype)
            rows = x.reshape(-1, len(sizes)).copy()
            rows[0] = np.maximum(-sizes - 1, limits.min)
            rows[-1] = np.minimum(sizes, min(limits.max, 2**62))
            spoiled[position] = rows.reshape(x.shape)
    return spoiled


@functools.singledispatch
def rule(op: Op, types: Types) -> list[InputDomain]:
    general = InputDomain(terms=op.reduction_length(*types))
    return [general if is_float(x.dtype) else FIXED for x in types]


@rule.register
def _fused(op: Fused, types: Types) -> list[InputDomain]:
    return rule(op.first, types[: op.arity]) + [_SIDE] * (len(types) - op.arity)


@rule.register
def _map(op: Elementwise, types: Types) -> list[InputDomain]:
    """A fused multiply-add may survive a product that overflows, so expressions stay below it."""
    families = _ANY if op.function else (*GENERAL, "mixed magnitudes")
    return [InputDomain(families, largest=1e30)] * len(types)


@rule.register
def _movement(op: Movement, types: Types) -> list[InputDomain]:
    return [_MOVED] * len(types)


@rule.register
def _product(op: Conv | MatMul, types: Types) -> list[InputDomain]:
    """Kernels may skip a window's padding or multiply it, so a filter is finite."""
    terms = op.reduction_length(*types)
    whole = InputDomain((*_FACTOR, *NOT_FINITE), terms=2 * terms)
    if not is_float(types[0].dtype):
        return [InputDomain((*_FACTOR, *RANGE_ENDS))] * 2
    return [whole, InputDomain(_FACTOR) if isinstance(op, Conv) else whole]


@rule.register
def _linear(op: Linear, types: Types) -> list[InputDomain]:
    """A kernel may narrow x times the gain before it divides by the norm."""
    largest = math.inf if op.epsilon is None else 1e4
    rows = InputDomain((*_FACTOR, *NOT_FINITE), largest=largest, terms=2 * types[0].shape[-1])
    return [rows, *[FIXED] * (len(types) - 1)]


@rule.register
def _combination(op: Reduce | Pool | Scan, types: Types) -> list[InputDomain]:
    compares = op.kind in ("max", "min") or not is_float(types[0].dtype)
    families = _ANY if compares else (*GENERAL, "mixed magnitudes")
    masks = MASKS if op.kind in ("max", "log_sum_exp") else ()
    return [InputDomain((*families, *masks), terms=op.reduction_length(*types))]


@rule.register
def _comparison(op: Softmax | ArgReduce | Sort, types: Types) -> list[InputDomain]:
    return [InputDomain((*_ANY, *MASKS, *SORTED), terms=types[0].shape[op.axis])]


@rule.register
def _fixed_softmax(op: FixedSoftmax, types: Types) -> list[InputDomain]:
    return [InputDomain(_ANY), FIXED]


@rule.register
def _attention(op: Attention, types: Types) -> list[InputDomain]:
    """The queries' and the keys' offsets make all scores far above zero, or all far below."""
    keys, size = types[1].shape[2:]
    offset = min((_SCORES_OFFSET / (abs(op.scale) * size or 1)) ** 0.5, 1000)
    shared = (RANDOM, "tiny values", "ties", "equal values", *NOT_FINITE)
    queries = InputDomain((*shared, *OFFSETS), offset=offset, terms=4 * size)
    mask = InputDomain((RANDOM, "NaN", "lowest values", *MASKS), terms=4 * keys)
    return [
        queries,
        InputDomain((*shared, *OFFSETS), offset=offset, stays_high=True, terms=4 * keys * size),
        InputDomain((*shared, *OFFSETS, "large magnitudes"), terms=4 * keys),
        *[mask] * (len(types) - 3),
    ]


@rule.register
def _indexing(op: Gather | Scatter, types: Types) -> list[InputDomain]:
    indices = InputDomain(INDICES, sizes=tuple(types[0].shape[axis] for axis in op.axes))
    data = _MOVED if op.only_moves else InputDomain((RANDOM, "ties", "integer ends", "NaN"))
    return [data, indices, data][: len(types)]


@rule.register
def _cell(op: Recurrent, types: Types) -> list[InputDomain]:
    steps, _, gates, units = types[0].shape
    families = (RANDOM, "large offsets", "negative offsets", "tiny values", "NaN")
    shares = InputDomain(families, offset=100, terms=steps * gates * units)
    return [shares, FIXED, FIXED, *[InputDomain((RANDOM, "tiny values"))] * (len(types) - 3)]


@rule.register
def _regions(op: RoiAlign, types: Types) -> list[InputDomain]:
    """A region's size decides how long its kernel runs."""
    return [InputDomain((RANDOM, *OFFSETS, "large magnitudes")), FIXED, FIXED]


@rule.register
def _suppression(op: Suppress, types: Types) -> list[InputDomain]:
    return [FIXED, InputDomain((*_ANY, *MASKS)), FIXED]
