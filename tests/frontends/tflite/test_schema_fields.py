"""Fields of the schema that few files set: each is honoured, or refused by name."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import gpurt
from tests.frontends.tflite.test_detection import detector
from tests.support import assert_close, plans_of
from tests.tflite_support import (
    RELU,
    Graph,
    Op,
    Tensor,
    assert_matches_litert,
    feeds_of,
    ints,
    invoke,
    model_of,
    one_op,
    options,
    packed,
    reference_interpreter,
    schema,
    tflite_file,
    weights,
)


def dense(w, **fields):
    inputs = [Tensor((3, w.shape[1])), w, None]
    return one_op("FULLY_CONNECTED", inputs, Tensor(), options("FullyConnected", **fields))


def in_blocks(graph, tensor, scales, zero_points=None, size=0, shape=None):
    """The file, with block scales on the subgraph's tensor of that index."""
    graph.ops[0].intermediates = [x for x in (scales, zero_points) if x]
    model = model_of(graph)
    (made,), details = model.subgraphs, schema.BlockwiseQuantizationT()
    details.scales, details.zeroPoints = [*made.operators[0].intermediates, -1][:2]
    details.blockSize, details.blockShape = size, shape
    made.operators[0].intermediates = None
    scheme = made.tensors[tensor].quantization = schema.QuantizationParametersT()
    scheme.detailsType, scheme.details = schema.QuantizationDetails.BlockwiseQuantization, details
    return packed(model)


def int4_dense(size=32):
    w = Tensor((8, 64), np.int8, data=weights((256,), np.uint8).data)
    w.fields["type"] = schema.TensorType.INT4
    return in_blocks(dense(w), 1, weights((8, 2), np.float16, values=(0.01, 0.1)), size=size)


def test_int4_weights_with_block_scales(backend):
    """LiteRT runs them only in its optimised kernel, which rounds the input to these steps."""
    x = np.random.default_rng(0).integers(-127, 128, (3, 64)).astype(np.float32)
    x[:, :2] = -128, 127
    oracle = reference_interpreter(int4_dense(), "BUILTIN_WITHOUT_DEFAULT_DELEGATES")
    session = gpurt.Session(int4_dense(), [backend])
    assert_close(session.run({"t0": x}), invoke(oracle, {"t0": x}), 1e-5)
    (node,) = (node for node in plans_of(session)[0].graph.nodes if node.op.head.name == "linear")
    assert node.inputs[1].nbytes == 8 * 64 // 2  # still packed


def test_blocks_of_any_shape_with_zero_points():
    w, y = weights((8, 12), np.int8), Tensor()
    scales, zero_points = weights((4, 3), np.float16), weights((4, 3), np.int8)
    graph = Graph([], [Op("DEQUANTIZE", [w], [y])], [y])
    content = in_blocks(graph, 0, scales, zero_points, shape=[2, 4])
    expected = invoke(reference_interpreter(content), {})
    assert_close(gpurt.Session(content, ["cpu"]).run({}), expected, 0)


@pytest.mark.parametrize(
    ("size", "message"),
    [(0, "do not tile"), (24, "do not tile"), (16, "no constant for each block")],
)
def test_blocks_that_do_not_fit_are_refused(size, message):
    with pytest.raises(gpurt.ModelError, match=message):
        gpurt.Session(int4_dense(size), ["cpu"])


def test_a_quant_spec_is_refused_unless_it_is_empty():
    w, spec = weights((4, 32)), list(flexbuffers.Dumps({"spec": "a4w2"}))
    with pytest.raises(gpurt.UnsupportedError, match="have a quant_spec"):
        gpurt.Session(tflite_file(dense(w, quantSpec=spec)), ["cpu"])
    assert_matches_litert(dense(w, quantSpec=[]), "cpu")


def test_an_option_of_a_later_schema_is_refused():
    model = model_of(one_op("GELU", [Tensor((2,))], None, options("Gather", batchDims=1)))
    model.subgraphs[0].operators[0].builtinOptionsType = schema.BuiltinOptions.GeluOptions
    with pytest.raises(gpurt.UnsupportedError, match="GeluOptions have the unknown field 1"):
        gpurt.Session(packed(model), ["cpu"])


@pytest.mark.parametrize(
    ("identifier", "message"), [(b"TFL3", "lies in another file"), (b"CIR0", "is compressed")]
)
def test_data_that_is_not_plain_is_refused(identifier, message):
    w = weights((4, 32))
    w.fields["externalBuffer"] = 1  # where Circle has compression_type
    with pytest.raises(gpurt.UnsupportedError, match=message):
        gpurt.Session(packed(model_of(dense(w)), identifier), ["cpu"])


@pytest.mark.parametrize("adjoint", ["adjX", "adjY"])
def test_circle_has_its_own_names_for_adjoints(adjoint):
    fields = options("BatchMatMul", **{adjoint: True})
    graph = one_op("BATCH_MATMUL", [Tensor((2, 3, 3)), Tensor((2, 3, 3))], None, fields)
    expected = invoke(reference_interpreter(tflite_file(graph)), feeds_of(graph))
    session = gpurt.Session(packed(model_of(graph), b"CIR0"), ["cpu"])
    assert_close(session.run(feeds_of(graph)), expected)


def test_custom_options_after_the_flatbuffer():
    graph = detector()
    model, stored = model_of(graph), bytes(graph.ops[0].options)
    (op,) = model.subgraphs[0].operators
    op.customOptions, op.largeCustomOptionsOffset, op.largeCustomOptionsSize = (
        None,
        2**14,
        len(stored),
    )
    found, expected = (
        gpurt.Session(content, ["cpu"]).run(feeds_of(graph))
        for content in (packed(model).ljust(2**14, b"\0") + stored, tflite_file(graph))
    )
    assert_close(found, expected, 0)


def test_an_output_type_that_contradicts_the_tensor_is_refused():
    fields = options("ArgMax", outputType=schema.TensorType.INT64)
    graph = one_op("ARG_MAX", [Tensor((4,)), ints(0)], Tensor((), np.int32), fields)
    with pytest.raises(gpurt.ModelError, match="gives int64, and not int32"):
        gpurt.Session(tflite_file(graph), ["cpu"])


def test_a_quantised_concatenation_has_its_activation():
    fields = options("Concatenation", fusedActivationFunction=RELU)
    graph = one_op("CONCATENATION", [Tensor((9,), np.int8, 0.1, 5) for _ in range(2)], None, fields)
    feeds = feeds_of(graph)
    expected = np.concatenate(list(feeds.values())).clip(5)
    assert_close(gpurt.Session(tflite_file(graph), ["cpu"]).run(feeds), {"t2": expected})
