"""Every op's cases with open sizes: one plan for many shapes, against a plan for each."""

import random
import zlib
from dataclasses import replace

import numpy as np
import pytest

import gpurt
from gpurt.ir.codecs import NHWC, OHWI
from gpurt.ir.dims import minimum
from gpurt.ir.graph import Source, ValueInfo, constant_operand
from gpurt.ir.types import BFLOAT16, FLOAT16, Domain, TensorType, is_float
from gpurt.ops import views
from gpurt.ops.elementwise import Fused
from gpurt.ops.program import Computation, Program
from gpurt.ops.window import Window
from gpurt.runtime.size_classes import class_of
from gpurt.validation.cases.case import CASES
from tests import symbolic
from tests.support import BACKENDS, compiles_slowly, is_gpu, relative_error, require_backend

SAMPLE = 3  # on a software device, where each plan takes seconds to compile
# By op and input, the axes that describe the layer and not the data.
CLOSED = {
    "attention": {**dict.fromkeys((0, 1, 2), (-1, -3)), 3: (-3,), 4: (-3,)},
    "conv": {0: (-1,), 1: range(-5, 0)},
    "gather": {1: (-1,)},
    "kv_append": {**dict.fromkeys((0, 1, 2, 3, 5), (-1, -3)), 6: (-1,), 7: (-1,)},
    "scatter": {1: (-1,)},
    "recurrent": {0: (-2,), 1: (-3,), 2: (-2,)},
    "roi_align": {1: (-1,)},
    "suppress": {0: (-1,)},
}


def arity(case):
    return case.op.arity if isinstance(case.op, Fused) else len(case.inputs)


def op_for(op, x):
    """With the attributes that follow from the first input's shape."""
    if isinstance(op, Fused):
        return replace(op, first=op_for(op.first, x))
    if op.name == "pool" and any((old := op.window).overhang):
        window = Window.over(x[1:-1], old.size, old.strides, old.dilations, old.pads, True)
        return replace(op, window=window)
    if op.name == "kv_append":
        return replace(op, capacity=x[2] + 4)
    return replace(op, kept=minimum(op.kept, x[op.axis])) if op.name == "sort" else op


def shapes_of(case, sizes):
    """`sizes` replaces the case's own, by value. An epilogue's residual follows the result."""

    def resized(position, x):
        closed = CLOSED.get(case.op.name, {}).get(position, ())
        axes = enumerate(x.shape, -len(x.shape))
        return tuple(n if x.constant or axis in closed else sizes.get(n, n) for axis, n in axes)

    own = case.inputs[: arity(case)]
    types = [TensorType(x.dtype, resized(i, x), x.domain) for i, x in enumerate(own)]
    result = op_for(case.op.head, types[0].shape).infer(*types)[0].shape
    sides = case.inputs[len(own) :]
    types += [TensorType(x.dtype, x.shape if x.constant else result) for x in sides]
    op_for(case.op, types[0].shape).infer(*types)
    return [x.shape for x in types]


def is_valid(case, sizes):
    try:
        shapes_of(case, sizes)
    except gpurt.Error:
        return False
    return True


def open_sizes(case):
    found = {n for x in case.inputs for n in x.shape if n > 1}
    usual = shapes_of(case, {})
    free = (n for n in sorted(found) if is_valid(case, {n: n + 1}))
    return [n for n in free if shapes_of(case, {n: n + 1}) != usual]


def program(case, shapes):
    def lower(b, inputs):
        if case.op.name == "permute":  # the compiler makes one for a transposed output
            return [b.transpose(inputs[0], range(inputs[0].rank)[::-1])]
        operands = []
        for x, sample in zip(inputs, case.inputs, strict=True):
            if sample.domain is not Domain.TENSOR:
                is_feature = sample.domain is Domain.FEATURE
                x = b.apply(
                    views.FeatureEncode(NHWC) if is_feature else views.FilterEncode(OHWI), x
                )
            operands.append(x)
        results = b.add(op_for(case.op, inputs[0].shape), *operands)
        decode = views.FeatureDecode(NHWC)
        return [b.apply(decode, y) if y.domain is Domain.FEATURE else y for y in results]

    node, values = case.instantiate()
    names = tuple(x.name for x in node.inputs)
    outputs = [ValueInfo(y.name, y.dtype, None) for y in node.outputs]
    rows = list(zip(node.inputs, shapes, values, strict=True))
    return Program(
        [ValueInfo(x.name, x.dtype, shape) for x, shape, _ in rows if not x.is_constant],
        outputs,
        {x.name: constant_operand(x.name, value) for x, _, value in rows if x.is_constant},
        [Computation(Source("node", case.op.name), names, tuple(y.name for y in outputs), lower)],
    )


