"""Operators carry open sizes: few pin one, and none splits a size class without need."""

import random

import numpy as np
import onnx
import pytest

from gpurt import Session
from tests import symbolic
from tests.frontends.onnx.contrib_cases import CASES, Refused
from tests.frontends.onnx.test_contrib_schemas import WITHOUT_CPU_KERNEL, node_model, oracle
from tests.node_tests import _array, assert_as_expected, may_be_refused, node_cases
from tests.support import assert_close, compiles_slowly, normal, onnx_model, onnxruntime_outputs

# With every axis of their data and of their weights open. None pins a batch, a length or a side.
PINNING = {
    "Attention": "the size of a head",
    "CausalConvWithState": "all sizes, if those of its filter are open",
    "ConvTranspose": "the size of the filter",
    "GatherND": "how many axes it indexes",
    "ScatterND": "how many axes it indexes",
    "Unique": "the size of the slices that it compares",
}


def test_these_operators_pin_a_size():
    pinning = set()
    for case in node_cases():
        if case.name in may_be_refused("cpu") or len(case.model.graph.node) > 1:
            continue
        model = symbolic.opened(
            case.model, lambda i, shape: range(len(shape) * (i == 0 or len(shape) > 1))
        )
        session, (inputs, outputs) = Session(model, ["cpu"]), case.data_sets[0]
        names = (x.name for x in model.graph.input)
        results = session.run(dict(zip(names, map(np.asarray, map(_array, inputs)), strict=True)))
        for y, expected in zip(results.values(), map(_array, outputs), strict=True):
            if not case.name.startswith("test_bernoulli"):
                assert_as_expected(case, y, expected)
            assert (y.dtype, y.shape) == (expected.dtype, expected.shape), case.name
        assert symbolic.obstacles(session) == [], case.name
        pinning |= {model.graph.node[0].op_type} if symbolic.pins(session) else set()
    assert pinning == set(PINNING)


@pytest.mark.parametrize("op", sorted(CASES.keys() - WITHOUT_CPU_KERNEL))
def test_no_contrib_operator_pins_a_batch_or_a_length(op):
    def data_axes(position, shape):
        is_cache = len(shape) == 4 and "Attention" in op
        is_data = position == 0 or shape[:1] == first[:1]
        return ([0, 2] if is_cache else range(min(len(shape) - 1, 2))) if is_data else ()

    for variation in [{}, *(x for x in CASES[op][1:] if not isinstance(x, Refused))][::2]:
        (model, feeds), expected = node_model(op, variation), oracle(op, variation)
        first = list(next(iter(feeds.values())).shape)
        for y in model.graph.output:
            y.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(
                expected[y.name].dtype
            )
        session = Session(symbolic.opened(model, data_axes), ["cpu"])
        assert_close(session.run(feeds), Session(model, ["cpu"]).run(feeds))
        assert symbolic.pins(session) == [], variation


