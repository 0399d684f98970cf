"""Models of more than one operator: control flow, variables, and how tensors are stored."""

import numpy as np
import pytest

import gpurt
from gpurt.compat.litert import Interpreter
from tests.support import assert_close, normal
from tests.tflite_support import (
    TANH,
    Graph,
    Op,
    Tensor,
    assert_matches_litert,
    constant,
    feeds_of,
    invoke,
    model_of,
    one_op,
    options,
    packed,
    reference_interpreter,
    schema,
    tflite_file,
    variable,
    weights,
)


def binary(op_type, x, y, result):
    return Op(op_type, [x, y], [result], None if op_type == "LESS" else options(op_type.title()))


def unary_graph(op_type):
    return one_op(op_type, [Tensor((2, 3))], Tensor((2, 3)))


@pytest.mark.parametrize("taken", [True, False])
def test_if(taken, backend):
    branch = options("If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    graph = one_op("IF", [Tensor((1,), bool), Tensor((2, 3))], Tensor((2, 3)), branch)
    feeds = {"t0": np.array([taken]), "t1": normal(2, 3)}
    assert_matches_litert(graph, backend, unary_graph("NEG"), unary_graph("ABS"), feeds=feeds)


@pytest.mark.parametrize("start", [0, 9])
def test_while(start, backend):
    def state():
        return [Tensor((1,), np.int32), Tensor((2, 3))]

    before, after, going = state(), state(), Tensor((1,), bool)
    condition = Graph(before, [binary("LESS", before[0], constant([4], np.int32), going)], [going])
    steps = [
        binary("ADD", before[0], constant([1], np.int32), after[0]),
        binary("MUL", before[1], weights((3,)), after[1]),
    ]
    graph = one_op(
        "WHILE", state(), state(), options("While", condSubgraphIndex=1, bodySubgraphIndex=2)
    )
    feeds = {"t0": np.array([start], np.int32), "t1": normal(2, 3)}
    assert_matches_litert(graph, backend, condition, Graph(before, steps, after), feeds=feeds)


def composite(subgraph):
    call = options("StableHLOComposite", name="odml.example", decompositionSubgraphIndex=subgraph)
    call.compositeAttributes = [0]
    return one_op("STABLEHLO_COMPOSITE", [Tensor((2, 3))], Tensor((2, 3)), call)


def test_a_composite_runs_its_decomposition():
    assert_matches_litert(composite(1), "cpu", unary_graph("NEG"), resolver="BUILTIN")


def test_endless_nesting_is_refused():
    content = tflite_file(*map(composite, range(1, 400)), unary_graph("NEG"))
    with pytest.raises(gpurt.UnsupportedError, match="nested more than"):
        gpurt.Session(content, ["cpu"])


def test_a_subgraph_that_calls_itself_is_refused():
    graph = one_op("IF", [Tensor((1,), bool)], Tensor(), options("If"))
    with pytest.raises(gpurt.ModelError, match="subgraph 0 calls itself"):
        gpurt.Session(tflite_file(graph), ["cpu"])


def recurrent_model():
    inputs = [Tensor((2, 3)), weights((4, 3)), weights((4, 4)), weights((4,)), variable(2, 4)]
    return tflite_file(one_op("RNN", inputs, None, options("RNN", fusedActivationFunction=TANH)))


def streaming_model():
    """Adds its input to a resource variable, and gives what that held before."""

    def handle():
        made = Tensor(fields={"type": schema.TensorType.RESOURCE})
        return made, Op("VAR_HANDLE", [], [made], options("VarHandle", sharedName="total"))

    (total, find), (first, find_first) = handle(), handle()
    x, old, new = Tensor((2, 3)), Tensor((2, 3)), Tensor((2, 3))
    ops = [
        Op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=1)),
        find,
        Op("READ_VARIABLE", [total], [old]),
        binary("ADD", old, x, new),
        Op("ASSIGN_VARIABLE", [total, new], []),
    ]
    setup = Graph([], [find_first, Op("ASSIGN_VARIABLE", [first, weights((2, 3))], [])], [])
    return tflite_file(Graph([x], ops, [old, new]), setup)


@pytest.mark.parametrize("make", [recurrent_model, streaming_model])
def test_an_interpreter_keeps_variables_and_a_session_does_not(make):
    content, feeds = make(), {"t0": normal(2, 3)}
    theirs, ours = (
        reference_interpreter(content),
        Interpreter(model_content=content, backends=["cpu"]),
    )
    ours.allocate_tensors()
    expected = [invoke(theirs, feeds) for _ in range(3)]
    session = gpurt.Session(content, ["cpu"])
    for step in expected:
        assert_close(invoke(ours, feeds), step)
        assert_close(session.run(feeds), expected[0])


def resize_and_back(interpreter):
    for shape in ((5, 3), (2, 3)):
        interpreter.resize_tensor_input(0, shape)
    interpreter.allocate_tensors()