def named_shapes(case, opened):
    """A name for each size that changes with the opened ones. Equal sizes share it."""
    usual, larger = (shapes_of(case, {n: k * n for n in opened}) for k in (1, 3))
    return [
        tuple(a if a == z else f"{a} to {z}" for a, z in zip(*pair, strict=True))
        for pair in zip(usual, larger, strict=True)
    ]


def feeds_for(case, shapes):
    values = [np.resize(x, shape) for x, shape in zip(case.instantiate()[1], shapes, strict=True)]
    if case.op.name in ("gather", "scatter"):
        values[1] = np.fmod(values[1], [shapes[0][axis] or 1 for axis in case.op.axes])
        values[1] = values[1].astype(case.inputs[1].dtype)
    if case.op.name == "roi_align":
        values[2] %= shapes[0][0] or 1
    return {f"input{i}": x for i, x in enumerate(values) if not case.inputs[i].constant}


def assert_alike(actual, expected, tolerance):
    for y, wanted in zip(actual.values(), expected.values(), strict=True):
        assert (y.dtype, y.shape) == (wanted.dtype, wanted.shape)
        inexact = np.isfinite(wanted) & is_float(y.dtype)
        known = np.float32 if y.dtype == BFLOAT16 else y.dtype  # numpy matches only its own NaNs
        np.testing.assert_array_equal(y[~inexact].astype(known), wanted[~inexact].astype(known))
        most = {FLOAT16: 2e-3, BFLOAT16: 2**-6}.get(y.dtype, tolerance)  # two last places
        assert relative_error(y[inexact], wanted[inexact]) <= most


def check(case, backend, fixed_backend):
    chance, opened = random.Random(zlib.crc32(case.id.encode())), open_sizes(case)
    session = gpurt.Session(program(case, named_shapes(case, opened)), [backend], case.precision)

    def compare(sizes):
        shapes = shapes_of(case, sizes)
        feeds = feeds_for(case, shapes)
        with gpurt.Session(program(case, shapes), [fixed_backend], case.precision) as fixed:
            assert_alike(session.run(feeds), fixed.run(feeds), 2e-3 if case.precision else 1e-4)
        symbolic.poison(session)

    # Large before small, so that a smaller run lies among what a larger one left.
    classes = {n: class_of("", n, {}) for n in opened}
    drawn = {n: sorted(chance.choices(range(a, z + 1), k=2)) for n, (a, z) in classes.items()}
    within = [{n: drawn[n][i] for n in opened} for i in (1, 0)]
    within.append({n: low for n, (low, _) in classes.items()})
    within = [sizes for sizes in within if is_valid(case, sizes)]
    for sizes in within:
        compare(sizes)
    if arity(case) == len(case.inputs):  # a residual's sizes have classes of their own
        assert symbolic.plans(session) == 1
    for edge in (1, 0):
        for n in chance.sample(opened, len(opened)):
            sizes = {other: chance.choice([other, chance.randint(1, 9)]) for other in opened}
            if is_valid(case, sizes | {n: edge}):
                compare(sizes | {n: edge})
                break
    assert symbolic.pins(session) == []


@pytest.mark.parametrize(
    ("name", "case"),
    [
        pytest.param(name, case, id=f"{name}-{case.id}")
        for name in BACKENDS
        for case in CASES
        if case.suits(name, is_gpu(name))
    ],
)
def test_one_plan_gives_what_a_plan_for_each_shape_does(name, case):
    is_slow = compiles_slowly(require_backend(name))
    others = [x for x in CASES if not (x.apis or x.for_gpus) and x.op.name != "elementwise"]
    if is_slow and case not in random.Random(name).sample(others, SAMPLE):
        pytest.skip("a software device runs a sample")
    check(case, name, "cpu" if is_slow else name)
