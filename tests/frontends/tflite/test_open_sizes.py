"""Sizes of -1 in a signature, and resized inputs: one plan serves a class, with LiteRT's values."""

import copy
import dataclasses

import numpy as np
import pytest

import gpurt
from gpurt.compat.litert import Interpreter
from tests.frontends.tflite.test_integer_lstm import lstm
from tests.frontends.tflite.test_plain_operators import GRAPHS, scalar
from tests.frontends.tflite.test_quantized_operators import MAKERS, Draw
from tests.support import assert_close, normal
from tests.symbolic import pins, plans
from tests.tflite_support import (
    SAME,
    Graph,
    Op,
    Tensor,
    drawn,
    ints,
    invoke,
    options,
    reference_interpreter,
    tflite_file,
    weights,
)

I32 = np.int32
SEVERAL_PLANS = ("UNIQUE", "WHERE", "GATHER_ND")  # a count comes from data, or a size gives a rank
SIZES_IN_FACTORS = ("MEAN", "SUM", "AVERAGE_POOL_2D", "RESIZE_BILINEAR")


def opened(graph, is_open):
    """With -1 in the inputs' signatures, wherever `is_open(axis, size)`."""
    graph = copy.deepcopy(graph)
    for x in graph.inputs:
        signature = [-1 if is_open(*pair) else pair[1] for pair in enumerate(x.shape)]
        x.fields = x.fields | {"shapeSignature": signature}
    return graph


def feeds_with(graph, size_of):
    """Each open size is `size_of(size)`."""
    random, feeds = np.random.default_rng(0), {}
    for position, x in enumerate(graph.inputs):
        sizes = zip(x.shape, x.fields["shapeSignature"], strict=True)
        shape = tuple(size_of(size) if declared < 0 else size for size, declared in sizes)
        feeds[f"t{position}"] = drawn(dataclasses.replace(x, shape=shape), random)
    return feeds


def resize_and_invoke(interpreter, feeds):
    for detail in interpreter.get_input_details():
        interpreter.resize_tensor_input(detail["index"], feeds[detail["name"]].shape)
    interpreter.allocate_tensors()
    return invoke(interpreter, feeds)


def assert_one_plan(graph, backend, runs, tolerance=1e-5):
    content = tflite_file(graph)
    session = gpurt.Session(content, [backend])
    for feeds in runs:
        expected = resize_and_invoke(reference_interpreter(content), feeds)
        assert_close(session.run(feeds), expected, tolerance)
    assert (pins(session), plans(session)) == ([], 1)


def check_each_size(graph, tolerance):
    """Every size of the inputs in turn takes other values of its class, if the model lets it."""
    op_type = graph.ops[0].type
    resolver = "BUILTIN" if op_type == "LOCAL_RESPONSE_NORMALIZATION" else "BUILTIN_REF"
    sizes = sorted({size for x in graph.inputs for size in x.shape if size > 1})
    for size in sizes:
        own = opened(graph, lambda _, n, size=size: n == size)
        session = gpurt.Session(content := tflite_file(own), ["cpu"])
        high = max(1 << (size - 1).bit_length(), 4)
        for other in dict.fromkeys((size, high, high - 1)):
            feeds = feeds_with(own, lambda _, other=other: other)
            try:
                found = session.run(feeds)
                expected = resize_and_invoke(reference_interpreter(content, resolver), feeds)
            except (gpurt.ModelError, gpurt.InputError, RuntimeError):
                assert other != size
                continue
            assert_close(found, expected, tolerance)
            if op_type not in SEVERAL_PLANS:
                assert (pins(session), plans(session)) == ([], 1), (size, other)


@pytest.mark.parametrize("graph", GRAPHS, ids=lambda graph: graph.ops[0].type)
def test_plain_operator(graph):
    check_each_size(graph, 1e-5)


@pytest.mark.parametrize(
    ("op_type", "dtype"), [key for key in MAKERS if key[1] == np.int8 or key[0] in SIZES_IN_FACTORS]
)
def test_quantized_operator(op_type, dtype):
    check_each_size(MAKERS[op_type, dtype](op_type, Draw(dtype, 1)), 0)


class Network:
    """Collects operators, as a converter writes them for a signature with -1."""

    def __init__(self, x):
        self.x, self.ops = x, []

    def __call__(self, op_type, *inputs, table=None, like=None, **fields):
        like = like or inputs[0]
        y = Tensor((), like.dtype, like.scale, like.zero_point)
        self.ops.append(Op(op_type, list(inputs), [y], table and options(table, **fields)))
        return y

    def size(self, x, axis):
        shape = self("SHAPE", x, table="Shape", outType=2, like=ints(0))
        entries = ints(axis), ints(axis + 1), ints(1)
        return self("STRIDED_SLICE", shape, *entries, table="StridedSlice", shrinkAxisMask=1)

    def pack(self, *sizes):
        sizes = [scalar(n) if isinstance(n, int) else n for n in sizes]
        return self("PACK", *sizes, table="Pack", valuesCount=len(sizes))

    def graph(self, *outputs):
        return opened(
            Graph([self.x], self.ops, list(outputs)), lambda axis, _: axis < len(self.x.shape) - 1
        )