@pytest.mark.parametrize("make", [recurrent_model, streaming_model])
@pytest.mark.parametrize(
    ("change", "resets"),
    [
        (lambda interpreter: interpreter.reset_all_variables(), True),
        (resize_and_back, True),
        (lambda interpreter: interpreter.allocate_tensors(), False),
    ],
    ids=["reset", "resize", "allocate"],
)
def test_variable_tensors_are_zeroed_and_resource_variables_kept(make, change, resets):
    content, feeds = make(), {"t0": normal(2, 3)}
    theirs, ours = (
        reference_interpreter(content),
        Interpreter(model_content=content, backends=["cpu"]),
    )
    ours.allocate_tensors()
    first = invoke(theirs, feeds)
    assert_close(invoke(ours, feeds), first)
    change(ours)
    change(theirs)
    second = invoke(theirs, feeds)
    assert_close(invoke(ours, feeds), second)
    starts_again = all(np.array_equal(second[name], y) for name, y in first.items())
    assert starts_again == (resets and make is recurrent_model)


def test_a_zero_point_for_each_channel():
    """ONE's quantiser writes these, and LiteRT cannot run them. So take a channel at a time."""
    stored, scales, zeros = weights((3, 2, 2, 4), np.uint8).data, [0.01, 0.02, 0.015], [0, 99, 255]

    def conv(part):
        w = constant(stored[part], scale=scales[part], zero_point=zeros[part])
        bias = constant(np.zeros(w.shape[0], np.int32), scale=np.multiply(w.scale, 0.1))
        operands = [Tensor((1, 4, 4, 4), np.uint8, 0.1, 120), w, bias]
        window = options("Conv2D", strideH=1, strideW=1)
        return one_op("CONV_2D", operands, Tensor((), np.uint8, 1, 128), window)

    whole = conv(slice(None))
    feeds = feeds_of(whole)
    singles = (reference_interpreter(tflite_file(conv(slice(i, i + 1)))) for i in range(3))
    expected = np.concatenate([invoke(single, feeds)["t3"] for single in singles], axis=3)
    assert_close(gpurt.Session(tflite_file(whole), ["cpu"]).run(feeds), {"t3": expected})


def test_int4_weights():
    values = np.arange(-7, 8, dtype=np.int8)
    nibbles = np.append(values, 0).astype(np.uint8) & 15
    w = Tensor((3, 5), np.int8, 0.1, data=nibbles[::2] | nibbles[1::2] << 4)
    w.fields["type"] = schema.TensorType.INT4
    x, y = Tensor((9, 5), np.int8, 0.1, 3), Tensor((), np.int8, 0.2)
    assert_matches_litert(one_op("FULLY_CONNECTED", [x, w], y, options("FullyConnected")), "cpu")


def level(size=0, segments=None, indices=None):
    made = schema.DimensionMetadataT()
    made.denseSize = size
    if segments is not None:
        made.format = schema.DimensionType.SPARSE_CSR
        made.arraySegments, made.arrayIndices = schema.Int32VectorT(), schema.Uint8VectorT()
        made.arraySegmentsType, made.arraySegments.values = 1, segments
        made.arrayIndicesType, made.arrayIndices.values = 3, indices
    return made


def sparse_graph(order, blocked, levels, stored):
    sparsity = schema.SparsityParametersT()
    sparsity.traversalOrder, sparsity.blockMap, sparsity.dimMetadata = order, blocked, levels
    sparse = Tensor((4, 6), data=normal(stored), fields={"sparsity": sparsity})
    x, dense, y = Tensor((4, 6)), Tensor((4, 6)), Tensor()
    return Graph([x], [Op("DENSIFY", [sparse], [dense]), binary("ADD", x, dense, y)], [y])


SPARSE = {
    "rows": sparse_graph([0, 1], [], [level(4), level(0, [0, 2, 2, 3, 5], [0, 5, 3, 1, 2])], 5),
    "columns": sparse_graph([1, 0], [], [level(0, [0, 2], [1, 4]), level(4)], 8),
    "blocks": sparse_graph(
        [0, 1, 2, 3], [0, 1], [level(2), level(0, [0, 1, 3], [1, 0, 1]), level(2), level(3)], 18
    ),
}


@pytest.mark.parametrize("name", SPARSE)
def test_sparse_weights(name):
    assert_matches_litert(SPARSE[name], "cpu")


def test_data_after_the_flatbuffer():
    w, x = weights((2, 3)), normal(2, 3)
    model = model_of(one_op("ADD", [Tensor((2, 3)), w], None, options("Add")))
    model.buffers[1].data, model.buffers[1].offset, model.buffers[1].size = None, 1024, 24
    content = packed(model).ljust(1024, b"\0") + w.data.tobytes()
    assert_close(gpurt.Session(content, ["cpu"]).run({"t0": x}), {"t2": x + w.data})
    with pytest.raises(gpurt.ModelError, match="a buffer ends after the file does"):
        gpurt.Session(content[:-1], ["cpu"])


def test_tensors_without_names_of_their_own_get_them():
    model = model_of(one_op("SUB", [Tensor((2,)), Tensor((2,))], None, options("Sub")))
    for tensor, name in zip(model.subgraphs[0].tensors, ["x", "x", None], strict=True):
        tensor.name = name
    outputs = gpurt.Session(packed(model), ["cpu"]).run({"x": [5.0, 1.0], "x_1": [1.0, 2.0]})
    assert_close(outputs, {"tensor_2": np.array([4, -1], np.float32)})