IMAGE, ROWS = "float[n,4,h,w] x", "float[n,h,8] x"
SIDES = "s = Shape(x) sides = Slice(s, two, four) "
LENGTH = "s = Shape(x) length = Gather(s, unit) "
# Each is an input and what follows it. `n` is from 2 to 4, and `h` and `w` are from 9 to 16.
MODELS = {
    "transposed": (IMAGE, "y = ConvTranspose<strides=[2,3], pads=[1,0,1,2]>(x, filters)"),
    "transposed same": (
        IMAGE,
        'y = ConvTranspose<strides=[2,2], auto_pad="SAME_UPPER">(x, filters)',
    ),
    "ceil": (
        IMAGE,
        """y = AveragePool<kernel_shape=[2,3], strides=[3,2], pads=[0,1,0,1], ceil_mode=1,
        count_include_pad=1>(x)""",
    ),
    "pool same": (
        IMAGE,
        'y = AveragePool<kernel_shape=[3,2], strides=[2,3], auto_pad="SAME_LOWER">(x)',
    ),
    "unpool": (
        IMAGE,
        """p, i = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)
        f = Cast<to=1>(i) y = Add(p, f)""",
    ),
    "pad to a multiple": (
        IMAGE,
        SIDES
        + """m = Mod(sides, four) more = Sub(four, m)
        pads = Concat<axis=0>(zero, zero, one, zero, zero, zero, more)
        y = Pad<mode="reflect">(x, pads)""",
    ),
    "split": (IMAGE, "a, b = Split<axis=2, num_outputs=2>(x) y = Concat<axis=2>(b, a)"),
    "flip and tile": (
        IMAGE,
        """f = Slice(x, largest, smallest, two, back)
        t = Concat<axis=0>(one, two, one, two) y = Tile(f, t)""",
    ),
    "shorten and flatten": (IMAGE, "c = Slice(x, two, largest, two) y = Flatten(c)"),
    "einsum": (ROWS, 'p = Einsum<equation="bik,bjk->bij">(x, x) y = Einsum<equation="bii->bi">(p)'),
    "grid": (
        IMAGE,
        """t = Transpose<perm=[0,2,3,1]>(x) g = Slice(t, zero, two, back)
        y = GridSample<padding_mode="reflection">(x, g)""",
    ),
    "group norm": (
        IMAGE,
        """s = Shape(x) t = Concat<axis=0>(zero, two, back) g = Reshape(x, t)
        m = InstanceNormalization(g, pair, pair) y = Reshape(m, s)""",
    ),
    "shuffle": (
        IMAGE,
        """d = DepthToSpace<blocksize=2>(x) f = Flatten<axis=2>(d)
        y = Transpose(f)""",
    ),
    "to a fixed size": (
        IMAGE,
        't = Concat<axis=0>(twelve, twelve) y = Resize<mode="linear", axes=[2,3]>(x, , , t)',
    ),
    "antialias": (IMAGE, 'y = Resize<mode="linear", antialias=1, axes=[2,3]>(x, , halves)'),
    "scales from sizes": (
        IMAGE,
        SIDES
        + """f = Cast<to=1>(sides) more = Add(f, ones)
        less = Sub(f, halves) r = Div(less, more) scales = Concat<axis=0>(ones, r)
        y = Resize<mode="linear">(x, , scales)""",
    ),
    "scan": (ROWS, "y = CumSum<exclusive=1, reverse=1>(x, unit)"),
    "filled": (ROWS, "s = Shape(x) c = ConstantOfShape(s) e = Exp(c) y = Add(e, x)"),
    "count of sizes": (ROWS, "s = Shape(x) p = ReduceProd(s) y = Reshape(x, p)"),
    "float range": (ROWS, LENGTH + "f = Cast<to=1>(length) y = Range(nought, f, step)"),
    "branch on a size": (
        ROWS,
        LENGTH
        + """f = Cast<to=1>(length) long = Greater(f, step)
        y = If(long) <then_branch = t () => (float[] a) { a = Neg(x) },
                      else_branch = e () => (float[] b) { b = Abs(x) }>""",
    ),
    "causal": (
        ROWS,
        """kept = Concat<axis=1>(x, x) k = Transpose<perm=[0,2,1]>(kept)
        scores = MatMul(x, k) s = Shape(scores) plane = Slice(s, one, four)
        all = Expand(lowest, plane) length = Gather(s, unit) mask = Trilu(all, length)
        masked = Add(scores, mask) p = Softmax(masked) y = MatMul(p, kept)""",
    ),
    "attention with a past": (
        ROWS,
        """t = Concat<axis=0>(zero, zero, two, four) r = Reshape(x, t)
        q = Transpose<perm=[0,2,1,3]>(r) old = Slice(q, two, largest, two)
        y, k, v = Attention<is_causal=1>(q, q, q, , old, old)""",
    ),
    "attention over channels": (
        IMAGE,
        """t = Concat<axis=0>(zero, zero, back) f = Reshape(x, t)
        k = Transpose<perm=[0,2,1]>(f) scores = MatMul(f, k) p = Softmax(scores)
        y = MatMul(p, f)""",
    ),
    "top": (
        ROWS,
        """s = Shape(x) length = Slice(s, one, two) k = Div(length, two)
        y, i = TopK<axis=1>(x, k)""",
    ),
    "eye": (ROWS, "f = Flatten<axis=2>(x) y = EyeLike<k=-1>(f)"),
    "frames": (ROWS, "f = Flatten(x) e = Unsqueeze(f, two) y = STFT(e, three, , eight)"),
    "chunks": (
        ROWS,
        """s = Shape(x) length = Gather(s, unit) m = Add(length, unit)
        d = Add(unit, unit) size = Div(m, d) q = SplitToSequence<axis=1>(x, size)
        y = SequenceAt(q, unit)""",
    ),
}
CONSTANTS = {
    **{"zero": [0], "one": [1], "two": [2], "four": [4], "twelve": [12], "back": [-1]},
    **{"largest": [2**63 - 1], "smallest": [-(2**63)], "filters": (4, 3, 3, 3), "pair": (2,)},
    **{"unit": np.int64(1), "three": np.int64(3), "eight": np.int64(8)},
    **{"nought": np.float32(0), "step": np.float32(2), "lowest": np.float32(-1e9)},
    **{"halves": np.float32([0.5, 0.5]), "ones": np.float32([1, 1])},
}


def check(name, backend):
    given, body = MODELS[name]
    used = {key: value for key, value in CONSTANTS.items() if key in body}
    model = onnx_model(f"({given}) => (float[] y) {{ {body} }}", 23, **used)
    session = Session(model, [backend])
    for n, h, w in [(4, 16, 16), (3, 12, 15), (2, 13, 12), (4, 11, 14), (3, 9, 10), (2, 10, 9)]:
        feeds = {"x": normal(*((n, 4, h, w) if given is IMAGE else (n, h, 8)))}
        assert_close(session.run(feeds), onnxruntime_outputs(model, feeds, rewrites=False))
        symbolic.poison(session)
    assert (symbolic.plans(session), symbolic.pins(session)) == (1, [])


@pytest.mark.parametrize("name", MODELS)
def test_one_plan_serves_the_whole_class(name, backend):
    if compiles_slowly(backend) and name not in random.Random(backend).sample(list(MODELS), 2):
        pytest.skip("a software device runs a sample")
    check(name, backend)


def test_resizing_to_the_size_that_it_has_keeps_an_infinity_in_its_place(backend):
    graph = '(float[n] x) => (float[] y) { y = Resize<mode="cubic">(x, , , size) }'
    x = np.float32([1, np.inf, 3, np.nan, 5, 6])
    y = Session(onnx_model(graph, size=[6]), [backend]).run({"x": x})["y"]
    np.testing.assert_array_equal(y, x)