def test_arithmetic_on_shapes(backend):
    net = Network(x := Tensor((3, 9, 6)))
    batch, length = net.size(x, 0), net.size(x, 1)
    count = net("REDUCE_PROD", net.pack(batch, length), ints(0), table="Reducer")
    places = net("CAST", net("RANGE", scalar(0), length, scalar(1)), like=x)
    placed = net("ADD", x, net("RESHAPE", places, net.pack(1, length, 1)), table="Add")
    table = net("SLICE", weights((16, 6)), ints(0, 0), net.pack(length, -1))
    rows = net("RESHAPE", net("MUL", placed, table, table="Mul"), net.pack(count, 6))
    ones = net("FILL", net.pack(count, 2), scalar(1, np.float32), like=x)
    joined = net("CONCATENATION", rows, ones, table="Concatenation", axis=1)
    rest = net("FLOOR_MOD", net("SUB", scalar(40), length, table="Sub"), scalar(4))
    pads = net(
        "RESHAPE", net.pack(0, 0, 1, net("ADD", rest, scalar(1), table="Add"), 0, 0), ints(3, 2)
    )
    ends = net.pack(batch, net("FLOOR_DIV", length, scalar(2)))
    half = net("STRIDED_SLICE", x, ints(0, 1), ends, ints(1, 1), table="StridedSlice")
    graph = net.graph(joined, net("PAD", x, pads), half, net("TILE", x, net.pack(1, batch, 1)))
    shapes = [(3, 9, 6), (4, 16, 6), (2, 11, 6), (3, 14, 6)]
    assert_one_plan(graph, backend, [{"t0": normal(*shape)} for shape in shapes])


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint8])
@pytest.mark.parametrize("rule", [{}, {"alignCorners": True}, {"halfPixelCenters": True}], ids=str)
def test_an_image_is_shrunk_and_enlarged_again(dtype, rule, backend):
    if backend != "cpu" and (dtype, rule) != (np.int8, {}):
        pytest.skip("one form stands for all where kernels are compiled")
    scale = None if dtype == np.float32 else 0.05
    net = Network(x := Tensor((2, 9, 20, 3), dtype, scale, 7))
    window = {"padding": SAME, "strideH": 2, "strideW": 2}
    small = net("AVERAGE_POOL_2D", x, table="Pool2D", filterHeight=3, filterWidth=4, **window)
    sides = net.pack(net.size(x, 1), net.size(x, 2))
    w = weights((5, 3, 3, 3), dtype, values=(0, 9), scale=scale and 0.01)
    bias = weights((5,), I32 if scale else dtype, values=(-9, 9), scale=scale and scale * 0.01)
    shape = net.pack(net.size(x, 0), net.size(x, 1), net.size(x, 2), 5)
    graph = net.graph(
        net("RESIZE_BILINEAR", small, sides, table="ResizeBilinear", **rule),
        net("RESIZE_NEAREST_NEIGHBOR", small, sides, table="ResizeNearestNeighbor", **rule),
        net("CONV_2D", x, w, bias, table="Conv2D", **window),
        net("TRANSPOSE_CONV", shape, w, small, bias, table="TransposeConv", like=x, **window),
        net("MEAN", small, ints(1, 2), table="Reducer"),
    )
    shapes = [(2, 9, 20, 3), (4, 16, 32, 3), (3, 12, 17, 3), (2, 15, 27, 3)]
    random = np.random.default_rng(0)
    runs = [{"t0": drawn(Tensor(shape, dtype), random)} for shape in shapes]
    assert_one_plan(graph, backend, runs, 0 if scale else 1e-5)


def sequence_models():
    floats = [graph for graph in GRAPHS if graph.ops[0].type == "UNIDIRECTIONAL_SEQUENCE_LSTM"]
    return [*((graph, 1) for graph in floats), (lstm("plain", 3), 1), (lstm("time_major", 2), 0)]


@pytest.mark.parametrize(("graph", "axis"), sequence_models())
def test_a_resized_lstm_keeps_the_state_of_its_last_step(graph, axis):
    graph = opened(graph, lambda own, _: own == axis)
    content = tflite_file(graph)
    ours = Interpreter(model_content=content, backends=["cpu"])
    for steps in (5, 8, 6):
        feeds, theirs = (
            feeds_with(graph, lambda _, steps=steps: steps),
            reference_interpreter(content),
        )
        assert_close(resize_and_invoke(ours, feeds), resize_and_invoke(theirs, feeds))
        assert_close(invoke(ours, feeds), invoke(theirs, feeds))
    (session,) = ours._main._sessions.values()
    assert (pins(session), plans(session)) == ([], 1)


def test_an_input_that_leaves_its_signature_gets_one_plan_too():
    graph = MAKERS["CONV_2D", np.int8]("CONV_2D", Draw(np.int8, 1))
    content, graph = tflite_file(graph), opened(graph, lambda axis, _: axis in (1, 2))
    ours = Interpreter(model_content=content, backends=["cpu"])
    for extra in (8, 13, 22):
        feeds = feeds_with(graph, lambda size, extra=extra: size + extra)
        theirs = reference_interpreter(content)
        assert_close(resize_and_invoke(ours, feeds), resize_and_invoke(theirs, feeds), 0)
        np.testing.assert_equal(ours.get_output_details(), theirs.get_output_details())
    (session,) = ours._main._sessions.values()
    assert (pins(session), plans(session)) == ([], 1)
