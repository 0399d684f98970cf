"""Cases in which one axis at a time is too long for 16 bits, to find a narrowed index or count."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from gpurt.ir.types import FLOAT32, INT8, INT32, INT64, Domain, Shape
from gpurt.ops.attention import Attention
from gpurt.ops.elementwise import Call, Elementwise, Input, Literal
from gpurt.ops.fixed_softmax import FixedSoftmax
from gpurt.ops.indexing import Gather, Scatter
from gpurt.ops.kv_cache import KvAppend
from gpurt.ops.linear import Linear
from gpurt.ops.matmul import MatMul
from gpurt.ops.movement import Concat, Pad, Permute
from gpurt.ops.norm import Norm
from gpurt.ops.ordering import ArgReduce, Sort
from gpurt.ops.pool import Pool
from gpurt.ops.recurrent import Activation, Recurrent
from gpurt.ops.reduce import Reduce, Softmax
from gpurt.ops.resize import Interpolation, Resize, Sampling
from gpurt.ops.sampling import RoiAlign
from gpurt.ops.scan import Scan
from gpurt.ops.selection import Suppress
from gpurt.ops.window import Window
from gpurt.tensor.descriptor import Layout
from gpurt.validation.cases.case import Case, Sample, thorough_cases
from gpurt.validation.cases.conv import conv_case
from gpurt.validation.cases.linear import linear_case
from gpurt.validation.cases.quantized import POWERS, full_range

LONG = 66_008


def _each_long(make: Callable[..., Case], sizes: Shape, skipped: Shape = ()) -> Iterator[Case]:
    """`make` takes the sizes. A `skipped` axis would take too long."""
    for axis in range(len(sizes)):
        if axis not in skipped:
            own = (*sizes[:axis], LONG, *sizes[axis + 1 :])
            case = make(*own)
            yield replace(case, name=f"{case.name} of {'x'.join(map(str, own))}", is_long=True)


def _rows(rows: int, cols: int) -> Iterator[Case]:
    x = Sample((rows, cols))
    yield Case("sums", Reduce("sum", (1,)), (x,))
    yield Case("rows", Softmax(1), (x,))
    yield Case("fixed point", FixedSoftmax(16), (full_range(x.shape, INT8), POWERS))
    yield Case("rows", Norm((1,), 1e-5), (x,))
    yield Case("sums", Scan("sum", 1), (Sample(x.shape, INT32, high=9),))
    rising = Sample.of(np.arange(rows * cols, dtype=FLOAT32).reshape(x.shape))
    yield Case("rising rows", ArgReduce("max", 1), (rising,))
    yield Case("rows", Sort(1, cols), (x,))
    yield Case("parts", Concat(1), (x,) * 4)
    add = Elementwise((Input(FLOAT32, 0), Input(FLOAT32, 1), Call(FLOAT32, "add", (0, 1))))
    yield Case("broadcast", add, (x, Sample((rows, 1))))


def _permute(*shape: int) -> Case:
    return Case("turned", Permute(), (Sample(shape),), output_layout=Layout((0, 2, 1)))


def _widen(*shape: int) -> Case:
    layout = Layout((0, 1, 2), ((0, 0), (2, 1), (0, 5)), zero_padded=True)
    return Case("widened", Permute(), (Sample(shape),), output_layout=layout)


def _pad(*shape: int) -> Case:
    pads = tuple((1, 2) if size == LONG else (0, 0) for size in shape)
    return Case("reflect", Pad(pads, "reflect", Literal.of(0, FLOAT32)), (Sample(shape),))


def _pool(*shape: int) -> Case:
    window = Window.over(shape[1:-1], (1, 2, 2), padding="same")
    return Case("average", Pool("average", window), (Sample(shape, domain=Domain.FEATURE),))


def _conv(*sizes: int) -> Case:
    *x, filters = sizes
    return conv_case("features", tuple(x), (filters, 1, 1, 2, x[-1]), padding="same")


def _depthwise(*x: int) -> Case:
    return conv_case("depthwise", x, (x[-1], 1, 1, 2, 1), padding="same")


def _matmul(m: int, k: int, n: int) -> Case:
    return Case("factors", MatMul(), (Sample((m, k)), Sample((k, n))))


def _linear(m: int, k: int, n: int) -> Case:
    return linear_case("norm", Linear(epsilon=0.1), (m, k), n, FLOAT32)


def _coded(m: int, k: int, n: int) -> Case:
    return linear_case("4 bits", Linear(4, 32), (m, k), n, FLOAT32)


def _attention(queries: int, keys: int) -> Case:
    """The last keys weigh the most."""
    bias = Sample.of(np.linspace(-30, 0, keys, dtype=FLOAT32))
    shapes = ((1, 1, length, 8) for length in (queries, keys, keys))
    return Case("scores", Attention(0.3, causal_offset=keys - 1), (*map(Sample, shapes), bias))


def _kv_append(batch: int, past: int, tokens: int) -> Case:
    old, new = (Sample((batch, 1, length, 2)) for length in (past, tokens))
    starts, turns = Sample.of(np.full(batch, past)), Sample((batch, tokens, 1))
    return Case("cache", KvAppend(past + tokens), (old, old, new, new, starts, new, turns, turns))


def _indices(size: int, count: int) -> Sample:
    return Sample.of(np.linspace(size - 1, -size, count).astype(INT64).reshape(count, 1, 1))


def _gather(size: int, count: int, cols: int) -> Case:
    return Case("table", Gather((0,)), (Sample((size, cols)), _indices(size, count)))


def _scatter(size: int, count: int, cols: int) -> Case:
    data, updates = (Sample((rows, cols), INT32, high=99) for rows in (size, count))
    return Case("sums", Scatter((0,), "add"), (data, _indices(size, count), updates))


def _resize(count: int, height: int, width: int) -> Case:
    axes = enumerate((height, width), start=1)
    both = tuple(Sampling.by_rule("half_pixel", axis, size, size + 1) for axis, size in axes)
    return Case("linear", Resize(Interpolation("linear"), both), (Sample((count, height, width)),))


def _roi_align(images: int, count: int, depth: int) -> Case:
    boxes = Sample.of(np.tile(np.array([0.25, 0.5, 1, 0.5], FLOAT32), (count, 1)))
    chosen = Sample.of(np.linspace(images - 1, 0, count).astype(INT64))
    return Case("regions", RoiAlign((1, 2), 1), (Sample((images, 2, 2, depth)), boxes, chosen))


def _suppress(count: int) -> Case:
    corners = np.arange(count, dtype=FLOAT32)[:, None] + np.array([0, 0, 3, 3], FLOAT32)
    scores = np.tile(np.arange(count, dtype=FLOAT32), (1, 2, 1))
    inputs = (corners[None], scores, np.array(0.2, FLOAT32))
    return Case("boxes", Suppress(3), tuple(map(Sample.of, inputs)))


def _recurrent(batch: int) -> Case:
    shapes = ((1, batch, 1, 2), (1, 2, 2), (1, 2), (batch, 2))
    return Case("batch", Recurrent("rnn", (Activation("tanh"),)), tuple(map(Sample, shapes)))


@thorough_cases
def long_axes() -> Iterator[Case]:
    for rows, cols in ((LONG, 3), (2, LONG)):
        for case in _rows(rows, cols):
            yield replace(case, name=f"{case.name} of {rows}x{cols}", is_long=True)
    yield from _each_long(_permute, (1, 8, 8), skipped=(0,))
    yield from _each_long(_widen, (1, 2, 3))
    yield from _each_long(_pad, (1,) * 6)
    yield from _each_long(_pool, (1, 1, 2, 2, 1))
    yield from _each_long(_conv, (1, 1, 1, 1, 4, 4))
    yield from _each_long(_depthwise, (1, 1, 1, 1, 4), skipped=(4,))
    yield from _each_long(_matmul, (3, 4, 4))
    yield from _each_long(_linear, (1, 8, 4))
    yield from _each_long(_coded, (9, 32, 3), skipped=(0,))
    yield from _each_long(_attention, (1, 3))
    yield from _each_long(_kv_append, (1, 2, 2))
    yield from _each_long(_gather, (3, 9, 2))
    yield from _each_long(_scatter, (3, 9, 2))
    yield from _each_long(_resize, (1, 2, 2))
    yield from _each_long(_roi_align, (2, 2, 1), skipped=(1,))
    yield from _each_long(_suppress, (1,))
    yield from _each_long(_recurrent, (1,))
